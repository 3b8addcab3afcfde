package hub

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/mix"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/checkpoint"
)

// A planner chooses among a snapshot's files. The quant may be empty.
type planner func(s *snapshot, quant string) (*plan, error)

// runnableQuants is the order of preference when no QUANT is given.
var runnableQuants = []string{"q4_k_m", "q4_k_s", "q5_k_m", "q4_0", "q6_k", "q8_0", "f16", "bf16", "f32"}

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
	p.convertTo, p.result = target.Name, filepath.Join(s.folder, "converted", target.Name+".gguf")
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
	for _, f := range s.Files {
		wanted := f.Path == modelfile.WeightIndex || slices.ContainsFunc(checkpoint.SideFiles, func(pattern string) bool {
			matched, _ := path.Match(pattern, f.Path) // the patterns are valid
			return matched
		})
		if wanted {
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
		if !ok || companion.MatchString(path.Base(stem)) {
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

// companion matches the GGUF files that go with a model, and are not one.
var companion = regexp.MustCompile(`(?i)mmproj|^imatrix|[._-]imatrix$`)

// matching returns the models whose names hold quant as a whole word, so that
// "f16" does not find BF16, nor "q4_k" Q4_K_M. An exact name wins.
func matching(models []string, quant string) (found []string) {
	for _, pattern := range []string{`(?i)(^|/)%s$`, `(?i)[._-]%s($|[.-])[^/]*$`} {
		word := regexp.MustCompile(fmt.Sprintf(pattern, regexp.QuoteMeta(quant)))
		if found = slices.DeleteFunc(slices.Clone(models), func(m string) bool { return !word.MatchString(m) }); len(found) > 0 {
			break
		}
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
