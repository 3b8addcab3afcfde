package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// The files that hold the tokens of encoders which are older than tokenizer.json.
const (
	wordPieceFile          = "vocab.txt"
	tokensFile, mergesFile = "vocab.json", "merges.txt" // RoBERTa's
	fairseqFile            = "sentencepiece.bpe.model"  // XLM-RoBERTa's, which is Unigram despite its name
)

// tokenizerClasses has the tokenizer of each model_type that tokenizer_class may leave unsaid.
var tokenizerClasses = map[string]string{
	"bert": "Bert", "distilbert": "Bert", "nomic_bert": "Bert", "mpnet": "MPNet", "roberta": "Roberta", "xlm-roberta": "XLMRoberta",
}

// assemble makes what tokenizer.json would hold from those files, as transformers does.
// It also returns the name of the one that has the tokens.
func (s *tokenizerSettings) assemble(folder fs.FS, modelType string) (t *tokenizerFile, name string, err error) {
	t = new(tokenizerFile)
	class := strings.TrimSuffix(strings.TrimSuffix(s.Class, "Fast"), "Tokenizer")
	usual, processor := []spelling{"<s>", "</s>", "<unk>", "<pad>", "<mask>"}, "RobertaProcessing"
	switch class = cmp.Or(class, tokenizerClasses[modelType]); class {
	case "Bert", "DistilBert", "Electra":
		usual, processor = []spelling{"[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"}, "BertProcessing"
		name, err = wordPieceFile, t.readWordPiece(folder, s)
	case "MPNet":
		usual[2] = "[UNK]"
		name, err = wordPieceFile, t.readWordPiece(folder, s)
	case "Roberta":
		name, err = tokensFile, t.readByteLevel(folder)
	case "XLMRoberta":
		name, err = fairseqFile, t.readFairseq(folder)
	default:
		if tokenizerClasses[modelType] != "" {
			return nil, "", hf.Unsupported("without tokenizer.json, the tokenizer_class", s.Class, "those of BERT", "MPNet", "RoBERTa", "XLM-RoBERTa")
		}
		return nil, "", errors.New("neither tokenizer.json nor tokenizer.model is there")
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", fmt.Errorf("neither tokenizer.json nor the files that stand in for it are there: %w", err)
	} else if err != nil {
		return nil, "", err
	}
	for i, token := range []*spelling{&s.CLS, &s.Separator, &s.Unknown, &s.Padding, &s.Mask} {
		*token = cmp.Or(*token, usual[i])
		id, ok := t.ids[string(*token)]
		if t.pieces != nil {
			id = slices.IndexFunc(t.pieces, func(p piece) bool { return p.text == string(*token) })
			ok = id >= 0
		}
		if ok {
			t.Added = append(t.Added, addedToken{ID: id, Content: string(*token), Special: true})
		} else if token != &s.Padding && token != &s.Mask {
			return nil, "", fmt.Errorf("%s lacks %.50q", name, *token)
		}
	}
	t.Model.Unknown, t.Processor = string(s.Unknown), &stage{Type: processor, CLS: []any{s.CLS}, SEP: []any{s.Separator}}
	return t, name, nil
}

// readLines reads a text file that has a line for each token or merge.
func readLines(folder fs.FS, name string) ([]string, error) {
	data, err := modelfile.ReadText(folder, name)
	if err != nil {
		return nil, err
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if text = strings.TrimRight(text, " \t\n"); !utf8.ValidString(text) {
		return nil, fmt.Errorf("%s is not UTF-8", name)
	} else if strings.Count(text, "\n") >= limit.Vocabulary {
		return nil, fmt.Errorf("%s has more than %d lines", name, limit.Vocabulary)
	} else if strings.HasPrefix(text, "version https://git-lfs") {
		return nil, fmt.Errorf("%s: %s", name, modelfile.Describe(data))
	}
	return strings.Split(text, "\n"), nil
}

func (t *tokenizerFile) readWordPiece(folder fs.FS, s *tokenizerSettings) error {
	if s.SplitsWords != nil && !*s.SplitsWords || len(s.Unsplit) > 0 {
		return errors.New("tokenizer_config.json: never_split, and do_basic_tokenize set to false, are not supported")
	}
	lines, err := readLines(folder, wordPieceFile)
	t.ids = make(map[string]int, len(lines))
	for id, token := range lines {
		t.ids[strings.TrimRight(token, " \t")] = id
	}
	t.Model.Type, t.Model.Prefix = "WordPiece", "##"
	t.Normalizer = &stage{Type: "BertNormalizer", Lowercase: s.Lowercase == nil || *s.Lowercase, StripAccents: s.StripAccents, Ideographs: s.Ideographs}
	return err
}

func (t *tokenizerFile) readByteLevel(folder fs.FS) error {
	lines, err := readLines(folder, mergesFile)
	for i, line := range lines {
		if left, right, ok := strings.Cut(line, " "); ok && (i > 0 || left != "#version:") {
			t.Model.Merges = append(t.Model.Merges, merge{left, right})
		}
	}
	t.PreTokenizer = &stage{Type: "ByteLevel"}
	return cmp.Or(modelfile.ReadJSON(folder, tokensFile, &t.ids), err)
}

// readFairseq gives the tokens fairseq's ids: its four special ones take the place of SentencePiece's three.
func (t *tokenizerFile) readFairseq(folder fs.FS) error {
	data, err := modelfile.ReadFile(folder, fairseqFile)
	if err != nil {
		return err
	}
	const replaced, unknown = 3, 3
	m, err := parseSentencePiece(data)
	if err == nil && (m.algorithm != algorithmUnigram || len(m.pieces) < replaced) {
		err = errors.New("only a Unigram model is supported")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", fairseqFile, err)
	}
	control := func(text string) piece { return piece{text: text, kind: tokenizer.Control} }
	t.pieces = slices.Concat([]piece{control("<s>"), control("<pad>"), control("</s>"), control("<unk>")}, m.pieces[replaced:], []piece{control("<mask>")})
	t.Model.UnknownID = new(unknown)
	t.Normalizer = &stage{Type: "Precompiled", CharacterMap: m.characters}
	t.PreTokenizer = &stage{Type: "Sequence", Pretokenizers: []*stage{{Type: "WhitespaceSplit"}, {Type: "Metaspace"}}}
	return nil
}
