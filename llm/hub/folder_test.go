package hub

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/checkpoint/checkpointtest"
	"github.com/heddle/heddle/tensor"
)

func TestAFolderIsConvertedOnceForEachVersion(t *testing.T) {
	folder, conversions := filepath.Join(t.TempDir(), "a [b]"), 0
	must(0, os.CopyFS(folder, checkpointtest.Llama()))
	options := &Options{Cache: t.TempDir(), Progress: func(_ string, done, total int64) {
		if done == total {
			conversions++
		}
	}}
	embedding := func(name string) *tensor.Tensor {
		f := must(gguf.Open(must(Convert(t.Context(), name, options))))
		defer f.Close()
		return must(tensor.Read(f.Tensors[0]))
	}
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() { must(Convert(t.Context(), folder, options)) })
	}
	callers.Wait()
	before := embedding(folder)
	if quantized := embedding(folder + ":Q8_0"); conversions != 2 || before.Type() != tensor.F32 || quantized.Type() != tensor.Q8_0 {
		t.Errorf("%d conversions gave %v and %v", conversions, before.Type(), quantized.Type())
	}
	must(Open(t.Context(), folder, nil, options)).Close()

	// Training again gives weights of the same size, and a copy may keep their time.
	weights := filepath.Join(folder, "model.safetensors")
	info, data := must(os.Stat(weights)), must(os.ReadFile(weights))
	clear(data[strings.Index(string(data), "]}}")+3:])
	must(0, os.WriteFile(weights, data, 0o666))
	must(0, os.Chtimes(weights, info.ModTime(), info.ModTime()))
	if slices.Equal(embedding(folder).Bytes(), before.Bytes()) {
		t.Error("the conversion is stale")
	}
	if entries := must(List(options)); len(entries) != 1 || entries[0].Folder != folder || !slices.Equal(entries[0].Models, []string{savedType}) {
		t.Errorf("the cache lists %+v", entries)
	}

	if _, err := Convert(t.Context(), folder+":q9", options); err == nil || !strings.Contains(err.Error(), `unknown type "q9"`) {
		t.Errorf("got %v", err)
	}
	if must(Remove(t.Context(), folder, options)) == 0 || sizeOf(options.Cache) != 0 || len(must(os.ReadDir(folder))) != 3 {
		t.Error("removing must empty the cache, and leave the folder as it was")
	}
}
