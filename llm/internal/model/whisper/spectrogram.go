package whisper

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
)

const frequencies = model.FrameSize/2 + 1

func (w *whisper) Spectrogram(g *graph.Graph, samples graph.Value) graph.Value {
	const leastPower = 1e-10
	hann := make([]float32, model.FrameSize)
	for i := range hann {
		hann[i] = float32(1-math.Cos(2*math.Pi*float64(i)/model.FrameSize)) / 2
	}
	parts := samples.STFT(graph.Const(g, hann, len(hann)), model.FrameHop).Reshape(-1, 2*frequencies)
	power := parts.Mul(parts).Linear(graph.Const(g, melFilters(w.Bands), w.Bands, 2*frequencies))
	return power.Maximum(g.Scalar(leastPower)).Log().Scale(1 / math.Ln10)
}

// melFilters returns triangles of equal area, evenly spaced on Slaney's mel scale. Each
// weight appears twice: for the square of a real part, and for that of an imaginary one.
func melFilters(bands int) (filters []float32) {
	// The scale is linear up to its knee. Above that, 27 mels are a factor of 6.4.
	const kneeHertz, kneeMels, nyquist = 1000, 15, model.SampleRate / 2
	growth := math.Log(6.4) / 27
	top := kneeMels + math.Log(nyquist/kneeHertz)/growth
	corner := func(i int) float64 {
		mels := top * float64(i) / float64(bands+1)
		if mels < kneeMels {
			return mels * kneeHertz / kneeMels
		}
		return kneeHertz * math.Exp(growth*(mels-kneeMels))
	}
	for band := range bands {
		low, centre, high := corner(band), corner(band+1), corner(band+2)
		for i := range frequencies {
			hertz := float64(i) * model.SampleRate / model.FrameSize
			weight := float32(max(0, min((hertz-low)/(centre-low), (high-hertz)/(high-centre))) * 2 / (high - low))
			filters = append(filters, weight, weight)
		}
	}
	return filters
}
