package projector_test

import (
	"image"
	"io/fs"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/internal/picture"
	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

var tinyFiles = map[string]fs.FS{}

func tiny(name string) *gguf.File {
	if tinyFiles[name] == nil {
		tinyFiles[name] = must(modeltest.OpenSeeing(name, "bf16"))
	}
	return must(gguf.OpenFS(tinyFiles[name], projector.FileOf(modeltest.SeeingFile)))
}

func TestAnImageIsEncodedOnce(t *testing.T) {
	p, source, decoded := load(t, tiny("smolvlm")), modeltest.Picture(40, 30, 1), 0
	asFile := func(data string) image.Image {
		return &picture.File{Data: []byte(data), Size: source.Rect.Size(), Decode: func([]byte) (image.Image, error) { decoded++; return source, nil }}
	}
	rowsOf := func(scope byte, m image.Image) *float32 {
		return &spansOf(t, p, step.Digest{scope}, m)[0].Embeddings[0]
	}
	first := rowsOf(0, asFile("a"))
	if rowsOf(0, asFile("a")) != first || decoded != 1 {
		t.Errorf("a file that came twice was decoded %d times, or encoded twice", decoded)
	}
	if rowsOf(0, source) != first || rowsOf(0, asFile("the same pixels in another file")) != first {
		t.Error("the same pixels were encoded twice")
	}
	if rowsOf(1, source) == first || rowsOf(0, modeltest.Picture(40, 30, 2)) == first {
		t.Error("embeddings are shared between scopes, or between images")
	}
}

func TestEveryShapeKeepsToTheBudget(t *testing.T) {
	sides := []int{1, 2, 7, 33, 64, 100, 555, 1024, picture.MaxSide}
	for _, name := range modeltest.Seeing() {
		file := tiny(name)
		for _, budget := range []int{49, 90} {
			if strings.HasPrefix(name, "gemma4") {
				budget -= 48 // its tiny table of positions goes no farther
			}
			p := must(projector.Open(file, nil, budget))
			for _, width := range sides {
				for _, height := range sides {
					m, err := p.Lay(image.Rect(0, 0, width, height))
					if width*height > picture.MaxPixels && err != nil {
						continue
					}
					if text, runs, length := must(m, err).Text(); runs*length < 1 || runs*length > budget || strings.Count(text, p.Token()) != runs {
						t.Errorf("%s: %d×%d becomes %d runs of %d, with a budget of %d", name, width, height, runs, length, budget)
					}
				}
			}
		}
		p := load(t, file)
		embed(t, p, modeltest.Picture(1, 1, 0))
		embed(t, p, modeltest.Picture(3000, 1, 0))
	}
}

func TestNoFileCausesAPanicOrALargeAllocation(t *testing.T) {
	values := []any{uint32(0), uint32(1), uint32(3), uint32(127), uint32(8192), uint32(1 << 26), int32(-1), float32(math.NaN()), "text", []float32{0, 0, 0}}
	for _, name := range modeltest.Seeing() {
		file := tiny(name)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		open := func(metadata *gguf.Metadata, tensors []gguf.Tensor) error {
			image := must(gguf.Image(metadata, tensors))
			p, err := projector.Open(must(gguf.NewFile(image, image.Size())), nil, 0)
			if err == nil {
				must(p.Lay(modeltest.Picture(3, 2, 0)))
			}
			return err
		}
		for key, old := range file.Metadata.All() {
			for _, value := range values {
				file.Metadata.Set(key, value)
				open(file.Metadata, file.Tensors)
			}
			file.Metadata.Set(key, old)
		}
		for i, victim := range file.Tensors {
			if strings.HasPrefix(victim.Name, "v.blk.1.") {
				continue
			}
			changed := slices.Clone(file.Tensors)
			changed[i].Source = must(tensor.New(make([]float32, 6), 2, 3))
			missing := slices.Delete(slices.Clone(file.Tensors), i, i+1)
			if err := open(file.Metadata, changed); err == nil || !strings.Contains(err.Error(), victim.Name) || open(file.Metadata, missing) == nil {
				t.Errorf("%s: got %v with %q misshapen, or no error without it", name, err, victim.Name)
			}
		}
		extra := gguf.Tensor{Name: "v.class_embd", Source: file.Tensors[1].Source}
		if err := open(file.Metadata, append(file.Tensors, extra)); err == nil || !strings.Contains(err.Error(), extra.Name) {
			t.Errorf("%s: got %v with a tensor that it does not use", name, err)
		}
		if extra.Name = "a.blk.0.ln1.weight"; open(file.Metadata, append(file.Tensors, extra)) != nil {
			t.Errorf("%s: a file with an encoder of audio is refused", name)
		}
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 1<<29 {
			t.Errorf("%s: allocated %d bytes", name, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestTheNameBesideAModel(t *testing.T) {
	for name, want := range map[string]string{"m.gguf": "mmproj-m.gguf", "a/b/m-00002-of-00003.gguf": "a/b/mmproj-m.gguf"} {
		if got := projector.FileOf(name); got != want || !fs.ValidPath(got) {
			t.Errorf("got %q for %q", got, name)
		}
	}
}
