package dsp

import "math"

// The filter is a sinc under a Kaiser window. It passes 88% of the lower rate's band,
// and takes 90 dB from whatever would alias into that.
const (
	crossings = 32 // on each side
	cutoff    = 0.97
	beta      = 9

	// maxPhases bounds the table for rates with no large common divisor. An output's time
	// is then off by less than a thousandth of an input's step.
	maxPhases = 1024
)

// A Resampler changes the rate of a signal that comes in blocks. Both start at the same time.
type Resampler struct {
	from, to int
	half     int         // of a filter's taps
	filters  [][]float32 // for each phase

	pending []float32 // the input that is still needed, after half a filter of silence at first
	offset  int       // of the next output from pending[half-1], in steps of 1/to
}

func NewResampler(from, to int) *Resampler {
	divisor := from
	for rest := to; rest != 0; {
		divisor, rest = rest, divisor%rest
	}
	r := &Resampler{from: from / divisor, to: to / divisor}
	if from == to {
		return r
	}
	band := min(1, float64(to)/float64(from))
	r.half = int(math.Ceil(crossings / band))
	r.pending, r.filters = make([]float32, r.half-1), make([][]float32, min(r.to, maxPhases))
	for phase := range r.filters {
		r.filters[phase] = make([]float32, 2*r.half)
		for i := range r.filters[phase] {
			t := float64(i-(r.half-1)) - float64(phase)/float64(len(r.filters))
			r.filters[phase][i] = float32(band * cutoff * sinc(band*cutoff*t) * kaiser(t/float64(r.half)))
		}
	}
	return r
}

func sinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

func kaiser(x float64) float64 { return bessel(beta*math.Sqrt(max(0, 1-x*x))) / kaiserPeak }

var kaiserPeak = bessel(beta)

// bessel is the modified function I₀.
func bessel(x float64) (sum float64) {
	for k, term := 1.0, 1.0; term > 1e-9*sum; k++ {
		sum, term = sum+term, term*x*x/(4*k*k)
	}
	return sum
}

// Append appends to dst all the output that a further block of input settles.
func (r *Resampler) Append(dst, block []float32) []float32 {
	if r.filters == nil {
		return append(dst, block...)
	}
	r.pending = append(r.pending, block...)
	at := 0
	for at+2*r.half <= len(r.pending) {
		dst = append(dst, Dot(r.filters[r.offset*len(r.filters)/r.to], r.pending[at:]))
		at, r.offset = at+(r.offset+r.from)/r.to, (r.offset+r.from)%r.to
	}
	r.pending = append(r.pending[:0], r.pending[at:]...)
	return dst
}

// Finish appends the rest, as if silence followed.
func (r *Resampler) Finish(dst []float32) []float32 { return r.Append(dst, make([]float32, r.half)) }
