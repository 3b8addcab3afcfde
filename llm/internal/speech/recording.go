package speech

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/llm/internal/model"
)

// A recording gives the features of any window, as transformers computes them. One that
// fits in a window is padded with silence. The last window of a longer one is padded with
// features of zero.
type recording struct {
	model   *Transcriber
	samples []float32
	frames  int     // that have sound
	padded  int     // the length in samples, with any silence
	peak    float32 // of the spectrogram so far
}

// loudest leaves room for a float recording that clips, but not for unscaled integers.
const loudest = 64

func newRecording(t *Transcriber, samples []float32) (recording, error) {
	if i := slices.IndexFunc(samples, func(x float32) bool { return !(-loudest <= x && x <= loudest) }); i >= 0 {
		return recording{}, fmt.Errorf("sample %d is %v, but full scale is from -1 to 1", i, samples[i])
	}
	return recording{t, samples, len(samples) / model.FrameHop, max(len(samples), t.Frames()*model.FrameHop), -math.MaxFloat32}, nil
}

// silent reports whether some frames hold nothing above the dither of 16-bit samples.
func (r *recording) silent(first, count int) bool {
	const floor = 3.5 / (1 << 15)
	return !slices.ContainsFunc(r.samples[first*model.FrameHop:][:count*model.FrameHop], func(x float32) bool { return x < -floor || x > floor })
}

// findPeak goes through a recording of several windows, since the features of each depend
// on the loudest frame of all. Keeping the frames would save little time, and take much memory.
func (r *recording) findPeak(ctx context.Context) error {
	for first := 0; first < r.frames && r.frames > r.model.Frames(); first += r.model.Frames() {
		if _, err := r.spectrogram(ctx, first); err != nil {
			return err
		}
	}
	return nil
}

// spectrogram returns the frames of a window, as far as there are any, and raises the peak.
func (r *recording) spectrogram(ctx context.Context, first int) ([]float32, error) {
	covered := make([]float32, (r.model.Frames()-1)*model.FrameHop+model.FrameSize)
	for i := range covered {
		at := first*model.FrameHop - model.FrameSize/2 + i
		if at = max(at, -at); at >= r.padded { // both ends are mirrors
			at = 2*(r.padded-1) - at
		}
		if 0 <= at && at < len(r.samples) {
			covered[i] = r.samples[at]
		}
	}
	frames, err := r.model.Spectrogram(ctx, covered)
	if err != nil {
		return nil, err
	}
	frames = frames[:min(len(frames), (r.padded/model.FrameHop-first)*r.model.Bands)]
	for _, x := range frames {
		if x > r.peak {
			r.peak = x
		}
	}
	return frames, nil
}

// features returns the encoder's input: the 80 dB under the peak, scaled to about ±1.
func (r *recording) features(ctx context.Context, first int) ([]float32, error) {
	const decades = 8
	frames, err := r.spectrogram(ctx, first)
	features := make([]float32, r.model.Frames()*r.model.Bands)
	for i, x := range frames {
		features[i] = max(x, r.peak-decades)/4 + 1
	}
	return features, err
}
