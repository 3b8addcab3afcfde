package llm_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// The kinds of edit. Each is four bytes: its kind, which key or tensor it changes, and two operands.
const (
	setOdd = iota
	setNumber
	removeKey
	removeTensor
	resize
	changeRank
	retype
	retypeAll
	addSibling
	patchHeader
	editKinds
)

var oddValues = []any{
	int32(-1), uint32(4096), uint32(1 << 14), uint32(1 << 30), uint32(math.MaxUint32), uint64(math.MaxInt64), true, false,
	float32(0), float32(0.5), float32(1), float32(-2), float32(1e-45), float32(3e38), 1e-300, float32(math.Inf(1)), float32(math.NaN()),
	"", "yarn", "longrope", "none", "llama", "bert", "gemma4", "qwen35", "gpt-oss",
	[]int32{}, []int32{1, 2}, []int32{2, 1, 2, 1}, []int32{-1, 300}, []bool{true}, []bool{false, true}, []bool{false, true, true, false}, []string{"a"},
}

var oddSizes = []int{0, 1, 2, 3, 31, 32, 33, 256, 1 << 20, 1 << 40}

// optionalKeys are those that a tiny model may lack. A leading dot stands for the architecture.
var optionalKeys = strings.Fields(`.pooling_type .expert_count .expert_used_count .nextn_predict_layers .final_logit_softcapping
	.attention.causal .attention.sliding_window .attention.sliding_window_pattern .attention.recurrent_layers .attention.temperature_scale
	.rope.freq_base_swa .rope.scaling.type .rope.scaling.factor .rope.scaling.attn_factor .rope.scaling.original_context_length
	.rope.scaling.yarn_beta_fast .rope.scaling.yarn_attn_factor .rope.scaling.yarn_log_multiplier
	tokenizer.ggml.suppress_tokens tokenizer.ggml.add_bos_token tokenizer.ggml.add_eos_token tokenizer.ggml.seperator_token_id`)

// A mutant is a file that is being edited.
type mutant struct {
	values  map[string]any
	keys    []string
	tensors []gguf.Tensor
	pattern []byte // fills new tensors
	patches map[int]byte
}

func newMutant(f *gguf.File, pattern []byte) *mutant {
	m := &mutant{values: maps.Collect(f.Metadata.All()), tensors: f.Tensors, pattern: pattern, patches: map[int]byte{}}
	m.keys = slices.Sorted(maps.Keys(m.values))
	for _, key := range optionalKeys {
		if key[0] == '.' {
			key = m.values["general.architecture"].(string) + key
		}
		m.keys = append(m.keys, key)
	}
	return m
}

func pick[E any](list []E, n byte) E { return list[int(n)%len(list)] }

func (m *mutant) edit(kind, target, a, b byte) {
	key, i := pick(m.keys, target), int(target)%len(m.tensors)
	name, typ, shape := m.tensors[i].Name, m.tensors[i].Type(), slices.Clone(m.tensors[i].Shape())
	switch kind % editKinds {
	case setOdd:
		m.values[key] = pick(oddValues, a)
	case setNumber:
		m.values[key] = uint32(a) << (b % 4)
	case removeKey:
		delete(m.values, key)
	case removeTensor:
		if len(m.tensors) > 1 {
			m.tensors = slices.Delete(m.tensors, i, i+1)
		}
	case resize:
		for axis := range shape {
			if a>>axis&1 != 0 {
				shape[axis] = pick(oddSizes, b>>(4*axis)&15)
			}
		}
		m.put(name, typ, shape)
	case changeRank:
		m.put(name, typ, pick([]tensor.Shape{append(shape, 1), append(tensor.Shape{1}, shape...), shape[len(shape)/2:], {}}, a))
	case retype:
		m.put(name, pick(append(quant.Types(), tensor.I32, tensor.Q8_K), a), shape)
	case retypeAll:
		for _, t := range m.tensors {
			if len(t.Shape()) > 1 || b%2 == 1 {
				m.put(t.Name, pick(quant.Types(), a), t.Shape())
			}
		}
	case addSibling:
		name = strings.TrimSuffix(name, ".weight") + pick([]string{".bias", ".scale", ".input_scale"}, a)
		m.put(name, tensor.F32, pick([]tensor.Shape{{1}, shape[:min(len(shape), 1)], shape}, b))
	case patchHeader:
		m.patches[int(target%32)<<8|int(a)] = b
	}
}

