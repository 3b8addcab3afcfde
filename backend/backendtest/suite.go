package backendtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"

	"github.com/heddle/heddle/backend"
)

// Options selects cases. Nil options run all of them.
type Options struct {
	// Match, if set, chooses cases by name, such as "Linear/Q4_K/300x512".
	Match func(name string) bool

	// Quick leaves out the large shapes, for emulators and sanitizers.
	Quick bool

	// Partial skips the cases that the device does not support, which otherwise fail.
	Partial bool

	// Report, if set, hears of each case as it ends, one at a time.
	Report func(Result)
}

// A Result is the outcome of one case.
type Result struct {
	Name    string
	Skipped bool
	Err     error
}

// TestDevice runs the suite on a device, several cases at once, and returns the
// failures joined in one error. It also fails if no case ran. In a test:
//
//	if err := backendtest.TestDevice(t.Context(), device, nil); err != nil {
//		t.Fatal(err)
//	}
func TestDevice(ctx context.Context, device backend.Device, options *Options) error {
	o := cmp.Or(options, &Options{})
	var (
		mu       sync.Mutex
		failures []error
		ran      int
		workers  sync.WaitGroup
		slots    = make(chan struct{}, runtime.GOMAXPROCS(0))
	)
	for _, c := range allCases() {
		if o.Match != nil && !o.Match(c.name) || o.Quick && c.large || ctx.Err() != nil {
			continue
		}
		slots <- struct{}{}
		workers.Go(func() {
			result := Result{Name: c.name, Err: c.check(ctx, device)}
			if o.Partial && errors.Is(result.Err, errors.ErrUnsupported) {
				result.Skipped, result.Err = true, nil
			}
			<-slots
			mu.Lock()
			defer mu.Unlock()
			if result.Err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", c.name, result.Err))
			}
			if !result.Skipped {
				ran++
			}
			if o.Report != nil {
				o.Report(result)
			}
		})
	}
	workers.Wait()
	if ran == 0 && ctx.Err() == nil {
		return errors.New("no case ran")
	}
	return errors.Join(append(failures, ctx.Err())...)
}

type testCase struct {
	name  string
	large bool
	check func(context.Context, backend.Device) error
}

type suite []testCase

func allCases() (s suite) {
	s.seam()
	s.startup()
	s.elementwise()
	s.reductions()
	s.folds()
	s.drift()
	s.moves()
	s.indexing()
	s.elements()
	s.states()
	s.matrices()
	s.products()
	s.norms()
	s.images()
	s.precisions()
	s.attention()
	s.flash()
	s.paging()
	s.sparse()
	s.experts()
	s.recurrences()
	s.scans()
	s.latents()
	s.headProducts()
	s.routes()
	s.rnns()
	s.layers()
	s.hybridLayers()
	s.streams()
	s.sampling()
	s.adjusting()
	s.randomPrograms()
	return s
}

// add registers a case that builds a program. Its name seeds its data.
func (s *suite) add(name string, build func(*builder)) { s.addIf(false, name, build) }

// addIf is like add for a case that may be large.
func (s *suite) addIf(large bool, name string, build func(*builder)) {
	*s = append(*s, testCase{name, large, func(ctx context.Context, device backend.Device) error {
		b := newBuilder(rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(name))), 0)))
		build(b)
		return b.check(ctx, device)
	}})
}

// label joins the parts of a case's name, with shapes as in "3x4".
func label(parts ...any) string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = cmp.Or(strings.NewReplacer("[", "", "]", "", " ", "x").Replace(fmt.Sprint(part)), "scalar")
	}
	return strings.Join(texts, "/")
}
