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

func ask(t *testing.T, m *llm.Model, question, path string) llm.Reply {
	messages := []llm.Message{{Role: llm.RoleUser, Content: question, Images: []image.Image{must(images.ReadFile(path))}}}
	return must(llm.Collect(m.Chat(t.Context(), messages, &llm.GenerateOptions{MaxTokens: answerTokens})))
}

func TestSmolVLMGivesTransformersText(t *testing.T) {
	data, folder := photographs(t), testenv.Model(t, smolVLM)
	// They are in colour, in grey and transparent, and one is a JPEG file.
	names := strings.Fields("text.png page.png chelsea.png coffee.png rocket.jpg motorcycle_left.png clock_motion.png horse.png coins.png astronaut.png")
	m := must(llm.Open(t.Context(), converted(t, folder, "f32"), nil))
	replies := map[string]llm.Reply{}
	for _, name := range names {
		replies[name] = ask(t, m, question, filepath.Join(data, name))
	}
	m.Close()

	kept := filepath.Join(cmp.Or(*keptReferences, t.TempDir()), "smolvlm.json")
	if _, err := os.Stat(kept); err != nil {
		args := []string{"testdata/smolvlm.py", folder, strconv.Itoa(answerTokens), question}
		for _, name := range names {
			args = append(args, filepath.Join(data, name))
		}
		must(0, os.WriteFile(kept, run(t, testenv.Python(t), args...), 0o666))
	}
	var want map[string]struct {
		Prompt int
		Text   string
	}
	must(0, json.Unmarshal(must(os.ReadFile(kept)), &want))
	for _, name := range names {
		got := replies[name]
		if t.Logf("%s, %d tokens: %q", name, got.Usage.Prompt, got.Content); got.Content != want[name].Text || got.Usage.Prompt != want[name].Prompt {
			t.Errorf("transformers has %d tokens, and says %q", want[name].Prompt, want[name].Text)
		}
	}
}

func TestSmolVLMAnswersTheSameHoweverAnImageWasSaved(t *testing.T) {
	data, saved := photographs(t), t.TempDir()
	run(t, testenv.Python(t), "../../images/testdata/saved.py", filepath.Join(data, "chelsea.png"), saved)
	m := must(llm.Open(t.Context(), converted(t, testenv.Model(t, smolVLM), "q8_0"), &llm.Options{ImageTokens: 64}))
	defer m.Close()
	const question = "What animal is this?"
	want := ask(t, m, question, filepath.Join(saved, "plain.png")).Content
	if !strings.Contains(strings.ToLower(want), "cat") {
		t.Errorf("the model says %q", want)
	}
	for name := range strings.FieldsSeq("plain.webp plain-turned-6.png lossy.webp lossy-420.jpg lossy-turned-6.jpg lossy-cmyk.jpg palette.gif grey.png grey-16.png") {
		got := ask(t, m, question, filepath.Join(saved, name)).Content
		if t.Logf("%s: %q", name, got); got != want {
			t.Errorf("the PNG file gives %q", want)
		}
	}
}
