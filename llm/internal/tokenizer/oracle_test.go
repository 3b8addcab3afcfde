package tokenizer

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
)

// compareWithLlamaCpp checks the ids of text, control tokens parsed, against llama-tokenize.
func compareWithLlamaCpp(t *testing.T, f *gguf.File, text string) {
	t.Helper()
	tool, folder := testenv.Tool(t, "llama-tokenize"), t.TempDir()
	create := func(name string) *os.File {
		file, err := os.Create(filepath.Join(folder, name))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { file.Close() })
		return file
	}
	model, output := create("vocabulary.gguf"), create("ids")
	if err := gguf.Write(model, f.Metadata, nil); err != nil {
		t.Fatal(err)
	}
	command := exec.Command(tool, "-m", model.Name(), "--stdin", "--ids", "--no-escape", "--log-disable")
	command.Stdin, command.Stdout = strings.NewReader(text), output
	if err := command.Run(); err != nil {
		t.Fatal(err)
	}
	var want []int32
	if err := json.Unmarshal([]byte(read(t, output.Name())), &want); err != nil {
		t.Fatal(err)
	}
	tok := load(t, f)
	if got := tok.Encode(nil, text, Options{AddSpecial: true, ParseControl: true}); !slices.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		near, _ := tok.Decode(want[i:min(i+8, len(want))])
		t.Errorf("token %d, at %q: got %v, want %v", i, near, got[i:min(i+8, len(got))], want[i:min(i+8, len(want))])
	}
}

func TestLongTextsMatchLlamaCpp(t *testing.T) {
	text := read(t, testenv.Data(t, "text/war-and-peace-book1.txt"))[:50000] +
		"<s> a<unk>  b<|endoftext|> c<|im_end|>\nd<|end|>\n e<|begin_of_text|>f [SEP] g"
	for _, name := range publicVocabularies {
		t.Run(name, func(t *testing.T) {
			runs := strings.Repeat("Z", 131072) + "\n" + strings.Repeat(" ", 131072) + "."
			if name == "bert-bge" { // llama.cpp lacks BERT's limit on a word's length
				runs = ""
			}
			compareWithLlamaCpp(t, open(t, name), text+runs)
		})
	}
}

// Each pre-tokenizer is tried with a vocabulary that shows every cut: it has a
// merge for each pair of bytes, so a word's tokens depend on where it begins.
func TestPreTokenizersMatchLlamaCpp(t *testing.T) {
	text := strings.Join(publicCases(t, "gpt-2"), "|") +
		"HelloWorld's XMLHttp I'LL don't a/b/\n/c $1,234,567.89 `x`+<y>\r\n\r\n\t 中文abc字 、。ＡＢ ひらがな 한국어 ١٢٣٤ \u00a0x  "
	var printable [256]string
	for b := range printable {
		printable[b] = string(rune(b))
		if i := slices.Index(unprintable, byte(b)); i >= 0 {
			printable[b] = string(rune(0x100 + i))
		}
	}
	tokens, merges := slices.Clone(printable[:]), []string(nil)
	for i := range len(text) - 1 {
		if left, right := printable[text[i]], printable[text[i+1]]; !slices.Contains(tokens, left+right) {
			tokens, merges = append(tokens, left+right), append(merges, left+" "+right)
		}
	}
	f := open(t, "gpt-2")
	for key, value := range map[string]any{
		"tokens": tokens, "merges": merges, "token_type": slices.Repeat([]int32{1}, len(tokens)),
		"bos_token_id": uint32(0), "eos_token_id": uint32(0),
	} {
		f.Metadata.Set(metadataPrefix+key, value)
	}
	for _, name := range []string{
		"default", "falcon", "gpt-2", "smollm", "llama-bpe", "dbrx", "glm4", "qwen2", "qwen35",
		"gpt-4o", "tekken", "kimi-k2", "deepseek-coder", "deepseek-llm", "deepseek-v3",
	} {
		t.Run(name, func(t *testing.T) {
			f.Metadata.Set(metadataPrefix+"pre", name)
			text := text
			if name == "gpt-4o" || name == "tekken" || name == "kimi-k2" {
				// These models count marks as letters, which llama.cpp's patterns leave out.
				text = regexp.MustCompile(`\pM`).ReplaceAllString(text, "")
			}
			compareWithLlamaCpp(t, f, text)
		})
	}
}

func TestCasedWordsKeepTheirMarks(t *testing.T) {
	pre, err := newPreTokenizer("gpt-4o")
	if err != nil {
		t.Fatal(err)
	}
	var words []string
	pre.split("नमस्ते приветМир", func(word string) { words = append(words, word) })
	if want := []string{"नमस्ते", " привет", "Мир"}; !slices.Equal(words, want) {
		t.Errorf("got %q, want %q", words, want)
	}
}
