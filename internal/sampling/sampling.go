// Package sampling is the host's implementation of the Sample op.
//
// It never sorts the vocabulary. Every filter comes down to a floor under the
// logits: top-k finds its floor with a heap of k values, and top-p with a
// histogram of weight, of which it sorts the one bucket where the sum passes p.
package sampling

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Settings are one row of the Sample op's settings, which defines them.
type Settings = [op.SampleSettings]float32

const (
	// horizon is how far, in temperatures, a logit may lie under the greatest
	// and still count. A million tokens beyond it weigh less than a draw's last bit.
	horizon = 32
	// bucketsPerUnit leaves about a hundredth of normally spread logits in a bucket.
	bucketsPerUnit = 64
	buckets        = horizon*bucketsPerUnit + 1
)

// A Sampler is scratch memory for one goroutine.
type Sampler struct {
	candidates []candidate
	values     []float32
	histogram  [buckets]float64
}

type candidate struct {
	id     int32
	weight float32
}

// New returns a Sampler for rows of up to vocabulary logits.
func New(vocabulary int) *Sampler {
	return &Sampler{candidates: make([]candidate, vocabulary), values: make([]float32, vocabulary)}
}

// Sample draws an index from logits, or gives -1 as the op does. It changes and allocates nothing.
func (s *Sampler) Sample(logits []float32, settings Settings) int32 {
	best, greatest := Greatest(logits)
	if math.IsInf(float64(greatest), 0) || !noneUnder(logits, Least(settings)) {
		return -1
	}
	if !(settings[op.SampleTemperature] > 0) {
		return best
	}
	top, temperature := float64(greatest), float64(settings[op.SampleTemperature])
	w := weigher{top, bucketsPerUnit / temperature}

	floor := max(top-horizon*temperature, -math.MaxFloat32)
	if k := settings[op.SampleTopK]; k >= 1 && k < float32(len(logits)) {
		floor = max(floor, float64(s.kthGreatest(logits, int(k))))
	}
	minPFloor := floor
	if p := float64(settings[op.SampleMinP]); p >= 1 {
		minPFloor = top
	} else if p > 0 {
		minPFloor = max(floor, top+temperature*math.Log(p))
	}

	var survivors []candidate
	var total float64
	if p := float64(settings[op.SampleTopP]); p > 0 && p < 1 {
		// Top-p weighs the tokens that min-p will drop, too.
		survivors, total = s.gather(logits, floor, w)
		floor = max(minPFloor, s.nucleusFloor(logits, survivors, p*total, w))
		survivors, total = filter(logits, survivors, floor)
	} else {
		survivors, total = s.gather(logits, minPFloor, w)
	}

	goal, sum := float64(settings[op.SampleDraw])*total, 0.0
	for _, c := range survivors {
		if sum += float64(c.weight); sum > goal {
			return c.id
		}
	}
	return survivors[len(survivors)-1].id
}

// Least returns the least logit that the settings admit.
func Least(settings Settings) float32 {
	if settings[op.SampleFinite] != 0 {
		return -math.MaxFloat32
	}
	return float32(math.Inf(-1))
}

// noneUnder reports whether every logit is at least least, which NaN is not.
func noneUnder(logits []float32, least float32) bool {
	for ; len(logits) > 4; logits = logits[4:] {
		if !(logits[0] >= least && logits[1] >= least && logits[2] >= least && logits[3] >= least) {
			return false
		}
	}
	return !slices.ContainsFunc(logits, func(x float32) bool { return !(x >= least) })
}

// Greatest returns the first of the greatest logits. NaN counts as -Inf.
func Greatest(logits []float32) (index int32, greatest float32) {
	greatest = float32(math.Inf(-1))
	for i := nextAbove(logits, 0, greatest); i < len(logits); i = nextAbove(logits, i+1, greatest) {
		index, greatest = int32(i), logits[i]
	}
	return index, greatest
}

// nextAbove returns the first index from i on whose logit is above floor, or
// len(logits). Such logits are rare, so it tests eight for each turn of the loop.
func nextAbove(logits []float32, i int, floor float32) int {
	rest := logits[i:]
	for len(rest) > 8 && !(rest[0] > floor || rest[1] > floor || rest[2] > floor || rest[3] > floor ||
		rest[4] > floor || rest[5] > floor || rest[6] > floor || rest[7] > floor) {
		rest = rest[8:]
	}
	for len(rest) > 0 && !(rest[0] > floor) {
		rest = rest[1:]
	}
	return len(logits) - len(rest)
}

