package audio

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"time"

	"github.com/heddle/heddle/audio/internal/dsp"
	"github.com/heddle/heddle/audio/internal/mp3"
)

// Options steer decoding. Nil options are the zero value.
type Options struct {
	// Rate is the result's number of samples in a second. The default is 16,000, as speech models take.
	Rate int

	// MaxDuration refuses a longer recording with [ErrTooLong], since a small file can
	// hold days of silence. The default is four hours, which are 922 MB at the default rate.
	MaxDuration time.Duration
}

// ErrTooLong means that a recording is longer than [Options.MaxDuration].
var ErrTooLong = errors.New("the recording is too long")

const (
	defaultRate, defaultMaxDuration = 16000, 4 * time.Hour
	leastRate, mostRate             = 1000, 384000

	// maxRateChanges bounds the filters that files joined end to end can have made.
	maxRateChanges = 64
)

// ReadFile is [Decode] for the file at a path.
func ReadFile(ctx context.Context, path string, options *Options) ([]float32, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	samples, err := Decode(ctx, file, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return samples, nil
}

// Decode returns all the samples of a recording.
func Decode(ctx context.Context, r io.Reader, options *Options) ([]float32, error) {
	var blocks [][]float32
	for block, err := range Blocks(ctx, r, options) {
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, block)
	}
	return slices.Concat(blocks...), nil
}

// Blocks yields a recording's samples as it is read, about a second at a time. The
// caller may keep them. If the file is damaged or cut short, the samples before that
// place come before the error.
func Blocks(ctx context.Context, r io.Reader, options *Options) iter.Seq2[[]float32, error] {
	o := *cmp.Or(options, new(Options))
	o.Rate, o.MaxDuration = cmp.Or(o.Rate, defaultRate), cmp.Or(o.MaxDuration, defaultMaxDuration)
	return func(yield func([]float32, error) bool) {
		source, err := open(bufio.NewReaderSize(r, mp3.Lookahead))
		c := converter{Options: o, source: source, resampler: dsp.NewResampler(1, 1)}
		for err = cmp.Or(checkRate(o.Rate), err); err == nil; {
			var block []float32
			if block, err = c.next(ctx); len(block) > 0 && !yield(block, nil) {
				return
			}
		}
		if err != io.EOF {
			yield(nil, err)
		}
	}
}

// Resample changes the rate of one channel's samples, such as a microphone's.
func Resample(samples []float32, from, to int) ([]float32, error) {
	if err := cmp.Or(checkRate(from), checkRate(to)); err != nil {
		return nil, err
	}
	r, result := dsp.NewResampler(from, to), make([]float32, 0, int64(len(samples))*int64(to)/int64(from)+1)
	for block := range slices.Chunk(samples, from) {
		result = r.Append(result, block)
	}
	return r.Finish(result), nil
}

func checkRate(rate int) error {
	if rate < leastRate || rate > mostRate {
		return fmt.Errorf("the rate is %d samples a second, not from %d to %d", rate, leastRate, mostRate)
	}
	return nil
}

// A converter brings a source to the options' rate.
type converter struct {
	Options
	source        source
	resampler     *dsp.Resampler
	rate, changes int // of the source
	done          int64
}

// next returns the last samples together with the error that ends them.
func (c *converter) next(ctx context.Context) (block []float32, err error) {
	for block = make([]float32, 0, c.Rate+c.Rate/4); len(block) < c.Rate && err == nil; {
		block, err = c.add(block)
		err = cmp.Or(err, ctx.Err())
	}
	if err != nil {
		block = c.resampler.Finish(block)
	}
	if c.done += int64(len(block)); float64(c.done) > c.MaxDuration.Seconds()*float64(c.Rate) {
		return nil, fmt.Errorf("%w: the limit is %v", ErrTooLong, c.MaxDuration)
	}
	return block, err
}

func (c *converter) add(block []float32) ([]float32, error) {
	samples, rate, err := c.source.next()
	if err != nil || len(samples) == 0 {
		return block, err
	}
	if rate != c.rate {
		if c.changes++; c.changes > maxRateChanges {
			return block, fmt.Errorf("the rate changes more than %d times", maxRateChanges)
		} else if err := checkRate(rate); err != nil {
			return block, err
		}
		block = c.resampler.Finish(block)
		c.rate, c.resampler = rate, dsp.NewResampler(rate, c.Rate)
	}
	const loudest = 1 << 32 // so that no sum overflows
	if slices.ContainsFunc(samples, func(x float32) bool { return !(-loudest <= x && x <= loudest) }) {
		return block, fmt.Errorf("the %s file has a sample that is no finite number, or far past full scale", c.source.format)
	}
	return c.resampler.Append(block, samples), nil
}
