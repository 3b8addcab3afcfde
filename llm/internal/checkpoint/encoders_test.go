package checkpoint

import (
	"maps"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/heddle/heddle/llm/internal/checkpoint/checkpointtest"
	"github.com/heddle/heddle/llm/internal/pipeline"
)

const (
	wordPieces = "[UNK]\n[CLS]\n[SEP]\né\n##b\n"
	unigram    = `{"normalizer": {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}, "pre_tokenizer": {"type": "Metaspace"},
		"model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["a", -1.5]]}}`
	withDense = `[{"type": "sentence_transformers.models.Transformer"}, {"type": "sentence_transformers.models.Pooling", "path": "p"},
		{"type": "sentence_transformers.models.Dense", "path": "d"}]`
)

// encoder returns the files, other than weights, of a BERT with a bare vocab.txt.
func encoder(settings string, files ...string) fstest.MapFS {
	folder := with(append([]string{"config.json", `{"model_type": "bert", "vocab_size": 8` + settings + "}", wordPieceFile, wordPieces}, files...)...)
	if string(folder["tokenizer.json"].Data) == checkpointtest.Tokenizer {
		delete(folder, "tokenizer.json")
	}
	return folder
}

func described(t *testing.T, folder fstest.MapFS) map[string]any {
	t.Helper()
	m, err := Describe(folder)
	if err != nil {
		t.Fatal(err)
	}
	return maps.Collect(m.Metadata.All())
}

func TestVocabTxtAsPeopleSaveIt(t *testing.T) {
	want := described(t, encoder(""))
	if diff := cmp.Diff([]string{"[UNK]", "[CLS]", "[SEP]", "▁é", "b"}, want["tokenizer.ggml.tokens"].([]string)[:5]); diff != "" {
		t.Error(diff)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(wordPieces)
	for _, text := range []string{
		"\ufeff" + wordPieces, utf16, strings.TrimSpace(wordPieces), wordPieces + "\n \n",
		strings.ReplaceAll(wordPieces, "\n", "\r\n"), strings.ReplaceAll(wordPieces, "\n", "\r"), strings.ReplaceAll(wordPieces, "\n", " \n"),
	} {
		if diff := cmp.Diff(want, described(t, encoder("", wordPieceFile, text))); diff != "" {
			t.Errorf("%q: %s", text, diff)
		}
	}
}

func TestRefusalsOfEncoders(t *testing.T) {
	const classifier = `, "architectures": ["BertForSequenceClassification"]`
	dense := func(settings string) fstest.MapFS {
		return encoder("", "modules.json", withDense, "p/config.json", `{"pooling_mode": "cls"}`, "d/config.json", `{"in_features": 4`+settings+"}")
	}
	for want, folder := range map[string]fstest.MapFS{
		`vocab.txt lacks "[SEP]"`:     encoder("", wordPieceFile, "[UNK]\n[CLS]\n"),
		"vocab.txt is not UTF-8":      encoder("", wordPieceFile, wordPieces+"\xe9"),
		"vocab.txt: it is a Git LFS":  encoder("", wordPieceFile, "version https://git-lfs"),
		"has id 8, but vocab_size":    encoder("", wordPieceFile, wordPieces+"c\nd\ne\nf"),
		`"BertJapaneseTokenizer"`:     encoder("", "tokenizer_config.json", `{"tokenizer_class": "BertJapaneseTokenizer"}`),
		"never_split":                 encoder("", "tokenizer_config.json", `{"never_split": ["a.b"]}`),
		"open vocab.json":             encoder(`, "model_type": "roberta"`),
		"pad_token_id leaves none":    encoder(`, "model_type": "roberta", "pad_token_id": 600`),
		"none for 1":                  encoder(classifier + `, "id2label": {"0": "a", "2": "b"}`),
		`problem_type "ranking"`:      encoder(classifier + `, "problem_type": "ranking"`),
		"moe_every_n_layers":          encoder(`, "model_type": "nomic_bert", "moe_every_n_layers": 2`),
		"full_attention first":        encoder(`, "model_type": "modernbert", "num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]`),
		"unk_id names no token":       encoder("", "tokenizer.json", strings.Replace(unigram, `"unk_id": 0`, `"unk_id": 2`, 1)),
		`replaces "a+"`:               encoder("", "tokenizer.json", strings.Replace(unigram, " {2,}", "a+", 1)),
		`the normalizer "NFKC"`:       encoder("", "tokenizer.json", strings.Replace(unigram, "Replace", "NFKC", 1)),
		"out_features must be from 1": dense(""),
		`"activation_function"`:       dense(`, "out_features": 4, "activation_function": "torch.nn.modules.activation.GELU"`),
		`"use_residual"`:              dense(`, "out_features": 4, "use_residual": true`),
	} {
		if _, err := Describe(folder); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestARerankerThatDeclaresItself(t *testing.T) {
	folder := with(
		"config.json", strings.NewReplacer("llama", "qwen3", "Llama", "Qwen3").Replace(checkpointtest.Config),
		"modules.json", `[{"type": "sentence_transformers.base.modules.transformer.Transformer"},
			{"type": "sentence_transformers.cross_encoder.modules.logit_score.LogitScore", "path": "1_LogitScore"}]`,
		"1_LogitScore/config.json", `{"true_token_id": 1, "false_token_id": 0}`,
		"config_sentence_transformers.json", `{"model_type": "CrossEncoder", "prompts": {"query": "Find code"}, "default_prompt_name": "query"}`,
		"chat_template.jinja", rerankerTask,
	)
	if template, _ := described(t, folder)[pipeline.RerankTemplate].(string); !strings.Contains(template, "<Instruct>: Find code\n<Query>: {query}") {
		t.Errorf("the template is %q", template)
	}
	folder["chat_template.jinja"].Data = []byte("another question")
	if _, err := Describe(folder); err == nil || !strings.Contains(err.Error(), "chat template of Qwen3-Reranker") {
		t.Errorf("got %v", err)
	}
}

// FuzzEncoderTokens gives the same bytes to each file that may hold an encoder's tokens.
func FuzzEncoderTokens(f *testing.F) {
	f.Add(uint8(0), wordPieces)
	f.Add(uint8(1), unigram)
	f.Add(uint8(2), "#version: 0.2\na b\n")
	f.Add(uint8(3), strings.Repeat("\x0a\x0a\x0a\x01a\x15\x00\x00\x80\xbf\x18\x01", 4))
	f.Fuzz(func(t *testing.T, kind uint8, data string) {
		m, err := Describe([]fstest.MapFS{
			encoder("", wordPieceFile, data),
			encoder("", "tokenizer.json", data),
			encoder(`, "model_type": "roberta"`, mergesFile, data, tokensFile, `{"<s>": 0, "</s>": 1, "<unk>": 2, "a": 3, "b": 4, "ab": 5}`),
			encoder(`, "model_type": "xlm-roberta"`, fairseqFile, data),
		}[kind%4])
		if err != nil {
			return
		}
		if tokens, _ := m.Metadata.Lookup("tokenizer.ggml.tokens"); len(tokens.([]string)) != 8 {
			t.Fatalf("accepted the tokens %q", tokens)
		}
	})
}
