package gguf

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func parse(data []byte) (*File, error) { return NewFile(bytes.NewReader(data), int64(len(data))) }

// raw builds a file field by field, so that it can be wrong.
func raw(tensors, keys uint64, fields ...any) []byte {
	e := new(encoder)
	e.WriteString(magic)
	e.put(uint32(3), tensors, keys)
	e.put(fields...)
	return e.Bytes()
}

func sample() (*Metadata, []Tensor) {
	m := new(Metadata)
	for _, v := range []any{
		uint8(1), int8(-2), uint16(3), int16(-4), uint32(5), int32(-6), uint64(math.MaxUint64), int64(-8),
		float32(0.5), 0.25, true, "größe\x00", []uint8{1}, []int32{-1, 2}, []float32{1.5}, []bool{false, true},
		[]string{"", "b"}, []uint64{},
	} {
		m.Set(string(rune('a'+len(m.keys))), v)
	}
	return m, []Tensor{
		{"matrix", must(tensor.New([]float32{1, 2, 3, 4, 5, 6}, 2, 3))},
		{"empty", must(tensor.New([]float32{}, 0, 3))},
		{"scalar", must(tensor.New([]int32{7}))},
		{"blocks", must(tensor.FromBytes(tensor.IQ4_NL, bytes.Repeat([]byte{9}, 16*18), 16, 32))},
	}
}

func encoded(m *Metadata, tensors []Tensor) []byte {
	var b bytes.Buffer
	if err := Write(&b, m, tensors); err != nil {
		panic(err)
	}
	return b.Bytes()
}

func sameTensors(t *testing.T, got, want []Tensor) {
	t.Helper()
	describe := func(tensors []Tensor) (all [][]any) {
		for _, x := range tensors {
			all = append(all, []any{x.Name, x.Type(), append([]int{}, x.Shape()...), string(must(tensor.Read(x)).Bytes())})
		}
		return all
	}
	if diff := cmp.Diff(describe(want), describe(got)); diff != "" {
		t.Error(diff)
	}
}

func TestRoundTrip(t *testing.T) {
	for _, alignment := range []uint32{8, 32, 256} {
		m, tensors := sample()
		m.Set(keyAlignment, alignment)
		data := encoded(m, tensors)
		f := must(parse(data))
		if diff := cmp.Diff(m, f.Metadata, cmp.AllowUnexported(Metadata{})); diff != "" {
			t.Error(diff)
		}
		sameTensors(t, f.Tensors, tensors)
		if got, ok := f.Tensor("scalar"); !ok || tensor.Source(got) != tensor.Source(f.Tensors[2]) {
			t.Error("a tensor is not equal to itself")
		}
		if err := iotest.TestReader(must(Image(m, tensors)), data); err != nil {
			t.Error(err)
		}
	}
}

func TestRewritesRealFileExactly(t *testing.T) {
	data := must(os.ReadFile(testenv.Data(t, "models/stories260K-Q4_K_M.gguf")))
	f := must(parse(data))
	if !bytes.Equal(encoded(f.Metadata, f.Tensors), data) {
		t.Error("the bytes differ from those that llama-quantize wrote")
	}
	if embedding, _ := f.Tensor("token_embd.weight"); !cmp.Equal(embedding.Shape(), tensor.Shape{512, 64}) {
		t.Errorf("the embedding has shape %v", embedding.Shape())
	}
}

func TestGet(t *testing.T) {
	m, _ := sample()
	got := []any{
		must(Get[int](m, "a")), must(Get[int](m, "h")), must(Get[float32](m, "j")), must(Get[float64](m, "e")),
		must(Get[[]int](m, "n")), must(Get[[]int](m, "e")), must(Get[[]string](m, "q")), must(GetOr(m, "none", 3)),
	}
	want := []any{1, -8, float32(0.25), 5.0, []int{-1, 2}, []int{5}, []string{"", "b"}, 3}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for key, want := range map[string]string{"g": "too large", "i": `"i": got float32, want int`, "l": "got string", "n": "got []int32"} {
		_, err := GetOr(m, key, 0)
		wantError(t, err, want)
	}
	if _, err := Get[bool](m, "none"); !errors.Is(err, ErrNoKey) {
		t.Errorf("got %v, want ErrNoKey", err)
	}
}

