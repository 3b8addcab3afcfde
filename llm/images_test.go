package llm_test

import (
	"bytes"
	"context"
	"errors"
	"image"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

var madeSeeing = map[string]fstest.MapFS{}

func seeingFiles(t *testing.T, name string) fstest.MapFS {
	if madeSeeing[name] == nil {
		madeSeeing[name] = must(modeltest.OpenSeeing(name, "f32"))(t).(fstest.MapFS)
	}
	return madeSeeing[name]
}

func openSeeing(t *testing.T, files fs.FS, o llm.Options) *llm.Model {
	t.Helper()
	if o.Devices == nil {
		o.Threads = 1
	}
	m := must(llm.OpenFS(t.Context(), files, modeltest.SeeingFile, &o))(t)
	t.Cleanup(func() { m.Close() })
	return m
}

func about(question string, images ...image.Image) []llm.Message {
	return []llm.Message{{Role: llm.RoleUser, Content: question, Images: images}}
}

func answerTo(ctx context.Context, m *llm.Model, messages []llm.Message) (llm.Reply, error) {
	return llm.Collect(m.Chat(ctx, messages, &llm.GenerateOptions{MaxTokens: 3, IgnoreEnd: true, LogProbs: true}))
}

func TestPagesGoByAnImagesContent(t *testing.T) {
	const first, second = "What is in this picture, would you say?", "And how many colours has it?"
	for _, name := range []string{"smolvlm", "gemma3", "qwen35", "qwen3vl"} {
		t.Run(name, func(t *testing.T) {
			files, picture := seeingFiles(t, name), modeltest.Picture(160, 96, 1)
			m := openSeeing(t, files, llm.Options{})
			must(answerTo(t.Context(), m, about(first, picture)))(t)

			// The same pixels, in another type and at another origin.
			moved := &image.RGBA{Pix: picture.Pix, Stride: picture.Stride, Rect: picture.Rect.Add(image.Pt(-7, 3))}
			again := must(answerTo(t.Context(), m, about(second, moved)))(t)
			if again.Usage.Reused == 0 {
				t.Errorf("a second question reused none of its %d tokens", again.Usage.Prompt)
			}
			if other := must(answerTo(llm.WithCacheScope(t.Context(), "other"), m, about(second, picture)))(t); other.Usage.Reused > 0 {
				t.Error("two scopes share an image's pages")
			} else if diff := cmp.Diff(other.LogProbs, again.LogProbs); diff != "" {
				t.Errorf("reuse changed the answer:\n%s", diff)
			}

			// Only the first page can lie before the image, and only SmolVLM's lead is so long.
			picture.Pix[len(picture.Pix)-2]++
			if changed := must(answerTo(t.Context(), m, about(second, picture)))(t); changed.Usage.Reused > map[string]int{"smolvlm": 32}[name] {
				t.Errorf("an image that differs in its last pixel reused %d tokens", changed.Usage.Reused)
			}
		})
	}
}

func TestImagesDoNotDependOnBatchesOrDevices(t *testing.T) {
	chats := [][]llm.Message{
		about("No image here."), about("One.", modeltest.Picture(90, 70, 1)),
		about(strings.Repeat("Two. ", 9), modeltest.Picture(1, 300, 2), modeltest.Picture(90, 70, 1)),
	}
	var two []backend.Device
	for range 2 {
		two = append(two, must(cpu.Open(&cpu.Options{Threads: 1}))(t))
		defer two[len(two)-1].Close()
	}
	for _, name := range []string{"gemma3", "gemma4e", "qwen35", "qwen3vl"} {
		files := seeingFiles(t, name)
		alone, busy := openSeeing(t, files, llm.Options{}), openSeeing(t, files, llm.Options{Devices: two, Batch: 64, Parallel: 3})
		var calls sync.WaitGroup
		for i, chat := range chats {
			calls.Go(func() {
				got, err := answerTo(t.Context(), busy, chat)
				want, errAlone := answerTo(llm.WithCacheScope(t.Context(), string(rune(i))), alone, chat)
				if diff := cmp.Diff(want.LogProbs, got.LogProbs); err != nil || errAlone != nil || diff != "" {
					t.Errorf("%s, chat %d: %v, %v\n%s", name, i, err, errAlone, diff)
				}
			})
		}
		calls.Wait()
		busy.Close()
		want := must(answerTo(t.Context(), openSeeing(t, files, llm.Options{TextOnly: true}), chats[0]))(t)
		if diff := cmp.Diff(want.LogProbs, must(answerTo(t.Context(), alone, chats[0]))(t).LogProbs); diff != "" {
			t.Errorf("%s: the projector changes an answer to text:\n%s", name, diff)
		}
	}
}

func TestImagesKeepTheirPlaces(t *testing.T) {
	m, picture := openSeeing(t, seeingFiles(t, "qwen3vl"), llm.Options{}), modeltest.Picture(64, 32, 0)
	const shown = "<|vision_start|><|image_pad|><|vision_end|>"
	messages := []llm.Message{
		{Role: llm.RoleUser, Content: "é, <|image_pad|>, or", Images: []image.Image{picture, picture}, ImageOffsets: []int{2, 21}},
		{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "1", Name: "look"}}},
		{Role: llm.RoleTool, ToolCallID: "1", Content: "seen", Images: []image.Image{picture}},
	}
	text := must(m.RenderChat(messages, nil))(t)
	if !strings.Contains(text, "é"+shown+", <|image_pad|>, or"+shown) || !strings.Contains(text, "<tool_response>\n"+shown+"seen") {
		t.Errorf("got %q", text)
	}
	tokens, places := must(m.TokenizeChat(t.Context(), messages, nil))(t), 0
	for _, token := range tokens {
		if m.TokenText(token) == "<|image_pad|>" {
			places++
		}
	}
	if reply := must(answerTo(t.Context(), m, messages))(t); places != 3*4*2 || reply.Usage.Prompt != len(tokens) {
		t.Errorf("got %d places among %d tokens, and a usage of %d", places, len(tokens), reply.Usage.Prompt)
	}
}

