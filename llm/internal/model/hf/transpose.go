package hf

import (
	"slices"
	"sync"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/tensor"
)

// Transposed is for matrices that the checkpoint keeps as [in, out].
func Transposed(w *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
	out, in := shape[len(shape)-2], shape[len(shape)-1]
	t := read(name, slices.Concat(shape[:len(shape)-2], tensor.Shape{in, out}))
	rows, size := derive.Reshape(t, tensor.Shape{shape.Elements() / out, out}), in*out*t.Type().BlockBytes()
	return derive.Assemble(t.Type(), shape, func(at int) (tensor.Source, int, int) {
		matrix := derive.Sliced{Source: rows, Start: at / size * in, End: (at/size + 1) * in}
		return cached{derive.Transpose(matrix), &w.transposes}, at % size, size - at%size
	})
}

// A transposeCache holds the matrices that were read last. Any part of a transpose
// touches all of the original, and a conversion reads one matrix after another.
type transposeCache struct {
	sync.Mutex
	keys [cachedMatrices]tensor.Source
	data [cachedMatrices]*tensor.Tensor
	next int // to be replaced
}

// cachedMatrices is enough for threads that read on both sides of a boundary.
const cachedMatrices = 4

// cached is a matrix that is read whole, through the cache.
type cached struct {
	tensor.Source
	cache *transposeCache
}

func (m cached) ReadAt(p []byte, offset int64) (int, error) {
	c := m.cache
	c.Lock()
	defer c.Unlock()
	i := slices.Index(c.keys[:], m.Source)
	if i < 0 {
		whole, err := tensor.Read(m.Source)
		if err != nil {
			return 0, err
		}
		i, c.next = c.next, (c.next+1)%cachedMatrices
		c.keys[i], c.data[i] = m.Source, whole
	}
	return c.data[i].ReadAt(p, offset)
}
