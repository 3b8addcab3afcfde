package hub

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/checkpoint/checkpointtest"
	"github.com/heddle/heddle/tensor"
)

func TestIsName(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.Mkdir("models", 0o777); err != nil {
		t.Fatal(err)
	}
	for s, want := range map[string]bool{
		"Qwen/Qwen2.5-0.5B": true, "a/b:Q4_K_M": true, "a/b.gguf:q8_0": true, "hf.co/models/x": true,
		"models/typo": false, "modls/x.gguf": false, "x/y.GGUF": false, "x/model.safetensors": false, "x.gguf": false,
		"./x": false, "../x": false, "/a/b": false, "a/b/c": false, "a/..": false, "~/x": false, `C:\a/b`: false, "a/b:": false, "": false,
	} {
		if IsName(s) != want {
			t.Errorf("IsName(%q) is not %v", s, want)
		}
	}
}

func TestChoosesAGGUFFile(t *testing.T) {
	files := make(map[string][]byte)
	for _, name := range []string{
		"m-BF16.gguf", "m-F16.gguf", "mmproj-F16.gguf", "m-Q4_K_M.gguf", "m-Q4_K_M-00001-of-00001.gguf", "m.Q4_0.gguf", "m.Q4_0_4_4.gguf",
		"big #1/m-Q8_0-00001-of-00002.gguf", "big #1/m-Q8_0-00002-of-00002.gguf", "m-Q2_K-00001-of-00002.gguf", "a-Q6_K.gguf", "b-Q6_K.gguf",
	} {
		files[name] = []byte(name)
	}
	m := newMock(t, files)
	m.opts.TextOnly = true
	for suffix, want := range map[string]string{
		"": "m-Q4_K_M.gguf", ":f16": "m-F16.gguf", ":Q4_0": "m.Q4_0.gguf", ":b-Q6_K.gguf": "b-Q6_K.gguf", ":q8_0": "big #1/m-Q8_0-00001-of-00002.gguf",
	} {
		path, err := m.fetch(t, suffix)
		if data, _ := os.ReadFile(path); err != nil || string(data) != want {
			t.Errorf("%q: got %q, %v; want %q", suffix, data, err, want)
		}
	}
	if len(m.downloads) != 6 {
		t.Errorf("downloaded %q, want five models, one of them in two shards", m.downloads)
	}
	for suffix, want := range map[string]string{":q4_k": "m-Q4_K_M", ":q6_k": "several GGUF files match", ":q2_k": "1 of the 2 shards"} {
		_, err := m.fetch(t, suffix)
		wantError(t, err, want)
	}
	if path, err := FetchSource(t.Context(), repository, &m.opts); err != nil || filepath.Base(path) != "m-F16.gguf" {
		t.Errorf("the source is %q, %v", path, err)
	}
}

func TestNamesThatPublishersUse(t *testing.T) {
	for _, c := range []struct {
		files string
		want  map[string]string
	}{
		{`M-Q4_K_M M-UD-Q4_K_M M-UD-Q4_K_XL M-IQ4_XS M-UD-IQ2_XXS M-MXFP4_MOE mmproj-BF16 imatrix_unsloth MTP/M-Q8_0-MTP mtp-M-Q8_0
			BF16/M-BF16-00001-of-00002 BF16/M-BF16-00002-of-00002 UD-Q8_K_XL/M-UD-Q8_K_XL-00001-of-00001 M-Q8_0`,
			map[string]string{
				"": "M-Q4_K_M", "UD-Q4_K_M": "M-UD-Q4_K_M", "UD-Q4_K_XL": "M-UD-Q4_K_XL", "q4_k_xl": "M-UD-Q4_K_XL", "iq4_xs": "M-IQ4_XS",
				"mxfp4": "M-MXFP4_MOE", "MXFP4_MOE": "M-MXFP4_MOE", "bf16": "BF16/M-BF16-00001-of-00002", "q8_0": "M-Q8_0",
				"Q8_K_XL": "UD-Q8_K_XL/M-UD-Q8_K_XL-00001-of-00001",
			}},
		{"M-qat-UD-Q4_K_XL M-qat-UD-Q2_K_XL mmproj-F16", map[string]string{"": "M-qat-UD-Q4_K_XL"}},
		{"gpt-oss-20b-mxfp4 eagle3-gpt-oss-20b-Q8_0 dflash-gpt-oss-20b-BF16", map[string]string{"": "gpt-oss-20b-mxfp4"}},
		{"M.i1-IQ4_XS M.i1-Q6_K M.imatrix M.mmproj-Q8_0", map[string]string{"": "M.i1-IQ4_XS", "i1-Q6_K": "M.i1-Q6_K"}},
		{"M-Q4_K_M-imatrix M-imatrix", map[string]string{"": "M-Q4_K_M-imatrix"}},
		{"M-MTP-Q4_K_M M-Q4_K_M", map[string]string{"": "M-Q4_K_M", "MTP-Q4_K_M": "M-MTP-Q4_K_M"}},
		{"m-fp16 m-q2_k", map[string]string{"": "m-fp16", "f16": "m-fp16", "fp16": "m-fp16"}},
		{"M-BF16-Q8_0 M-BF16", map[string]string{"bf16": "M-BF16", "": "M-BF16-Q8_0"}},
		{"Q4_K_M/model Q8_0/model", map[string]string{"": "Q4_K_M/model", "q8_0": "Q8_0/model"}},
		{"m old/m", map[string]string{"m": "m", "old/m": "old/m"}},
	} {
		s := new(snapshot)
		for name := range strings.FieldsSeq(c.files) {
			s.Files = append(s.Files, file{Path: name + ".gguf"})
		}
		for quant, want := range c.want {
			if p, err := planRunnable(s, quant); err != nil {
				t.Errorf("%q: got %v, want %s", quant, err, want)
			} else if got := p.files[0].Path; got != want+".gguf" {
				t.Errorf("%q: got %s, want %s", quant, got, want)
			}
		}
	}
}

