package bench_test

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A model with random weights predicts only its own writing. Each file is scored on
// that, so whoever reads its weights in another way finds another perplexity.
func TestEveryTypeAgreesWithLlamaCpp(t *testing.T) {
	if !*oracle {
		t.Skip("takes a few minutes; ask for it with -oracle")
	}
	const context, chunks, tolerance = 512, 8, 0.015
	options := &llm.Options{Context: context, Parallel: 1, AllLogits: true}
	folder := t.TempDir()
	original, importance := filepath.Join(folder, "f32.gguf"), filepath.Join(folder, "imatrix.gguf")
	check(t, os.WriteFile(original, must(io.ReadAll(must(synthetic.FS().Open("llama-tiny:f32"))(t)))(t), 0o666))
	tool(t, "llama-imatrix", "-m", original, "-f", testenv.Data(t, novel), "-o", importance, "--process-output", "--chunks", "2", "-t", "1")

	for _, typ := range quant.Types() {
		if typ.BlockSize() == 1 || typ == tensor.Q2_0 { // which the oracle's version lacks
			continue
		}
		t.Run(typ.String(), func(t *testing.T) {
			path, textPath := filepath.Join(folder, "model.gguf"), filepath.Join(folder, "text")
			tool(t, "llama-quantize", "--imatrix", importance, "--tensor-type", "attn_|ffn_="+typ.String(),
				"--output-tensor-type", typ.String(), original, path, "q8_0", "1")
			file := must(gguf.Open(path))(t)
			closeLater(t, file)
			m := must(llm.Load(t.Context(), file, options))(t)
			closeLater(t, m)
			text := ownWriting(t, m, chunks+1)
			check(t, os.WriteFile(textPath, []byte(text), 0o666))
			want := oraclePerplexity(t, path, textPath, context, chunks)
			expectNear(t, must(bench.Perplexity(t.Context(), m, text, chunks, nil))(t), want, tolerance)

			misread := must(llm.Load(t.Context(), swapTwoBytes(t, file, typ), options))(t)
			closeLater(t, misread)
			off := must(bench.Perplexity(t.Context(), misread, text, chunks, nil))(t)/want - 1
			if t.Logf("misread: %+.1f%%", 100*off); math.Abs(off) <= tolerance {
				t.Error("the check would pass with two bytes of each block misread")
			}
		})
	}
}

// ownWriting samples whole contexts of capitals, each of which is a token.
func ownWriting(t *testing.T, m *llm.Model, chunks int) string {
	capitals := map[llm.Token]float32{}
	for c := 'A'; c <= 'Z'; c++ {
		capitals[c] = 100
	}
	var text strings.Builder
	for chunk := range chunks {
		options := &llm.GenerateOptions{MaxTokens: m.Info().Context - 1, Temperature: 1, Seed: uint64(1 + chunk), LogitBias: capitals}
		for piece, err := range m.GenerateTokens(t.Context(), m.Tokenize("", nil), options) {
			check(t, err)
			text.WriteString(piece.Text)
		}
		text.WriteString("A") // gives way to the token that begins a chunk
	}
	return text.String()
}

// swapTwoBytes returns a copy of the file in which the middle bytes of each block
// have changed places. It fails unless every matrix of a product has the given type.
func swapTwoBytes(t *testing.T, file *gguf.File, typ tensor.Type) *gguf.File {
	var tensors []gguf.Tensor
	for _, x := range file.Tensors {
		if len(x.Shape()) == 2 && x.Name != "token_embd.weight" {
			if x.Type() != typ {
				t.Fatalf("%s has the type %v", x.Name, x.Type())
			}
			data, size := bytes.Clone(must(tensor.Read(x))(t).Bytes()), typ.BlockBytes()
			for i := size / 2; i < len(data); i += size {
				data[i], data[i+1] = data[i+1], data[i]
			}
			x.Source = must(tensor.FromBytes(typ, data, x.Shape()...))(t)
		}
		tensors = append(tensors, x)
	}
	image := must(gguf.Image(file.Metadata, tensors))(t)
	return must(gguf.NewFile(image, image.Size()))(t)
}
