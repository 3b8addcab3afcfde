package llmtest

import (
	"context"
	"image"
	"io/fs"
	"math"
	"slices"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

// SeeingModels lists the tiny models that have a projector: one or more of each kind.
func SeeingModels() []string { return modeltest.Seeing() }

// SeeingFiles returns one of them in a mix of types, as model.gguf and mmproj-model.gguf.
func SeeingFiles(name, mixName string) (fs.FS, error) { return modeltest.OpenSeeing(name, mixName) }

// CompareImages asks one of [SeeingModels] about two images, in a mix of types and with
// the given options. It asks the same weights as F32 on the CPU, and returns the largest
// difference in the log-probability of a likely token. The models' logits have a
// standard deviation of about 1.
func CompareImages(ctx context.Context, name, mixName string, options llm.Options) (worst float64, err error) {
	var answers [2][]llm.LogProb
	for i, o := range []llm.Options{options, {}} {
		files, err := modeltest.OpenSeeing(name, mixName)
		if i > 0 && err == nil {
			files, err = modeltest.Widened(files)
		}
		if err == nil {
			answers[i], err = askAboutImages(ctx, files, o)
		}
		if err != nil {
			return 0, err
		}
	}
	for step, got := range answers[0] {
		// A token near the end of one list may be missing from the other.
		for _, want := range answers[1][step].Top[:likelyTokens/2] {
			i := slices.IndexFunc(got.Top, func(p llm.LogProb) bool { return p.Token == want.Token })
			if i < 0 {
				return math.Inf(1), nil
			}
			worst = max(worst, math.Abs(float64(got.Top[i].Value-want.Value)))
		}
	}
	return worst, nil
}

const likelyTokens = 40

func askAboutImages(ctx context.Context, files fs.FS, options llm.Options) ([]llm.LogProb, error) {
	m, err := llm.OpenFS(ctx, files, modeltest.SeeingFile, &options)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	images := []image.Image{modeltest.Picture(150, 70, 1), modeltest.Picture(40, 90, 2)}
	question := llm.Message{Role: llm.RoleUser, Content: "Is this like that?", Images: images, ImageOffsets: []int{7, 18}}
	// The bias makes both runs take the same tokens.
	o := &llm.GenerateOptions{MaxTokens: 3, TopLogProbs: likelyTokens, LogitBias: map[llm.Token]float32{'a': 100}}
	reply, err := llm.Collect(m.Chat(ctx, []llm.Message{question}, o))
	return reply.LogProbs, err
}