func damagedFiles() map[string][]byte {
	const u32, f32 = uint32(4), uint32(tensor.F32)
	const array, str = uint32(typeArray), uint32(typeString)
	padding := make([]byte, 256)
	vector := func(name string, n uint64, typ uint32, offset uint64) []byte {
		return raw(0, 0, name, uint32(1), n, typ, offset)[24:]
	}
	nested := bytes.Repeat(raw(0, 0, array, uint64(1))[24:], 1000)
	return map[string][]byte{
		"general.alignment is 0":                                                raw(0, 1, keyAlignment, u32, uint32(0)),
		"general.alignment is 3":                                                raw(0, 1, keyAlignment, u32, uint32(3)),
		`"general.alignment": got string`:                                       raw(0, 1, keyAlignment, str, "32"),
		"[2147483648 2147483648] is too":                                        raw(1, 0, "x", uint32(2), uint64(1<<31), uint64(1<<31), f32, uint64(0), padding),
		"count of tensors is 1099511627776":                                     raw(1<<40, 0, padding),
		"count of keys is 18446744073709551":                                    raw(0, math.MaxUint64, padding),
		"length of a string is 1073741824":                                      raw(0, 1, "k", str, uint64(1<<30)),
		"length of an array is 2305843009213":                                   raw(0, 1, "k", array, uint32(10), uint64(1<<61)),
		"nested more than 8":                                                    raw(0, 1, "k", array, nested),
		"unknown value type 13":                                                 raw(0, 1, "k", uint32(13), padding),
		`key "k": it appears twice`:                                             raw(0, 2, "k", u32, u32, "k", u32, u32),
		`tensor "x" appears twice`:                                              raw(2, 0, vector("x", 1, f32, 0), vector("x", 1, f32, 32), padding),
		`"x": the type Q4_0_4_4 is not`:                                         raw(1, 0, vector("x", 32, 31, 0), padding),
		`Type(99) is not supported; weights may have these: [F32 F16 BF16 Q8_0`: raw(1, 0, vector("x", 32, 99, 0), padding),
		"not a multiple of Q4_K's block":                                        raw(1, 0, vector("x", 32, uint32(tensor.Q4_K), 0), padding),
		"5 axes":                                                                raw(1, 0, "x", uint32(5), padding),
		"overlaps":                                                              raw(2, 0, vector("x", 16, f32, 0), vector("y", 1, f32, 32), padding),
		"not a multiple of the alignment":                                       raw(1, 0, vector("x", 1, f32, 4), padding),
		"offset is too large":                                                   raw(1, 0, vector("x", 64, f32, math.MaxInt64-31), padding),
		"9223372036854775808 is too large":                                      raw(1, 0, vector("x", 1<<63, f32, 0), padding),
		"its tensors need 4398046511168":                                        raw(1, 0, vector("x", 1<<40, f32, 0), padding),
		"version 1 is not supported":                                            []byte("GGUF\x01\x00\x00\x00"),
		"it is empty":                                                           nil,
		"HTML page":                                                             []byte("\ufeff\r\n<!DOCTYPE html><title>403</title>"),
		"Git LFS pointer":                                                       []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"),
		"safetensors file":                                                      []byte("\x02\x00\x00\x00\x00\x00\x00\x00{}"),
	}
}

func wantCheapError(t *testing.T, want string, open func() (*File, error)) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := open()
	runtime.ReadMemStats(&after)
	wantError(t, err, want)
	if n := after.TotalAlloc - before.TotalAlloc; n > 1<<20 {
		t.Errorf("%s: allocated %d bytes", want, n)
	}
}

func TestDamagedFiles(t *testing.T) {
	for want, data := range damagedFiles() {
		wantCheapError(t, want, func() (*File, error) { return parse(data) })
	}
}

func TestLimitsHoldInHugeFiles(t *testing.T) {
	const array, str, u8 = uint32(typeArray), uint32(typeString), uint32(0)
	for want, data := range map[string][]byte{
		"past the limit of 256 MiB":             raw(0, 1, "k", str, uint64(1<<35)),
		"past the limit of 262144 tensors":      raw(maxTensors+1, 0),
		"past the limit of 262144 keys":         raw(0, maxKeys+1),
		"limit of 262144 keys and inner arrays": raw(0, 1, "k", array, array, uint64(maxKeys)),
		"limit of 33554432 elements":            raw(0, 2, "j", array, u8, uint64(1), uint8(0), "k", array, u8, uint64(maxElements)),
	} {
		sparse := image{{bytes.NewReader(data), 0, int64(len(data))}}
		wantCheapError(t, want, func() (*File, error) { return NewFile(sparse, 1<<40) })
	}
}

