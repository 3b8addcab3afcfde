package remote

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/llmtest"
	"github.com/heddle/heddle/tensor"
)

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func wantClose(t *testing.T, got, want []float32, tolerance float64) {
	t.Helper()
	var noise, signal float64
	for i, w := range want {
		noise, signal = noise+float64((got[i]-w)*(got[i]-w)), signal+float64(w*w)
	}
	if len(got) != len(want) || !(noise <= tolerance*tolerance*signal) {
		t.Errorf("%d values are off by %g from %d", len(got), math.Sqrt(noise/signal), len(want))
	}
}

// The CPU has its own tests, so a few cases of each kind show that they make the trip.
func TestConformance(t *testing.T) {
	_, devices := ranks(t, nil, nil)
	seen := make(map[string]int)
	err := backendtest.TestDevice(t.Context(), devices[1], &backendtest.Options{Quick: true, Match: func(name string) bool {
		kind, _, _ := strings.Cut(name, "/")
		seen[kind]++
		return kind == "Device" || seen[kind] <= 3
	}})
	if err != nil {
		t.Fatal(err)
	}
}

type counting struct {
	io.ReaderAt
	bytes atomic.Int64
}

func (c *counting) ReadAt(p []byte, offset int64) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.ReaderAt.ReadAt(p, offset)
}

func TestSplitModels(t *testing.T) {
	image := bytes.NewReader(must(fs.ReadFile(llmtest.Synthetic(), "llama-small-h32:f32")))
	tokens := make([]int32, 150) // enough that the prompt's sums are shared out
	for i := range tokens {
		tokens[i] = int32(i * 7 % 500)
	}
	logits := func(file *gguf.File, devices []backend.Device, split llm.Split) (all []float32) {
		m := must(llm.Load(t.Context(), file, &llm.Options{Devices: devices, Split: split, AllLogits: true}))
		defer m.Close()
		for _, prompt := range [][]int32{tokens, tokens[5:8]} {
			all = append(all, slices.Concat(must(m.Logits(t.Context(), prompt, 0))...)...)
		}
		return all
	}
	want := logits(must(gguf.NewFile(image, image.Size())), []backend.Device{openCPU(t)}, llm.Split{})

	for name, c := range map[string]struct {
		ranks   int
		split   llm.Split
		largest float64 // share of the file that a rank reads
	}{
		"layer":           {2, llm.Split{}, 0.6},
		"tensor":          {2, llm.Split{Tensor: true}, 0.6},
		"uneven tensor":   {3, llm.Split{Tensor: true, Shares: []float64{2, 1, 1}}, 0.6},
		"stages of teams": {4, llm.Split{Tensor: true, Stages: 2}, 0.35},
	} {
		t.Run(name, func(t *testing.T) {
			readers := each(make([]int, c.ranks), func(int) *counting { return &counting{ReaderAt: image} })
			files := each(readers, func(r *counting) *gguf.File { return must(gguf.NewFile(r, image.Size())) })
			_, devices := ranks(t, files...)
			wantClose(t, logits(files[0], devices, c.split), want, 1e-3)
			for rank, r := range readers {
				if share := float64(r.bytes.Load()) / float64(image.Size()); share > c.largest || share < 0.1 {
					t.Errorf("rank %d read %.2f of the file", rank, share)
				}
			}
		})
	}
}

func random(shape ...int) *tensor.Tensor {
	r, data := rand.New(rand.NewPCG(1, uint64(shape[0]))), make([]float32, tensor.Shape(shape).Elements())
	for i := range data {
		data[i] = (r.Float32() - 0.5) / 4
	}
	return must(tensor.New(data, shape...))
}

// layers compiles a lookup and some residual layers, each of which needs a sum when split.
func layers(t *testing.T, count int, devices ...backend.Device) func(ids ...int32) ([]float32, error) {
	g := graph.New()
	in := g.Input(tensor.I32, g.Dim(8))
	x := g.Weight(random(10, 64)).Gather(0, in)
	for range count {
		x = x.Add(x.Linear(g.Weight(random(192, 64))).ReLU().Linear(g.Weight(random(64, 192))))
	}
	p := must(g.Compile(t.Context(), devices[0], &graph.Options{Split: graph.Split{Peers: devices[1:]}}, x))
	defer p.Close()
	r := must(p.NewRunner())
	t.Cleanup(func() { r.Close() })
	return func(ids ...int32) ([]float32, error) {
		if err := errors.Join(graph.Set(r, in, ids), r.Run(t.Context())); err != nil {
			return nil, err
		}
		return graph.Get[float32](r, x, nil)
	}
}

func TestTeamSurvivesAFailedRun(t *testing.T) {
	_, devices := ranks(t, nil, nil, nil)
	slices.Reverse(devices) // so that the main device is not rank 0's
	split, whole := layers(t, 3, devices...), layers(t, 3, openCPU(t))
	for _, ids := range [][]int32{{1, 2}, {3, 99}, {}, {9, 0, 4}} {
		got, err := split(ids...)
		if want, wantErr := whole(ids...); errors.Is(err, backend.ErrIndex) != (wantErr != nil) {
			t.Errorf("%v: got error %v, want %v", ids, err, wantErr)
		} else {
			wantClose(t, got, want, 1e-5)
		}
	}
}