func TestCacheNeedsNoNetwork(t *testing.T) {
	m := newPayloadMock(t)
	t.Setenv("HF_HUB_OFFLINE", "yes")
	_, err := m.fetch(t, "")
	wantError(t, err, "HF_HUB_OFFLINE")
	if m.requests != 0 {
		t.Errorf("%d requests while offline", m.requests)
	}
	t.Setenv("HF_HUB_OFFLINE", "0")
	path := m.wantPayload(t)
	m.Close()
	if again, err := Fetch(t.Context(), "hf.co/"+strings.ToUpper(repository), &m.opts); again != path {
		t.Errorf("got %q, %v; want %q", again, err, path)
	}
}

func TestUnknownRepositoryLeavesNothing(t *testing.T) {
	m := newPayloadMock(t)
	_, err := Fetch(t.Context(), "owner/typo", &m.opts)
	wantError(t, err, "owner/typo: no such repository")
	if entries, _ := os.ReadDir(m.opts.Cache); len(entries) > 0 {
		t.Errorf("the cache holds %v", entries)
	}
}

func checkpointFiles() map[string][]byte {
	files := map[string][]byte{"pytorch_model.bin": payload, "onnx/config.json": []byte("{}")}
	for name, file := range checkpointtest.Llama() {
		files[name] = file.Data
	}
	return files
}

func wantEmbedding(t *testing.T, path string, err error, want tensor.Type) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	f, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if got := f.Tensors[0].Type(); got != want {
		t.Errorf("the embedding is %v, want %v", got, want)
	}
}

func TestConvertsSafetensors(t *testing.T) {
	m := newMock(t, checkpointFiles())
	_, err := m.fetch(t, ":iq2_xs")
	wantError(t, err, "q4_k_m")
	path, err := m.fetch(t, "")
	wantEmbedding(t, path, err, tensor.Q8_0)
	m.wantDownloads(t, "config.json", "tokenizer.json", "model.safetensors")

	// Other types, and repairs, come from the cached safetensors.
	m.opts.Offline = true
	leftover := path + ".ABCDEFGH.partial"
	if err := os.Rename(path, leftover); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte("GGUF"), 0o666); err != nil {
		t.Fatal(err)
	}
	path, err = m.fetch(t, "")
	wantEmbedding(t, path, err, tensor.Q8_0)
	if _, err := os.Stat(leftover); err == nil {
		t.Error("a killed conversion's file is still there")
	}
	path, err = m.fetch(t, ":F16")
	wantEmbedding(t, path, err, tensor.F16)

	folder, err := FetchSource(t.Context(), repository, &m.opts)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(filepath.Join(folder, "model.safetensors")); err != nil {
		t.Fatal(err)
	}
	path, err = m.fetch(t, ":f16")
	wantEmbedding(t, path, err, tensor.F16)
}

func TestShardedSafetensors(t *testing.T) {
	for shard, want := range map[string]string{"part.safetensors": "", "../../../part.safetensors": "outside its folder"} {
		files, shardOf := checkpointFiles(), make(map[string]string)
		files["part.safetensors"] = files["model.safetensors"]
		delete(files, "model.safetensors")
		for name := range checkpointtest.Shapes() {
			shardOf[name] = shard
		}
		files["model.safetensors.index.json"], _ = json.Marshal(map[string]any{"weight_map": shardOf})
		if path, err := newMock(t, files).fetch(t, ""); want == "" {
			wantEmbedding(t, path, err, tensor.Q8_0)
		} else {
			wantError(t, err, want)
		}
	}
}

func TestUnsupportedModelCostsNoWeights(t *testing.T) {
	files := checkpointFiles()
	files["config.json"] = []byte(`{"model_type": "t5"}`)
	m := newMock(t, files)
	_, err := m.fetch(t, "")
	wantError(t, err, `"t5" is not supported`)
	m.wantDownloads(t, "config.json", "tokenizer.json")
}

func TestNamesStayInTheCache(t *testing.T) {
	for _, name := range []string{"../../../../../x.gguf", "/x.gguf", `..\x.gguf`, "C:x.gguf"} {
		m := newMock(t, map[string][]byte{name: payload})
		_, err := m.fetch(t, "")
		wantError(t, err, "outside the cache")
		m.wantDownloads(t)
	}
}
