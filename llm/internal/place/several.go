package place

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/model"
)

// A Share is what one of several models on the same devices is to be fitted with.
type Share struct {
	Index int // of the model
	Options

	model *model.Model
	trial *Placement // with all the memory that is free now
}

// Divide returns the shares in the order in which the models are to be loaded. While
// they do not fit together, the largest cache is halved. The last model, which has the
// largest weights, keeps its defaults, and so fits itself to what the others leave.
// If they fit with room to spare, they grow by equal parts of it.
//
// Beside a model that generates, any other takes none of the options' sizes.
func Divide(models []*model.Model, o Options) ([]Share, error) {
	log := o.Logger
	o.Logger, o.OpenCPU = slog.New(slog.DiscardHandler), sync.OnceValues(o.OpenCPU)
	o.Allowance = Allowance{}
	hasDecoder := slices.ContainsFunc(models, func(m *model.Model) bool { return m.Generates() })
	wanted := make([]Share, len(models))
	for i, m := range models {
		s := &wanted[i]
		if *s = (Share{Index: i, Options: o, model: m}); !m.Generates() && hasDecoder {
			s.Context, s.Parallel, s.Cache, s.Batch = 0, 0, 0, 0
		}
		if err := s.try(); err != nil {
			return nil, err
		}
	}
	if fitTogether(wanted) {
		return wanted, o.apportion(wanted)
	}
	// If even the least contexts do not make room, the last model has to spill, and they would be no gain.
	shares, err := shrinkAll(wanted, leastContext)
	if err == nil && !fitTogether(shares) {
		shares, err = shrinkAll(wanted, contextWorthSpilling)
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(shares, func(a, b Share) int {
		return cmp.Or(cmp.Compare(a.sum().Weights, b.sum().Weights), cmp.Compare(a.Index, b.Index))
	})
	last := len(shares) - 1
	shares[last] = wanted[shares[last].Index]
	for _, s := range shares {
		if s.Cache != wanted[s.Index].Cache {
			log.Warn("defaults reduced to share the memory", "model", s.Index+1, "context", s.Context, "cache", s.Cache)
		}
	}
	return shares, nil
}

// apportion gives each share its allowance. What one cannot use goes to those that can use more.
func (o *Options) apportion(shares []Share) error {
	var trials []*Placement
	for _, s := range shares {
		trials = append(trials, s.trial)
	}
	left, appetites := o.allowance(trials...), make([]int64, len(shares))
	for i, s := range shares {
		s.Allowance = left
		if err := s.try(); err != nil {
			return err
		}
		appetites[i] = s.sum().Cache - shares[i].sum().Cache
	}
	slices.SortStableFunc(shares, func(a, b Share) int { return cmp.Compare(appetites[a.Index], appetites[b.Index]) })
	for i := range shares {
		s, before := &shares[i], shares[i].trial.totals()
		s.Allowance = Allowance{}
		for pool, bytes := range left {
			s.Allowance[pool] = bytes / int64(len(shares)-i)
		}
		if err := s.try(); err != nil {
			return err
		}
		for pool, bytes := range s.trial.totals() {
			left[pool] -= bytes - before[pool]
		}
	}
	return nil
}

func (s *Share) try() (err error) {
	if s.trial, err = Fit(s.model, s.Options); err != nil {
		return fmt.Errorf("model %d: %w", s.Index+1, err)
	}
	return nil
}

func (s *Share) sum() (sum Memory) {
	for _, m := range s.trial.Memory {
		sum.Weights, sum.Cache = sum.Weights+m.Weights, sum.Cache+m.Cache
	}
	return sum
}

// shrinkAll halves caches that the user left open, and with each its context once they are equal.
func shrinkAll(wanted []Share, least int) ([]Share, error) {
	shares := slices.Clone(wanted)
	tokens := func(s Share) int { return s.trial.Config.Pages * kv.PageSize }
	halved := func(s Share) int { return max(tokens(s)/2, wanted[s.Index].Context, least) }
	for !fitTogether(shares) {
		slices.SortStableFunc(shares, func(a, b Share) int { return cmp.Compare(b.sum().Cache, a.sum().Cache) })
		i := slices.IndexFunc(shares, func(s Share) bool {
			return wanted[s.Index].Cache == 0 && kv.PagesFor(halved(s)) < s.trial.Config.Pages
		})
		if i < 0 {
			break
		}
		s := &shares[i]
		s.Cache = halved(*s)
		s.Context = min(s.Cache, s.trial.Config.Context)
		if err := s.try(); err != nil {
			return nil, err
		}
	}
	return shares, nil
}

func fitTogether(shares []Share) bool {
	others := map[string]int64{} // the bytes that earlier models take of a pool, or of a device that has none
	for _, s := range shares {
		if slices.ContainsFunc(s.trial.Memory, func(m Memory) bool { return m.spare() < others[m.pool()] }) {
			return false
		}
		for _, m := range s.trial.Memory {
			others[m.pool()] += m.total()
		}
	}
	return true
}