func TestEveryTruncationIsNamed(t *testing.T) {
	data := encoded(sample())
	for n := 1; n < len(data); n++ {
		if _, err := parse(data[:n]); !errors.Is(err, modelfile.ErrCutShort) {
			t.Fatalf("%d of %d bytes: %v", n, len(data), err)
		}
	}
}

func TestChangedWhileOpen(t *testing.T) {
	original := encoded(sample())
	other := bytes.Repeat([]byte{1}, len(original))
	for name, c := range map[string]struct {
		change func(path string) error
		want   string
	}{
		"truncated":   {func(path string) error { return os.Truncate(path, 100) }, "cut short while it was open"},
		"overwritten": {func(path string) error { return os.WriteFile(path, other, 0o666) }, "changed while it was open"},
		"deleted":     {os.Remove, ""},
		"replaced": {func(path string) error {
			return errors.Join(os.WriteFile(path+".new", other, 0o666), os.Rename(path+".new", path))
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if c.want == "" && runtime.GOOS == "windows" {
				t.Skip("Windows keeps an open file in its place")
			}
			path, yesterday := filepath.Join(t.TempDir(), "m.gguf"), time.Now().Add(-24*time.Hour)
			must(0, errors.Join(os.WriteFile(path, original, 0o666), os.Chtimes(path, yesterday, yesterday)))
			f := must(Open(path))
			defer f.Close()
			must(0, c.change(path))
			if c.want != "" {
				wantError(t, Write(io.Discard, f.Metadata, f.Tensors), c.want)
			} else if !bytes.Equal(encoded(f.Metadata, f.Tensors), original) {
				t.Error("the tensors are not those of the file that was opened")
			}
		})
	}
}

func TestLegalOddities(t *testing.T) {
	const array = uint32(typeArray)
	data := raw(0, 1, "k", array, array, uint64(2), uint32(0), uint64(1), uint8(7), uint32(typeString), uint64(1), "s")
	data[4] = 2
	f := must(parse(data))
	if want := map[string]any{"k": []any{[]uint8{7}, []string{"s"}}}; f.Version != 2 || !cmp.Equal(maps.Collect(f.Metadata.All()), want) {
		t.Errorf("got version %d and %v", f.Version, f.Metadata.values)
	}

	big := []byte(magic)
	for _, field := range []any{
		uint32(3), uint64(1), uint64(1), uint64(1), []byte("k"), uint32(4), uint32(258),
		uint64(1), []byte("x"), uint32(1), uint64(2), uint32(0), uint64(0), make([]byte, 64),
	} {
		big = must(binary.Append(big, binary.BigEndian, field))
	}
	f = must(parse(big))
	if n := must(Get[int](f.Metadata, "k")); n != 258 {
		t.Errorf("big-endian: got %d", n)
	}
	_, err := tensor.Read(f.Tensors[0])
	wantError(t, err, "big-endian")
}

func TestSplit(t *testing.T) {
	shard := func(n string) string { return "stories260K-split-0000" + n + "-of-00003.gguf" }
	whole := must(Open(testenv.Data(t, "models/stories260K.gguf")))
	defer whole.Close()
	files := fstest.MapFS{}
	for _, n := range []string{"1", "2", "3"} {
		path := testenv.Data(t, "models/"+shard(n))
		files[shard(n)] = &fstest.MapFile{Data: must(os.ReadFile(path))}
		f := must(Open(path))
		sameTensors(t, f.Tensors, whole.Tensors)
		if merged := must(parse(encoded(f.Metadata, f.Tensors))); !cmp.Equal(merged.Metadata.values, whole.Metadata.values) {
			t.Error("the merged file has other metadata")
		}
		must(0, f.Close())
	}

	_, err := parse(files[shard("1")].Data)
	wantError(t, err, "shard 1 of 3")
	files["renamed.gguf"] = files[shard("1")]
	_, err = OpenFS(files, "renamed.gguf")
	wantError(t, err, "does not end in -00001-of-00003.gguf")
	files[shard("2")] = files[shard("3")]
	_, err = OpenFS(files, shard("1"))
	wantError(t, err, "is not shard 2")
	delete(files, shard("2"))
	_, err = OpenFS(files, shard("1"))
	wantError(t, err, "shard 2 of 3 is missing: open "+shard("2"))
}

