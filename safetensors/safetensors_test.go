package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/tensor"
)

func build(header, data string) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), []byte(data))
}

func parse(data []byte) (*File, error) { return NewFile(bytes.NewReader(data), int64(len(data))) }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

const twoBytes = `{"dtype":"I8","shape":[2],"data_offsets":[0,2]}`

var damagedFiles = map[string][]byte{
	"it is empty":         nil,
	"Git LFS pointer":     []byte("version https://git-lfs.github.com/spec/v1\n"),
	"HTML page":           []byte("<!DOCTYPE html>"),
	"zip archive":         []byte("PK\x03\x04\x00\x00\x08\x08\x00\x00"),
	"past the limit":      []byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"),
	"not valid JSON":      build(`{"a":`, ""),
	"appears twice":       build(`{"a":`+twoBytes+`,"a":`+twoBytes+`}`, "12"),
	"starts at 0":         build(`{"a":`+twoBytes+`,"b":`+twoBytes+`}`, "12"),
	"1 bytes follow":      build(`{"a":`+twoBytes+`}`, "123"),
	"needs a dtype":       build(`{"a":null}`, ""),
	"takes 8 bytes":       build(`{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,2]}}`, "12"),
	"are not a range":     build(`{"a":{"dtype":"U8","shape":[2],"data_offsets":[-2,0]}}`, ""),
	"negative size":       build(`{"a":{"dtype":"I8","shape":[-1,-2],"data_offsets":[0,2]}}`, "12"),
	"is too large":        build(`{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, ""),
	"need 1099511627776":  build(`{"a":{"dtype":"I8","shape":[1099511627776],"data_offsets":[0,1099511627776]}}`, ""),
	`entry "__metadata__`: build(`{"__metadata__":{"a":1}}`, ""),
}

func TestDamagedFiles(t *testing.T) {
	for want, data := range damagedFiles {
		_, err := parse(data)
		wantError(t, err, want)
	}
}

func TestEveryTruncationIsNamed(t *testing.T) {
	data, err := os.ReadFile("testdata/small.safetensors")
	if err != nil {
		t.Fatal(err)
	}
	for n := 1; n < len(data); n++ {
		if _, err := parse(data[:n]); !errors.Is(err, modelfile.ErrCutShort) {
			t.Fatalf("%d of %d bytes: %v", n, len(data), err)
		}
	}
}

func TestShards(t *testing.T) {
	const index = "m/model.safetensors.index.json"
	files := fstest.MapFS{
		"m/1.safetensors": {Data: build(`{"__metadata__":{"k":"v"},"z":`+twoBytes+`}`, "zz")},
		"m/2.safetensors": {Data: build(`{"__metadata__":null,"a":`+twoBytes+`}  `, "aa")},
	}
	if _, err := OpenFS(files, "m"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without an index, got %v", err)
	}
	files[index] = &fstest.MapFile{Data: []byte("\ufeff" + `{"weight_map": {"z": "1.safetensors", "a": "2.safetensors"}}`)}
	f, err := OpenFS(files, "m")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for _, name := range []string{"a", "z"} {
		source, ok := f.Tensor(name)
		if !ok {
			t.Fatalf("%s is missing", name)
		}
		if got, err := tensor.Read(source); err != nil || string(got.Bytes()) != name+name {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	if f.Metadata["k"] != "v" {
		t.Errorf("the metadata is %v", f.Metadata)
	}

	for shard, want := range map[string]string{
		"3.safetensors": "a shard is missing", "1.safetensors": `"a" is not in its shard`,
		"../m/2.safetensors": "outside its folder", "/m/2.safetensors": "outside its folder", `..\\2.safetensors`: "outside its folder",
	} {
		files[index].Data = []byte(`{"weight_map": {"a": "` + shard + `"}}`)
		_, err := OpenFS(files, index)
		wantError(t, err, want)
	}
}

func TestLimits(t *testing.T) {
	// Each of the headers is within the limit.
	padded := build(`{"a":`+twoBytes+`}`+strings.Repeat(" ", 2000), "aa")
	files := fstest.MapFS{
		"1":      {Data: padded},
		"2":      {Data: append(binary.LittleEndian.AppendUint64(nil, maxHeaderBytes-1000), '{')},
		"i.json": {Data: []byte(`{"weight_map": {"a": "1", "b": "2"}}`)},
	}
	_, err := OpenFS(files, "i.json")
	wantError(t, err, "past the limit of 100000000 for all shards")

	files["i.json"].Data = []byte(`{"weight_map": {` + shardsOf(1025) + `}}`)
	_, err = OpenFS(files, "i.json")
	wantError(t, err, "1025 shards, not 1 to 1024")

	zeros := `{"a":{"shape":[` + strings.Repeat("0,", 1<<23) + `0]}}`
	files["i.json"].Data = []byte(zeros)
	_, err = OpenFS(files, "i.json")
	wantError(t, err, "past the limit of 8388608 values")
	_, err = parse(build(zeros, ""))
	wantError(t, err, "past the limit of 8388608 values")
}

func shardsOf(count int) string {
	entries := make([]string, count)
	for i := range entries {
		entries[i] = fmt.Sprintf(`"%d": "%[1]d"`, i)
	}
	return strings.Join(entries, ",")
}

// FuzzOpen takes a header apart from its length, which few mutations would keep right.
func FuzzOpen(f *testing.F) {
	const index = `{"weight_map": {"a": "1", "u": "1", "b": "1", "z": "sub/2"}}`
	const header = `{"__metadata__":{"k":"v"},"a":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]},
		"u":{"dtype":"U8","shape":[],"data_offsets":[4,5]},"b":{"dtype":"BOOL","shape":[3],"data_offsets":[5,8]}}`
	f.Add(index, header, "12345678", build(`{"z":`+twoBytes+`}`, "12"))
	for _, data := range damagedFiles {
		f.Add(index, header, "12345678", data)
	}
	f.Fuzz(func(t *testing.T, index, header, data string, whole []byte) {
		files := fstest.MapFS{
			"m/i.json": {Data: []byte(index)}, "m/1": {Data: build(header, data)}, "m/sub/2": {Data: whole},
			"1": {Data: build(`{"__metadata__":{"outside":"yes"},"a":`+twoBytes+`}`, "12")},
		}
		for _, name := range []string{"m/i.json", "m/1", "m/sub/2"} {
			file, err := OpenFS(files, name)
			if err != nil {
				continue
			}
			if file.Metadata["outside"] == "yes" {
				t.Fatal("a shard outside the folder was read")
			}
			for _, x := range file.Tensors {
				found, ok := file.Tensor(x.Name)
				if _, err := tensor.Read(x); err != nil || !ok || found != x {
					t.Fatalf("the accepted tensor %q cannot be found or read: %v", x.Name, err)
				}
			}
		}
	})
}

// The usual size is that of a large mixture of experts.
func BenchmarkOpen(b *testing.B) {
	for _, c := range []struct{ shards, each int }{{50, 500}, {500, 500}, {50, 5000}} {
		b.Run(fmt.Sprintf("shards=%d/tensors=%d", c.shards, c.shards*c.each), func(b *testing.B) {
			files, index := fstest.MapFS{}, []string{}
			for shard := range c.shards {
				var entries []string
				for i := range c.each {
					name := fmt.Sprintf(`"model.layers.%d.mlp.experts.%d.up_proj.weight"`, shard, i)
					entries = append(entries, fmt.Sprintf(`%s:{"dtype":"I8","shape":[1],"data_offsets":[%d,%d]}`, name, i, i+1))
					index = append(index, fmt.Sprintf(`%s:"%d"`, name, shard))
				}
				files[fmt.Sprint(shard)] = &fstest.MapFile{Data: build("{"+strings.Join(entries, ",")+"}", strings.Repeat("x", c.each))}
			}
			files["i.json"] = &fstest.MapFile{Data: []byte(`{"weight_map":{` + strings.Join(index, ",") + "}}")}
			for b.Loop() {
				if _, err := OpenFS(files, "i.json"); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
