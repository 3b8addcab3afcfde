package hf

import (
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/tensor"
)

// A block of MXFP4 is an exponent and 32 codes of four bits.
const mxfp4Codes, mxfp4CodeBytes = 32, 16

// OrMXFP4 reads experts from the two tensors that hold them in MXFP4, if the checkpoint
// has those. They are [experts, out, in], and skip the earlier transforms.
func OrMXFP4(w *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
	if !w.Has(name + "_blocks") {
		return read(name, shape)
	}
	experts, out, in := shape[0], shape[1], shape[2]
	if in%mxfp4Codes != 0 {
		w.fail("tensor %q has rows of %d, which are not whole blocks of MXFP4", name, in)
	}
	codes := w.take(name+"_blocks", tensor.Shape{experts, out, in / mxfp4Codes, mxfp4CodeBytes}, "U8")
	exponents := w.take(name+"_scales", tensor.Shape{experts, out, in / mxfp4Codes}, "U8")
	return &mxfp4{codes, exponents, shape}
}

// mxfp4 repacks a checkpoint's blocks, with no rounding. There, byte i has codes 2i
// and 2i+1, and exponents lie apart. In GGUF it has codes i and i+16, after the exponent.
type mxfp4 struct {
	codes, exponents tensor.Source
	shape            tensor.Shape
}

func (*mxfp4) Type() tensor.Type     { return tensor.MXFP4 }
func (t *mxfp4) Shape() tensor.Shape { return t.shape }

func (t *mxfp4) ReadAt(p []byte, offset int64) (int, error) {
	return derive.ReadUnits(t, p, offset, 1+mxfp4CodeBytes, t.repack)
}

func (t *mxfp4) repack(blocks []byte, first, count int) error {
	codes, exponents := make([]byte, count*mxfp4CodeBytes), make([]byte, count)
	if err := readat.Full(t.codes, codes, int64(first)*mxfp4CodeBytes); err != nil {
		return err
	}
	if err := readat.Full(t.exponents, exponents, int64(first)); err != nil {
		return err
	}
	blocks = blocks[:0]
	for i, exponent := range exponents {
		blocks = append(blocks, exponent)
		for pair := range mxfp4CodeBytes / 2 {
			low, high := codes[i*mxfp4CodeBytes+pair], codes[i*mxfp4CodeBytes+mxfp4CodeBytes/2+pair]
			blocks = append(blocks, low&0x0F|high<<4, low>>4|high&0xF0)
		}
	}
	return nil
}
