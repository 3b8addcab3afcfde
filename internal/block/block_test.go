package block

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

const rowLength = 4096

func randomRow(f *Format) []byte {
	row := make([]byte, rowLength/f.Size()*f.Bytes())
	rand.NewChaCha8([32]byte{1}).Read(row)
	return row
}

// Package quant checks the values against the gguf Python package.
func TestUnpackLosesNothing(t *testing.T) {
	for _, f := range Formats {
		row, planes := randomRow(f), f.NewPlanes(rowLength)
		if n := testing.AllocsPerRun(1, func() { f.Unpack(planes, row) }); n != 0 {
			t.Errorf("%v: Unpack allocates %v times", f.Type, n)
		}
		if !f.Writable() {
			continue
		}
		if top := int(slices.Max(planes.Codes)); top != 1<<f.Bits-1 {
			t.Errorf("%v: the largest code is %d", f.Type, top)
		}
		packed := make([]byte, len(row))
		f.Pack(packed, planes)
		if !bytes.Equal(packed, row) {
			t.Errorf("%v: Pack does not undo Unpack", f.Type)
		}
	}
}

func TestEntriesGiveTheCodes(t *testing.T) {
	for _, f := range Formats {
		planes := f.NewPlanes(rowLength)
		f.Unpack(planes, randomRow(f))
		for i := 0; i < rowLength && f.Grid != nil; i++ {
			width := f.Grid.Width
			if want := f.Grid.Vectors[width*int(planes.Entries[i/width])+i%width]; planes.Codes[i]>>1 != want {
				t.Fatalf("%v: code %d is %d, but its vector has %d", f.Type, i, planes.Codes[i], want)
			}
		}
	}
}

func BenchmarkUnpack(b *testing.B) {
	for _, f := range Formats {
		b.Run(f.Type.String(), func(b *testing.B) {
			row, planes := randomRow(f), f.NewPlanes(rowLength)
			b.SetBytes(int64(len(row)))
			for b.Loop() {
				f.Unpack(planes, row)
			}
		})
	}
}
