package hf

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/heddle/heddle/tensor"
)

// add enters a tensor of bytes, as if it had the dtype.
func add(t *testing.T, w *Weights, name, dtype, data string, shape ...int) {
	source, err := tensor.FromBytes(tensor.I8, []byte(data), shape...)
	if err != nil {
		t.Fatal(err)
	}
	w.Add(name, dtype, source)
}

func checkRead(t *testing.T, w *Weights, want, name string, shape tensor.Shape, transforms ...Transform) {
	source := io.NewSectionReader(w.Read(name, shape, transforms...), 0, int64(len(want)))
	if w.err != nil || iotest.TestReader(source, []byte(want)) != nil {
		t.Errorf("%s does not read as %q: %v", name, want, w.err)
	}
}

func TestTransforms(t *testing.T) {
	w := new(Config).NewWeights()
	add(t, w, "x", "F32", "aAbBcCdDeEfFgGhH", 8, 2)
	checkRead(t, w, "aAcCbBdDeEgGfFhH", "x", tensor.Shape{8, 2}, Regroup(0, 0, 2, 2, 1))
	checkRead(t, w, "aAbBcCeEgGdDfFhH", "x", tensor.Shape{8, 2}, Regroup(0, 2, 3, 2, 1))
	checkRead(t, w, "abABcdCDefEFghGH", "x", tensor.Shape{4, 4}, StoredAs(8, 2), Regroup(1, 0, 2, 2, 1))
	checkRead(t, w, "abcdABCDefghEFGH", "x", tensor.Shape{2, 2, 4}, StoredAs(8, 2), Transposed)
	checkRead(t, w, "abcdefghABCDEFGH", "x", tensor.Shape{2, 8}, Transposed)
	checkRead(t, w, "EFGH", "x", tensor.Shape{1, 4}, Transposed, Half(0, 1), Half(1, 1))

	add(t, w, "apart.0.up_proj.weight", "F32", "ab", 1, 2)
	add(t, w, "apart.1.up_proj.weight", "F32", "cd", 1, 2)
	add(t, w, "joint.gate_up_proj", "F32", "..ab..cd", 2, 2, 2)
	checkRead(t, w, "abcd", "apart.up_proj", tensor.Shape{2, 1, 2}, Experts)
	checkRead(t, w, "abcd", "joint.up_proj", tensor.Shape{2, 1, 2}, Experts)
}

func TestMXFP4IsRepacked(t *testing.T) {
	codes := bytes.Repeat([]byte{0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE, 0xEF, 0xCD, 0xAB, 0x89, 0x67, 0x45, 0x23, 0x01}, 2)
	const repacked = "\xF0\xE1\xD2\xC3\xB4\xA5\x96\x87\x78\x69\x5A\x4B\x3C\x2D\x1E\x0F"
	w := new(Config).NewWeights()
	add(t, w, "x_blocks", "U8", string(codes), 1, 1, 2, 16)
	add(t, w, "x_scales", "U8", "ab", 1, 1, 2)
	checkRead(t, w, "a"+repacked+"b"+repacked, "x", tensor.Shape{1, 1, 64}, Transposed, OrMXFP4)
}