// put adds or replaces a tensor, unless it is large or its rows are not whole blocks.
func (m *mutant) put(name string, typ tensor.Type, shape tensor.Shape) {
	size, err := typ.Size(shape)
	if err != nil || size > 1<<20 {
		return
	}
	data := bytes.Repeat(m.pattern, int(size)/len(m.pattern)+1)[:size]
	source, err := tensor.FromBytes(typ, data, shape...)
	if err != nil {
		return
	}
	if i := slices.IndexFunc(m.tensors, func(t gguf.Tensor) bool { return t.Name == name }); i >= 0 {
		m.tensors[i].Source = source
	} else {
		m.tensors = append(m.tensors, gguf.Tensor{Name: name, Source: source})
	}
}

func (m *mutant) open() (*gguf.File, error) {
	var metadata gguf.Metadata
	for _, key := range slices.Sorted(maps.Keys(m.values)) {
		metadata.Set(key, m.values[key])
	}
	image, err := gguf.Image(&metadata, m.tensors)
	if err != nil {
		return nil, err
	}
	data := make([]byte, image.Size())
	if _, err := io.ReadFull(image, data); err != nil {
		return nil, err
	}
	for offset, value := range m.patches {
		data[offset%len(data)] = value
	}
	return gguf.NewFile(bytes.NewReader(data), int64(len(data)))
}

// firstResults loads a file and makes each kind of call, whether or not the one before failed.
func firstResults(t *testing.T, f *gguf.File, options *llm.Options) error {
	m, err := llm.Load(t.Context(), f, options)
	if err != nil {
		return err
	}
	defer m.Close()
	if m.Info().Transcribes {
		_, err := transcribe(t.Context(), m, hum(0.2), &llm.TranscribeOptions{Temperature: 1})
		return err
	}
	_, _, errEmbed := m.Embed(t.Context(), []string{"a b", "cde"}, nil)
	if m.Info().Reranks {
		_, _, err := m.Rerank(t.Context(), "a", []string{"b c"}, nil)
		return err // a reranker has no embeddings
	} else if !m.Info().Generates {
		return errEmbed
	}
	_, errGreedy := llm.Collect(m.Generate(t.Context(), "ab", &llm.GenerateOptions{MaxTokens: 2}))
	_, errSampled := llm.Collect(m.Generate(t.Context(), "a", &llm.GenerateOptions{MaxTokens: 1, Temperature: 1, TopK: 5, Seed: 1}))
	_, errChat := llm.Collect(m.Chat(t.Context(), []llm.Message{{Role: llm.RoleUser, Content: "a"}},
		&llm.GenerateOptions{MaxTokens: 1, Temperature: 1, TopP: 0.9, RepeatPenalty: 1.1, LogProbs: true, TopLogProbs: 2, Seed: 1}))
	return cmp.Or(errEmbed, errGreedy, errSampled, errChat)
}

// recovered matches the errors that stand for a panic.
var recovered = regexp.MustCompile(`runtime error|kernel failed|internal error`)

// steady is a device that does not ask the system for its free memory at every turn.
type steady struct {
	backend.Device
	info backend.Info
}

func (s *steady) Info() backend.Info { return s.info }