func TestBadImagesAreRefused(t *testing.T) {
	m, picture := openSeeing(t, seeingFiles(t, "smolvlm"), llm.Options{Context: 400}), modeltest.Picture(8, 8, 0)
	one := []image.Image{picture}
	for want, message := range map[string]llm.Message{
		"nil":                   {Images: []image.Image{nil}},
		"empty":                 {Images: []image.Image{image.NewGray(image.Rectangle{})}},
		"over the limit":        {Images: []image.Image{image.White}},
		"1 images, but 2":       {Images: one, ImageOffsets: []int{0, 0}},
		"the offset 9":          {Images: one, ImageOffsets: []int{9}},
		"between characters":    {Images: one, ImageOffsets: []int{1}, Content: "é"},
		"more than the 399 tok": {Images: []image.Image{picture, picture}},
	} {
		message.Role = llm.RoleUser
		_, err := answerTo(t.Context(), m, []llm.Message{message})
		if !errors.Is(err, llm.ErrInvalid) && !errors.Is(err, llm.ErrTooLong) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	m.Close()
	if _, err := answerTo(t.Context(), m, about("?", picture)); !errors.Is(err, llm.ErrClosed) {
		t.Errorf("got %v from a closed model", err)
	}
}

func TestAModelWithoutItsProjectorTakesText(t *testing.T) {
	const beside = "mmproj-" + modeltest.SeeingFile
	files := seeingFiles(t, "gemma3")
	with := func(projector *fstest.MapFile) fstest.MapFS {
		changed := maps.Clone(files)
		if changed[beside] = projector; projector == nil {
			delete(changed, beside)
		}
		return changed
	}
	for _, c := range []struct {
		files   fstest.MapFS
		options llm.Options
		reason  string
		warns   bool
	}{
		{with(nil), llm.Options{}, "no projector", false},
		{files, llm.Options{TextOnly: true}, "text only", false},
		{files, llm.Options{Batch: 16}, "cannot hold an image of 49", true},
		{with(seeingFiles(t, "smolvlm")[beside]), llm.Options{}, "it is for a llama model", true},
		{with(files[modeltest.SeeingFile]), llm.Options{}, "no projector", true},
		{with(&fstest.MapFile{Data: files[beside].Data[:5000]}), llm.Options{}, beside, true},
	} {
		var log bytes.Buffer
		c.options.Logger = slog.New(slog.NewTextHandler(&log, nil))
		m := openSeeing(t, c.files, c.options)
		must(answerTo(t.Context(), m, about("Hello")))(t)
		_, err := answerTo(t.Context(), m, about("?", modeltest.Picture(8, 8, 0)))
		if m.Info().Sees || !errors.Is(err, llm.ErrNoProjector) || !errors.Is(err, llm.ErrInvalid) || !strings.Contains(err.Error(), c.reason) || c.warns != (log.Len() > 0) {
			t.Errorf("want %q, and got %v with the log %q", c.reason, err, &log)
		}
	}

	// One that is named must work, and its memory is in the plan.
	named := filepath.Join(t.TempDir(), "eyes.gguf")
	must(0, os.WriteFile(named, files[beside].Data, 0o666))(t)
	seeing, blind := openSeeing(t, with(nil), llm.Options{Projector: named}), openSeeing(t, with(nil), llm.Options{})
	if more := seeing.Plan().Memory[0].Weights - blind.Plan().Memory[0].Weights; !seeing.Info().Sees || more < int64(len(files[beside].Data))*9/10 {
		t.Errorf("a projector of %d bytes adds %d to the plan", len(files[beside].Data), more)
	}
	other := must(gguf.OpenFS(seeingFiles(t, "smolvlm"), modeltest.SeeingFile))(t)
	if _, err := llm.PlanFor(other, &llm.Options{Projector: named}); err == nil || !strings.Contains(err.Error(), "it is for a gemma3 model") {
		t.Errorf("got %v for another model's projector", err)
	}
	models := must(llm.LoadAll(t.Context(), []*gguf.File{must(gguf.OpenFS(with(nil), modeltest.SeeingFile))(t), other}, &llm.Options{Projector: named}))(t)
	for i, m := range models {
		defer m.Close()
		if !m.Info().Sees {
			t.Errorf("model %d of several has no projector", i+1)
		}
	}
}
