package amd_test

import (
	"bytes"
	"hash/crc32"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open fails if the matrix cores had to give way.
func open(t *testing.T, card *standin.Card, model standin.AMD, cores string) backend.Device {
	t.Helper()
	d := card.OpenAMD(t, model)
	if features := d.Info().Features; cores != "" && !slices.Contains(features, cores) {
		t.Fatalf("the features %v lack %s", features, cores)
	}
	return d
}

// Each wavefront size gets attention and a sixth of the other quick cases, and the other
// instructions only the checks that come with opening. Two cases stand for the rare
// types, which take long to compile. With -full each card gets every case.
func TestWavefronts(t *testing.T) {
	portable := standin.MI250X
	portable.Portable = true
	for _, c := range []struct {
		name, cores string
		model       standin.AMD
		main        bool
	}{
		{"MI250X", "mfma", standin.MI250X, true}, {"RDNA3", "wmma11", standin.RDNA3, true},
		{"RDNA4", "wmma12", standin.RDNA4, false}, {"RDNA2", "", standin.RDNA2, false}, {"portable64", "", portable, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.model.Portable && !*full {
				t.Skip("needs -full")
			}
			c.model.Edit = func(module string, source kernels.Unit) {
				if !*full && module != kernels.SourceOf(module) {
					source.KeepTypes([]tensor.Type{tensor.IQ4_XS, tensor.IQ2_S})
				}
			}
			d := open(t, standin.NewCard(t, standin.Options{}), c.model, c.cores)
			if c.main || *full {
				sampled := func(name string) bool {
					if !*full && standin.Rare(name) {
						return c.model.Wavefront == 64 && (name == "Linear/IQ4_XS/37x768" || name == "Linear/IQ2_S/tied")
					}
					return *full || strings.HasPrefix(name, "PagedAttention/short") || name == "PagedAttention/Q8_0/short/8x2x128" ||
						crc32.ChecksumIEEE([]byte(name))%6 == 0
				}
				check(t, backendtest.TestDevice(t.Context(), d, &backendtest.Options{Quick: !*full, Match: sampled}))
			}
			if c.main {
				tellStory(t, d)
			}
		})
	}
}

func tellStory(t *testing.T, d backend.Device) {
	const want = ", there was a little girl named Lily. She loved to play"
	for _, file := range []string{"stories260K.gguf", "stories260K-Q4_K_M.gguf"} {
		m, err := llm.Open(t.Context(), testenv.Data(t, "models/"+file), &llm.Options{Devices: []backend.Device{d}})
		check(t, err)
		defer m.Close()
		reply, err := llm.Collect(m.Generate(t.Context(), "Once upon a time", &llm.GenerateOptions{MaxTokens: 16}))
		check(t, err)
		if !strings.HasPrefix(reply.Content, want) {
			t.Errorf("%s continues %q", file, reply.Content)
		}
	}
}

// edited returns a card on which one module's source has a mistake in it.
func edited(t *testing.T, model standin.AMD, module, file, right, wrong string) standin.AMD {
	model.Edit = func(compiling string, source kernels.Unit) {
		if compiling != module {
			return
		}
		if !bytes.Contains(source[file], []byte(right)) {
			t.Errorf("%s no longer has %q", file, right)
		}
		source[file] = bytes.Replace(source[file], []byte(right), []byte(wrong), 1)
	}
	return model
}