func TestOpenFSWithoutRandomAccess(t *testing.T) {
	m, tensors := sample()
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	must(0, Write(must(w.Create("in/m.gguf")), m, tensors))
	must(0, w.Close())
	fsys := must(zip.NewReader(bytes.NewReader(archive.Bytes()), int64(archive.Len())))
	f := must(OpenFS(fsys, "in/m.gguf"))
	defer f.Close()
	sameTensors(t, f.Tensors, tensors)

	_, err := OpenFS(fsys, "in")
	wantError(t, err, "it is a folder")
	if _, err := OpenFS(fsys, "none"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want fs.ErrNotExist", err)
	}
}

func TestWriteRefuses(t *testing.T) {
	one := must(tensor.New([]float32{1}, 1))
	for want, tensors := range map[string][]Tensor{
		"appears twice":  {{"x", one}, {"x", one}},
		"longer than 63": {{strings.Repeat("x", 64), one}},
		"5 axes":         {{"x", must(tensor.New([]float32{1}, 1, 1, 1, 1, 1))}},
		"no source":      {{Name: "x"}},
		"unexpected EOF": {{"x", must(tensor.NewSource(tensor.F32, tensor.Shape{2}, one, 0))}},
	} {
		wantError(t, Write(io.Discard, new(Metadata), tensors), want)
	}
	for _, value := range []any{nil, 32, []any{}, [][]uint8{}, uint32(24), uint32(4), uint64(32)} {
		m := new(Metadata)
		m.Set(keyAlignment, value)
		wantError(t, Write(io.Discard, m, nil), keyAlignment)
	}
	for _, value := range []any{nil, 1, []int{1}, []any{}, [][]uint8{}} {
		m := new(Metadata)
		m.Set("k", value)
		wantError(t, Write(io.Discard, m, nil), "cannot be written")
	}
}

// shard returns one of several files, each with the given number of keys and tensors.
func shard(index, count, keys, tensors int) []byte {
	const u32, f32 = uint32(4), uint32(tensor.F32)
	fields := []any{keySplitIndex, u32, uint32(index), keySplitCount, u32, uint32(count), keySplitTensors, u32, uint32(count * tensors)}
	for i := range keys {
		fields = append(fields, fmt.Sprint("key.", i), u32, u32)
	}
	for i := range tensors {
		fields = append(fields, fmt.Sprint("blk.", index, ".", i), uint32(1), uint64(8), f32, uint64(i*defaultAlignment))
	}
	return raw(uint64(tensors), uint64(3+keys), append(fields, make([]byte, (tensors+1)*defaultAlignment))...)
}

func FuzzOpen(f *testing.F) {
	f.Add(encoded(sample()), []byte{})
	f.Add(shard(0, 2, 1, 2), shard(1, 2, 0, 2))
	for _, data := range damagedFiles() {
		f.Add(data, []byte{})
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		name := modelfile.ShardName("m", 0, 2)
		file, err := OpenFS(fstest.MapFS{name: {Data: first}, modelfile.ShardName("m", 1, 2): {Data: second}}, name)
		if err != nil {
			return
		}
		for key := range file.Metadata.All() {
			_, errInts := Get[[]int](file.Metadata, key)
			if _, errFloats := Get[[]float32](file.Metadata, key); errInts == nil && errFloats != nil {
				t.Fatalf("integers cannot be read as floats: %v", errFloats)
			}
		}
		for _, x := range file.Tensors {
			if _, err := tensor.Read(x); err != nil && !strings.Contains(err.Error(), "big-endian") {
				t.Fatalf("an accepted tensor cannot be read: %v", err)
			}
		}
		if image, err := Image(file.Metadata, file.Tensors); err == nil {
			if _, err := NewFile(image, image.Size()); err != nil && !strings.Contains(err.Error(), "big-endian") {
				t.Fatalf("what was written cannot be read: %v", err)
			}
		}
	})
}

func BenchmarkOpen(b *testing.B) {
	for _, c := range []struct{ shards, keys, tensors int }{{10, 100, 100}, {100, 100, 100}, {10, 1000, 1000}} {
		b.Run(fmt.Sprintf("shards=%d/keys=%d/tensors=%d", c.shards, c.shards*c.keys, c.shards*c.tensors), func(b *testing.B) {
			files := fstest.MapFS{}
			for i := range c.shards {
				files[modelfile.ShardName("m", i, c.shards)] = &fstest.MapFile{Data: shard(i, c.shards, c.keys, c.tensors)}
			}
			for b.Loop() {
				must(OpenFS(files, modelfile.ShardName("m", 0, c.shards)))
			}
		})
	}
}
