package hub

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/checkpoint"
	"github.com/heddle/heddle/llm/internal/mix"
)

// A planner chooses among a snapshot's files. The quant may be empty.
type planner func(s *snapshot, quant string) (*plan, error)

// runnableQuants is the order of preference when no QUANT is given.
var runnableQuants = []string{
	"q4_k_m", "q4_k_xl", "q4_k_s", "mxfp4", "q5_k_m", "q4_0", "iq4_xs", "iq4_nl", "q5_k_s", "q6_k", "q8_0", "f16", "bf16", "f32",
}

// convertedType is nearly lossless, and takes no search.
const convertedType = "q8_0"

func planRunnable(s *snapshot, quant string) (*plan, error) {
	p, err := planGGUF(s, quant, runnableQuants)
	if !errors.Is(err, errNoMatch) || !s.hasCheckpoint() {
		return p, err
	}
	if quant == "" {
		quant = convertedType
	}
	target, err := mix.Parse(quant)
	if err != nil {
		return nil, err
	}
	p = planCheckpoint(s)
	p.convertTo, p.result = target.Name, s.converted(target.Name+".gguf")
	return p, nil
}

func planSource(s *snapshot, quant string) (*plan, error) {
	switch {
	case quant != "":
		return planRunnable(s, quant)
	case s.hasCheckpoint():
		return planCheckpoint(s), nil
	}
	return planGGUF(s, "", mix.Names())
}

func (s *snapshot) hasCheckpoint() bool {
	_, whole := s.find(modelfile.Weights)
	_, sharded := s.find(modelfile.WeightIndex)
	return whole || sharded
}

func planCheckpoint(s *snapshot) *plan {
	p := &plan{snapshot: s, checkpoint: true, result: s.path(".")}
	_, hasTokenizer := s.find("tokenizer.json")
	for _, f := range s.Files {
		if f.Path == modelfile.WeightIndex || checkpoint.Reads(f.Path, filepath.Base(filepath.Dir(s.folder)), hasTokenizer) {
			p.files = append(p.files, f)
		}
	}
	return p
}

var errNoMatch = errors.New("no GGUF file matches")

func planGGUF(s *snapshot, quant string, preferred []string) (*plan, error) {
	models := s.ggufModels()
	all := slices.Sorted(maps.Keys(models))
	if len(all) == 0 {
		return nil, fmt.Errorf("%w: the repository has none, and no %s", errNoMatch, modelfile.Weights)
	}
	var chosen []string
	switch {
	case quant != "":
		chosen = matching(all, strings.TrimSuffix(quant, ".gguf"))
	case len(all) == 1:
		chosen = all
	default:
		for i := 0; i < len(preferred) && len(chosen) == 0; i++ {
			chosen = matching(all, preferred[i])
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("%w; put the end of one of these after a colon: %s", errNoMatch, summarize(all))
	}
	if len(chosen) > 1 {
		return nil, fmt.Errorf("several GGUF files match; put one of these after a colon: %s", summarize(chosen))
	}
	files := models[chosen[0]]
	if _, _, count, ok := modelfile.ParseShard(files[0].Path); ok && count != len(files) {
		return nil, fmt.Errorf("the repository has %d of the %d shards of %s", len(files), count, chosen[0])
	}
	return &plan{snapshot: s, files: files, result: s.path(files[0].Path)}, nil
}

// ggufModels groups the GGUF files by their paths, less the extension and the
// number of the shard. A model that is there both whole and split is taken whole.
func (s *snapshot) ggufModels() map[string][]file {
	whole, split := make(map[string][]file), make(map[string][]file)
	for _, f := range s.Files {
		stem, ok := strings.CutSuffix(f.Path, ".gguf")
		if !ok || isCompanion(stem) {
			continue
		}
		if prefix, _, _, ok := modelfile.ParseShard(f.Path); ok {
			split[prefix] = append(split[prefix], f)
		} else {
			whole[stem] = []file{f}
		}
	}
	maps.Copy(split, whole)
	return split
}

var (
	// Projectors for images, and drafts for speculative decoding.
	accessory = regexp.MustCompile(`(?i)mmproj[^/]*$|(^|/)(mtp|eagle3|dflash)[-/]`)
	// An importance matrix has no type in its name, unlike a model that was quantized with one.
	importance = regexp.MustCompile(`(?i)imatrix[^/]*$`)
	quantized  = regexp.MustCompile(`(?i)(^|[/._-])[it]?q\d`)
)

// isCompanion reports whether a GGUF file goes with a model, and is not one.
func isCompanion(stem string) bool {
	return accessory.MatchString(stem) || importance.MatchString(stem) && !quantized.MatchString(stem)
}

// places are where a name may hold a quant, the best first. It must be a whole word, so
// that "f16" does not find BF16, nor "q4_k" Q4_K_M.
var places = []string{`^%s$`, `/%s$`, `[._-]%s$`, `(^|[/._-])%s[.-][^/]*$`, `(^|/)%s/`}

// spellings are the patterns of the quants that have two names.
var spellings = map[string]string{"f16": "fp?16", "f32": "fp?32", "mxfp4": "mxfp4(_moe)?"}

// variant matches the marks of a model that is made another way, and may lie beside the plain one.
var variant = regexp.MustCompile(`(?i)[._-](ud|mtp|i1|imatrix)\b`)

// matching returns the models whose names hold quant.
func matching(models []string, quant string) (found []string) {
	word := cmp.Or(spellings[strings.ToLower(quant)], regexp.QuoteMeta(quant))
	for i := 0; i < len(places) && len(found) == 0; i++ {
		place := regexp.MustCompile("(?i)" + fmt.Sprintf(places[i], word))
		found = slices.DeleteFunc(slices.Clone(models), func(m string) bool { return !place.MatchString(m) })
	}
	if plain := slices.DeleteFunc(slices.Clone(found), variant.MatchString); len(plain) > 0 {
		return plain
	}
	return found
}

func summarize(models []string) string {
	const most = 40
	if len(models) > most {
		models = append(models[:most:most], "…")
	}
	return strings.Join(models, ", ")
}