func TestFaultyMatrixCoresGiveWay(t *testing.T) {
	var log bytes.Buffer
	card := standin.NewCard(t, standin.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	d := card.OpenAMD(t, edited(t, standin.RDNA3, "amd/prefill", "amd/core.cuh", "group() + GROUPS * i", "OWN * group() + i"))
	if slices.Contains(d.Info().Features, "wmma11") || !strings.Contains(log.String(), "WARN") || !strings.Contains(log.String(), "prefill_64") {
		t.Errorf("features %v, log %q", d.Info().Features, &log)
	}
}

func TestPlantedFaultsKeepTheDeviceShut(t *testing.T) {
	for name, c := range map[string]struct {
		model standin.AMD
		want  string
	}{
		"kernel":  {edited(t, standin.RDNA2, "ops/norm", "ops/norm.cu", "rsqrtf(", "sqrtf("), "the kernel normalize fails"},
		"binding": {edited(t, standin.RDNA2, "ops/norm", "ops/norm.cu", "const float* x;\n  const float* scale;", "const float* scale;\n  const float* x;"), "the kernel normalize fails"},
		"wave size": {
			edited(t, standin.AMD{Target: "gfx90a", Wavefront: 64, Portable: true}, "ops/norm", "amd/wave.cuh", "threadIdx.x % AMD_WAVE", "threadIdx.x % 32"),
			"the other half of its wavefront",
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, err := standin.NewCard(t, standin.Options{}).TryOpenAMD(c.model)
			if err == nil {
				d.Close()
			}
			if err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), "hip-standin:") {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestAKernelIsCheckedBeforeItsFirstUse(t *testing.T) {
	d := standin.NewCard(t, standin.Options{}).OpenAMD(t, edited(t, standin.RDNA2, "ops/recurrent", "ops/recurrent.cu", "p.activation == Func::SiLU", "false"))
	only := &backendtest.Options{Match: func(name string) bool { return name == "ShortConv/long" }}
	if err := backendtest.TestDevice(t.Context(), d, only); err == nil || !strings.Contains(err.Error(), "the kernel of ShortConv fails its check") {
		t.Errorf("got %v", err)
	}
}

func TestMemoryOfAnMI250X(t *testing.T) {
	const size = 8 << 20
	card := standin.NewCard(t, standin.Options{Managed: true})
	d := card.OpenAMD(t, standin.MI250X)
	if info := d.Info(); info.ID != "GPU-0123456789abcdef" || info.Coherence != backend.InDevice || !info.PageFaults || !slices.Contains(info.Features, "xnack+") {
		t.Errorf("got %+v", info)
	}
	before := card.Counts().DeviceBytes
	expectOnCard := func(situation string, want int64) {
		t.Helper()
		if got := card.Counts().DeviceBytes - before; got != want {
			t.Errorf("%s: %d more bytes are on the card, want %d", situation, got, want)
		}
	}
	coherent, err := d.Alloc(size, backend.Coherent)
	check(t, err)
	coherent.Bytes()[size-1] = 7
	expectOnCard("coherent", size)
	check(t, coherent.Close())

	managed, err := d.Alloc(size, backend.Managed)
	check(t, err)
	defer managed.Close()
	expectOnCard("managed", 0)
	check(t, managed.(backend.Migrator).Prefetch(backend.DeviceSide))
	expectOnCard("prefetched", size)
	check(t, managed.(backend.Migrator).Advise(backend.ReadMostly))
	if card.Counts().ReadMostly != 1 {
		t.Error("the advice did not arrive")
	}
}

// network runs four F32 layers, split with any peers.
func network(t *testing.T, main backend.Device, split graph.Split) []float32 {
	t.Helper()
	const rows, width = 20, 96
	wave := func(n int, pace float64) []float32 {
		data := make([]float32, n)
		for i := range data {
			data[i] = float32(math.Sin(float64(i*i%1009)*pace) / 8)
		}
		return data
	}
	g := graph.New()
	x := g.Input(tensor.F32, rows, width)
	y := x
	for layer := range 4 {
		y = y.Linear(graph.Const(g, wave(width*width, float64(2+layer)), width, width)).Tanh()
	}
	p, err := g.Compile(t.Context(), main, &graph.Options{Split: split}, y)
	check(t, err)
	defer p.Close()
	r, err := p.NewRunner()
	check(t, err)
	defer r.Close()
	check(t, graph.Set(r, x, wave(rows*width, 1)))
	check(t, r.Run(t.Context()))
	out, err := graph.Get[float32](r, y, nil)
	check(t, err)
	return out
}

func TestSplitsAndLibrariesMatchOneDevice(t *testing.T) {
	host, err := cpu.Open(nil)
	check(t, err)
	defer host.Close()
	want := network(t, host, graph.Split{})
	expect := func(situation string, main backend.Device, split graph.Split) {
		t.Helper()
		if got := network(t, main, split); !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }) {
			t.Errorf("%s: got %v..., want %v...", situation, got[:4], want[:4])
		}
	}

	cards := []*standin.Card{standin.NewCard(t, standin.Options{}), standin.NewCard(t, standin.Options{ForceBLAS: true})}
	cards[0].Link(cards[1], standin.Sound)
	cards[1].Link(cards[0], standin.Sound)
	first, second := cards[0].OpenAMD(t, standin.RDNA2), cards[1].OpenAMD(t, standin.RDNA2)
	if id := first.Info().ID; id != "" {
		t.Errorf("a card without a UUID has the ID %q", id)
	}
	others := []backend.Device{standin.Open(t), host}
	expect("tensors over HIP, CUDA and the CPU", first, graph.Split{Peers: others})
	expect("a pipeline of them", first, graph.Split{Peers: others, Stages: 3})
	expect("hipBLAS", second, graph.Split{})
	if cards[1].Counts().Products == 0 {
		t.Error("hipBLAS was not used")
	}
	if !first.(backend.Teamer).CanTeam([]backend.Device{first, second}) {
		t.Error("two AMD cards form no team")
	}
	expect("a team", first, graph.Split{Peers: []backend.Device{second}})
}