func TestSumsNeedNoCommands(t *testing.T) {
	j, devices := ranks(t, nil, nil)
	const count = 40
	run := layers(t, count, devices...)
	before := j.commands.Load()
	must(run(1))
	if n := j.commands.Load() - before; n >= count/4 {
		t.Errorf("a run with %d sums took %d commands", count, n)
	}
}

func TestTeamStartsWholeOrNotAtAll(t *testing.T) {
	_, devices := ranks(t, nil, nil)
	var members []backend.Member
	for _, d := range devices {
		x, sum := &backend.Value{Shape: tensor.Shape{1}}, &backend.Value{Shape: tensor.Shape{1}}
		members = append(members, backend.Member{
			Device: d,
			Program: &backend.Program{
				Inputs: []*backend.Value{x}, Outputs: []*backend.Value{sum},
				Nodes: []*backend.Node{{Op: backend.AllReduce{}, In: []*backend.Value{x}, Out: []*backend.Value{sum}}},
			},
			Buffers: map[*backend.Value]backend.Buffer{x: must(d.Alloc(4, backend.Local)), sum: must(d.Alloc(4, backend.Local))},
		})
	}
	team := must(devices[0].(backend.Teamer).CompileTeam(members))
	start := func(second context.Context) (errs [2]error) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			errs[1] = errors.Join(team[1].Start(second, nil), team[1].Wait())
		}()
		errs[0] = team[0].Start(t.Context(), nil)
		<-done
		return errs
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if errs := start(cancelled); errs[0] != errNotStarted || !errors.Is(errs[1], context.Canceled) {
		t.Errorf("with one member cancelled, got %v", errs)
	}
	team[0].(*gated).timeout = time.Millisecond
	if err := team[0].Start(t.Context(), nil); err != errNotStarted {
		t.Errorf("with one member never started, got %v", err)
	}
	team[0].(*gated).timeout = time.Minute
	if errs := start(t.Context()); errs != [2]error{} {
		t.Errorf("afterwards, got %v", errs)
	}
}

func TestDerivedWeightsTravelByName(t *testing.T) {
	file := must(gguf.OpenFS(llmtest.Synthetic(), "llama-tiny:q8_0"))
	src := derive.Sliced{Source: derive.Transpose(derive.Reshape(file.Tensors[2], tensor.Shape{128, 512})), Axis: 1, Start: 3, End: 9}
	message := must(encode(must(newCatalog(file).pack(src))))
	var w wireSource
	if err := decode(message, &w); err != nil || len(message) > 1000 {
		t.Fatalf("%d bytes give %+v, %v", len(message), w, err)
	}
	if got, want := must(tensor.Read(must(w.unpack(file)))), must(tensor.Read(src)); !reflect.DeepEqual(got, want) {
		t.Errorf("%+v gives another tensor than was sent", w)
	}
}

func TestRanksMustAgree(t *testing.T) {
	open := func(name string) *gguf.File { return must(gguf.OpenFS(llmtest.Synthetic(), name)) }
	file := open("llama-tiny:q8_0")
	tuned := &gguf.File{Tensors: slices.Clone(file.Tensors)}
	tuned.Tensors[1].Source = random(256)
	for _, c := range []struct {
		device backend.Device
		file   *gguf.File
		want   string
	}{
		{openCPU(t), open("llama-tiny:f16"), "rank 1 has another model"},
		{openCPU(t), tuned, "rank 1 has another model"},
		{openCPU(t), nil, "rank 1 has another model"},
		{nil, nil, "rank 1: it stopped before it could take part"},
	} {
		j := launch(t, time.Minute, []backend.Device{nil, c.device}, []*gguf.File{nil, c.file})
		_, err := j.client.Devices(t.Context(), openCPU(t), file)
		wantError(t, err, c.want)
		if err := errors.Join(j.client.Close(), <-j.served[1]); err != nil {
			t.Error(err)
		}
	}
}

func TestSilenceEndsTheJob(t *testing.T) {
	for dead := range 2 {
		j := launch(t, time.Second, []backend.Device{nil, openCPU(t)}, make([]*gguf.File, 2))
		run := layers(t, 2, must(j.client.Devices(t.Context(), openCPU(t), nil))...)
		must(run(1))
		j.links[dead].Fail(errors.New("killed"))
		if dead == 0 {
			wantError(t, <-j.served[1], "rank 0 has been silent")
			continue
		}
		_, err := run(1)
		wantError(t, err, "rank 1 has been silent")
		wantError(t, j.client.Close(), "rank 1 has been silent")
	}
}

func TestCloseReleasesEverything(t *testing.T) {
	local := new(refdevice.Device)
	j := launch(t, time.Minute, []backend.Device{nil, local}, make([]*gguf.File, 2))
	run := layers(t, 2, must(j.client.Devices(t.Context(), openCPU(t), nil))...)
	if local.Buffers.Load() == 0 {
		t.Fatal("rank 1 holds nothing")
	}
	if err := errors.Join(j.client.Close(), <-j.served[1]); err != nil || local.Buffers.Load() != 0 {
		t.Errorf("%d buffers are open, with error %v", local.Buffers.Load(), err)
	}
	if _, err := run(1); !errors.Is(err, backend.ErrClosed) {
		t.Errorf("a run after Close gave %v", err)
	}
}