// FuzzFirstToken runs a model of any family on one device or two. The sizes change all
// its tensors and keys together, so that odd shapes reach the kernels. The edits then break it.
func FuzzFirstToken(f *testing.F) {
	const deviceMemory, heapMemory = 192 << 20, 128 << 20
	names, usual := modeltest.Names(), []byte{32, 32, 2, 1, 16, 3, 2}
	for family := range byte(len(names)) {
		f.Add(family, byte(0), usual, []byte{}, []byte{0})
		f.Add(family, 1+family%2, []byte{32, 64, 4, 2, 16, 3, 2}, []byte{}, []byte{0})
		f.Add(family, byte(0), []byte{7, 5, 3, 3, 10, 1, 1}, []byte{}, []byte{0})
		f.Add(family, family+1, usual, []byte{retypeAll, 0, family, 0}, []byte{0xff}) // NaN in every float type
		f.Add(family, byte(0), usual, []byte{family, 20, 1, 1}, []byte{0, 0, 0x80, 0x7f})
	}
	for typ := range byte(len(quant.Types())) {
		f.Add(typ, byte(0), []byte{0, 1, 1, 1, 16, 1, 1}, []byte{retypeAll, 0, typ, 0}, []byte{0x11, 0x2c, 0x7c})
	}
	var devices []backend.Device
	for range 2 {
		device := openCPU(f, &cpu.Options{Threads: 1, Memory: deviceMemory})[0]
		devices = append(devices, &steady{device, device.Info()})
	}

	f.Fuzz(func(t *testing.T, family, placement byte, sizes, edits, pattern []byte) {
		if len(sizes) < len(usual) || len(pattern) == 0 {
			return
		}
		upTo := func(most, i int) int { return (int(sizes[i])+most-1)%most + 1 }
		tiny, err := modeltest.OpenSized(pick(names, family), "f32", modeltest.Sizes{
			Width: upTo(256, 0), FeedForward: upTo(256, 1), Heads: upTo(6, 2), KVHeads: upTo(3, 3), HeadSize: upTo(40, 4),
			Experts: upTo(5, 5), Chosen: upTo(4, 6), Vocabulary: 320,
		})
		sound := bytes.Equal(sizes, usual) && len(edits) == 0 && placement%3 == 0
		if err != nil && !sound {
			return
		}
		m := newMutant(must(tiny, err)(t), pattern)
		for ; len(edits) >= 4; edits = edits[4:] {
			m.edit(edits[0], edits[1], edits[2], edits[3])
		}
		file, err := m.open()
		if err != nil {
			return
		}
		options := pick([]llm.Options{
			{Devices: devices[:1]},
			{Devices: devices},
			{Devices: devices, Split: llm.Split{Tensor: true}},
		}, placement)
		options.Parallel, options.Batch = 2, 16

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err = firstResults(t, file, &options)
		runtime.ReadMemStats(&after)
		if err != nil && (sound || recovered.MatchString(err.Error())) {
			t.Errorf("got %v", err)
		}
		if n := after.TotalAlloc - before.TotalAlloc; n > heapMemory {
			t.Errorf("allocated %d bytes", n)
		}
		for _, device := range options.Devices {
			if free := device.(*steady).Device.Info().FreeMemory; free != deviceMemory {
				t.Errorf("%d bytes of a device were not released", deviceMemory-free)
			}
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	for _, c := range []struct{ layers, vocabulary, devices int }{{40, 15000, 1}, {400, 15000, 1}, {40, 150000, 1}, {40, 15000, 2}, {400, 15000, 2}, {1024, 15000, 2}} {
		b.Run(fmt.Sprintf("layers=%d/vocabulary=%d/devices=%d", c.layers, c.vocabulary, c.devices), func(b *testing.B) {
			sizes := modeltest.Sizes{Width: 32, FeedForward: 64, HeadSize: 16, Layers: c.layers, Vocabulary: c.vocabulary}
			file := must(modeltest.OpenSized("qwen3moe", "f32", sizes))(b)
			options := llm.Options{Context: 64, Parallel: 1, Batch: 16, Split: llm.Split{Tensor: true}, Devices: openCPUs(b, c.devices)}
			for b.Loop() {
				must(llm.Load(b.Context(), file, &options))(b).Close()
			}
		})
	}
}