// LogSumExp returns the logarithm of the sum of exp(logit).
func LogSumExp(logits []float32) float64 {
	_, greatest := Greatest(logits)
	w := weigher{float64(greatest), bucketsPerUnit}
	if math.IsInf(w.top, 0) {
		return w.top
	}
	sum := 0.0
	for _, x := range logits {
		if d := w.depth(x); d < buckets {
			sum += weight(d)
		}
	}
	return w.top + math.Log(sum)
}

func (s *Sampler) kthGreatest(logits []float32, k int) float32 {
	heap := s.values[:k] // the k greatest so far, least first
	for i := range heap {
		heap[i] = float32(math.Inf(-1))
	}
	for at := nextAbove(logits, 0, heap[0]); at < len(logits); at = nextAbove(logits, at+1, heap[0]) {
		x, i := logits[at], 0
		for child := 1; child < k; child = 2*i + 1 {
			if child+1 < k && heap[child+1] < heap[child] {
				child++
			}
			if x <= heap[child] {
				break
			}
			heap[i], i = heap[child], child
		}
		heap[i] = x
	}
	return heap[0]
}

// gather weighs the logits that are not under floor.
func (s *Sampler) gather(logits []float32, floor float64, w weigher) (kept []candidate, total float64) {
	kept = s.candidates[:len(logits)]
	n, under := 0, float32(floor)
	if float64(under) >= floor {
		under = math.Nextafter32(under, float32(math.Inf(-1)))
	}
	for i := 0; i < len(logits); i++ {
		if !(logits[i] > under) {
			i = nextAbove(logits, i, under) - 1
			continue
		}
		c := candidate{int32(i), float32(weight(w.depth(logits[i])))}
		kept[n] = c
		total += float64(c.weight)
		n++
	}
	return kept[:n], total
}

func filter(logits []float32, candidates []candidate, floor float64) (kept []candidate, total float64) {
	kept = candidates[:0]
	for _, c := range candidates {
		if float64(logits[c.id]) >= floor {
			kept = append(kept, c)
			total += float64(c.weight)
		}
	}
	return kept, total
}

// nucleusFloor returns the logit at which the weight, summed from the top, reaches goal.
func (s *Sampler) nucleusFloor(logits []float32, candidates []candidate, goal float64, w weigher) float64 {
	clear(s.histogram[:])
	for _, c := range candidates {
		s.histogram[bucket(w.depth(logits[c.id]))] += float64(c.weight)
	}
	crossing, sum := 0, 0.0
	for ; crossing < buckets && sum+s.histogram[crossing] < goal; crossing++ {
		sum += s.histogram[crossing]
	}
	values := s.values[:0]
	for _, c := range candidates {
		if x := logits[c.id]; bucket(w.depth(x)) == crossing {
			values = append(values, x)
		}
	}
	slices.Sort(values)
	floor := math.Inf(-1)
	for i := len(values) - 1; i >= 0 && sum < goal; i-- {
		floor = float64(values[i])
		sum += weight(w.depth(values[i]))
	}
	return floor
}

// A weigher measures logits down from the top, in buckets.
type weigher struct{ top, scale float64 }

func (w weigher) depth(logit float32) float64 { return (w.top - float64(logit)) * w.scale }

func bucket(depth float64) int { return min(int(depth), buckets-1) }

// bucketWeights holds the weight at the top of each bucket.
var bucketWeights = func() (weights [buckets]float64) {
	for i := range weights {
		weights[i] = math.Exp(-float64(i) / bucketsPerUnit)
	}
	return weights
}()

// weight returns exp(-depth/bucketsPerUnit). Within a bucket, a cubic is good to 3e-9.
func weight(depth float64) float64 {
	b := bucket(depth)
	r := (float64(b) - depth) * (1.0 / bucketsPerUnit)
	return bucketWeights[b] * (1 + r*(1+r*(0.5+r*(1.0/6))))
}
