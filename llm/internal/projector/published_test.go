package projector_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"image"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/images"
)

var published = flag.Bool("smolvlm", false, "run the published SmolVLM on scikit-image's pictures, which takes minutes")

const smolVLM, question, answerTokens = "HuggingFaceTB/SmolVLM-256M-Instruct", "Describe this image.", 24

// photographs returns the folder of scikit-image's.
func photographs(t *testing.T) string {
	if !*published {
		t.Skip("needs -smolvlm")
	}
	const locate = "import importlib.util as u; print(u.find_spec('skimage').submodule_search_locations[0])"
	return filepath.Join(strings.TrimSpace(string(run(t, testenv.Python(t), "-c", locate))), "data")
}

// savedEveryWay returns a folder with the files that Pillow makes of a picture.
func savedEveryWay(t *testing.T, path string) string {
	folder := t.TempDir()
	run(t, testenv.Python(t), "../../images/testdata/saved.py", path, folder)
	return folder
}

func ask(t *testing.T, m *llm.Model, question, path string) llm.Reply {
	messages := []llm.Message{{Role: llm.RoleUser, Content: question, Images: []image.Image{must(images.ReadFile(path))}}}
	return must(llm.Collect(m.Chat(t.Context(), messages, &llm.GenerateOptions{MaxTokens: answerTokens})))
}

func TestSmolVLMGivesTransformersText(t *testing.T) {
	data, folder := photographs(t), testenv.Model(t, smolVLM)
	// JPEG decoders round differently, which decides a near tie in the rocket's text, so both sides get Pillow's pixels.
	paths := []string{filepath.Join(savedEveryWay(t, filepath.Join(data, "rocket.jpg")), "plain.png")}
	// The others are in colour, in grey and transparent.
	for name := range strings.FieldsSeq("text page chelsea coffee motorcycle_left clock_motion horse coins astronaut") {
		paths = append(paths, filepath.Join(data, name+".png"))
	}
	m := must(llm.Open(t.Context(), converted(t, folder, "f32"), nil))
	replies := map[string]llm.Reply{}
	for _, path := range paths {
		replies[filepath.Base(path)] = ask(t, m, question, path)
	}
	m.Close()

	kept := filepath.Join(cmp.Or(*keptReferences, t.TempDir()), "smolvlm.json")
	if _, err := os.Stat(kept); err != nil {
		args := append([]string{"testdata/smolvlm.py", folder, strconv.Itoa(answerTokens), question}, paths...)
		must(0, os.WriteFile(kept, run(t, testenv.Python(t), args...), 0o666))
	}
	var want map[string]struct {
		Prompt int
		Text   string
	}
	must(0, json.Unmarshal(must(os.ReadFile(kept)), &want))
	for name, got := range replies {
		if t.Logf("%s, %d tokens: %q", name, got.Usage.Prompt, got.Content); got.Content != want[name].Text || got.Usage.Prompt != want[name].Prompt {
			t.Errorf("transformers has %d tokens, and says %q", want[name].Prompt, want[name].Text)
		}
	}
}

func TestSmolVLMAnswersTheSameHoweverAnImageWasSaved(t *testing.T) {
	saved := savedEveryWay(t, filepath.Join(photographs(t), "chelsea.png"))
	m := must(llm.Open(t.Context(), converted(t, testenv.Model(t, smolVLM), "q8_0"), &llm.Options{ImageTokens: 64}))
	defer m.Close()
	// Other pixels change the model's phrasing, in F32 too, so their question leaves it no choice.
	for question, names := range map[string]string{
		"What animal is this?":                       "plain.webp plain-turned-6.png",
		"What animal is this? Answer with one word.": "lossy.webp lossy-420.jpg lossy-turned-6.jpg lossy-cmyk.jpg palette.gif grey.png grey-16.png",
	} {
		want := ask(t, m, question, filepath.Join(saved, "plain.png")).Content
		if !strings.Contains(strings.ToLower(want), "cat") {
			t.Errorf("the model says %q", want)
		}
		for name := range strings.FieldsSeq(names) {
			got := ask(t, m, question, filepath.Join(saved, name)).Content
			if t.Logf("%s: %q", name, got); got != want {
				t.Errorf("the PNG file gives %q", want)
			}
		}
	}
}
