package deepseek2

import (
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// transposeEach transposes each matrix of a stack. Blocks cannot be transposed, so they become F16.
func transposeEach(stack tensor.Source) tensor.Source {
	if stack.Type().BlockSize() > 1 {
		stack, _ = quant.Convert(stack, tensor.F16) // as every type that a model opens with does
	}
	return transposed{stack}
}

type transposed struct{ tensor.Source }

func (t transposed) Shape() tensor.Shape {
	s := t.Source.Shape()
	return tensor.Shape{s[0], s[2], s[1]}
}

func (t transposed) ReadAt(p []byte, offset int64) (int, error) {
	shape := t.Source.Shape()[1:]
	size := shape.Elements() * t.Type().BlockBytes()
	return derive.ReadUnits(t, p, offset, size, func(dst []byte, first, count int) error {
		for i := range count {
			matrix, err := tensor.Read(derive.Reshape(derive.Sliced{Source: t.Source, Start: first + i, End: first + i + 1}, shape))
			if err == nil {
				err = readat.Full(derive.Transpose(matrix), dst[i*size:][:size], 0)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
