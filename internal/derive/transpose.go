package derive

import (
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// Transpose swaps the two axes of a matrix.
func Transpose(src tensor.Source) tensor.Source {
	if t, ok := src.(Transposed); ok {
		return t.Source
	}
	if src.Type().BlockSize() > 1 {
		src = Widen(src)
	}
	return Transposed{Source: src}
}

// Transposed is a matrix of a plain type with its axes swapped. Each of its rows
// has an element from every row of the source, so small reads are slow unless it is buffered.
type Transposed struct {
	tensor.Source
	recent *strips // optional
}

// Buffered returns the same matrix for reading from start to end, after which it holds
// no memory. It equals only itself.
func (t Transposed) Buffered() Transposed { return Transposed{t.Source, new(strips)} }

// stripBytes makes the pieces that are read from the source some kilobytes long.
const stripBytes = 16 << 20

// strips holds the columns of the source that readers are working through.
type strips struct {
	sync.Mutex
	list []*strip
}

// A strip is some columns of the source, in its order.
type strip struct {
	first, count int
	served       int // columns, under the lock of its strips
	read         func() ([]byte, error)
}

func (t Transposed) Shape() tensor.Shape {
	shape := t.Source.Shape()
	return tensor.Shape{shape[1], shape[0]}
}

func (t Transposed) ReadAt(p []byte, offset int64) (int, error) {
	length, element := t.Source.Shape()[0], t.Type().BlockBytes()
	return ReadUnits(t, p, offset, length*element, func(dst []byte, first, count int) error {
		s := new(strip)
		for end := first + count; first < end; {
			if first >= s.first+s.count {
				s = t.strip(first, end-first)
			}
			src, err := s.read()
			if err != nil {
				return err
			}
			n := min(end, s.first+s.count, first+turnRows) - first
			turns[element](dst[:n*length*element], src[(first-s.first)*element:], length, s.count)
			t.recent.serve(s, n)
			dst, first = dst[n*length*element:], first+n
		}
		return nil
	})
}

// strip returns one that holds a column. Without a buffer it has no more than count.
func (t Transposed) strip(column, count int) *strip {
	rows, columns, element := t.Source.Shape()[0], t.Source.Shape()[1], t.Type().BlockBytes()
	width := max(stripBytes/(rows*element), 1)
	s := &strip{first: column, count: min(count, width)}
	s.read = sync.OnceValues(func() ([]byte, error) {
		data := make([]byte, rows*s.count*element)
		var src io.ReaderAt = t.Source
		if s.count < columns {
			src = Sliced{t.Source, 1, s.first, s.first + s.count}
		}
		return data, readat.Full(src, data, 0)
	})
	if t.recent == nil {
		return s
	}
	s.first = column / width * width
	s.count = min(width, columns-s.first)
	t.recent.Lock()
	defer t.recent.Unlock()
	list := t.recent.list
	if i := slices.IndexFunc(list, func(held *strip) bool { return held.first == s.first }); i >= 0 {
		s = list[i]
		list = slices.Delete(list, i, i+1)
	} else if len(list) > runtime.GOMAXPROCS(0) {
		list = slices.Delete(list, 0, 1)
	}
	t.recent.list = append(list, s)
	return s
}

// serve counts columns as read, and lets go of a strip when all of its are.
func (r *strips) serve(s *strip, columns int) {
	if r == nil {
		return
	}
	r.Lock()
	defer r.Unlock()
	if s.served += columns; s.served >= s.count {
		r.list = slices.DeleteFunc(r.list, func(held *strip) bool { return held == s })
	}
}

// turnRows keeps the cache lines that are being written in the L1 cache.
const turnRows = 64

// turns has a function for each size of element.
var turns = [...]func(dst, src []byte, length, stride int){1: turn[uint8], 2: turn[uint16], 4: turn[uint32], 8: turn[uint64]}

// turn fills the rows of dst, of the given length, from the first columns of src.
// It takes eight rows of src at a time, so that it reads and writes whole cache lines.
func turn[E any](dstBytes, srcBytes []byte, length, stride int) {
	dst, src := view.As[E](dstBytes), view.As[E](srcBytes)
	rows, done := len(dst)/length, 0
	for ; done+8 <= length; done += 8 {
		from := src[done*stride:]
		a, b, c, d := from[:rows], from[stride:][:rows], from[2*stride:][:rows], from[3*stride:][:rows]
		e, f, g, h := from[4*stride:][:rows], from[5*stride:][:rows], from[6*stride:][:rows], from[7*stride:][:rows]
		for i := range a {
			to := (*[8]E)(dst[i*length+done:])
			to[0], to[1], to[2], to[3], to[4], to[5], to[6], to[7] = a[i], b[i], c[i], d[i], e[i], f[i], g[i], h[i]
		}
	}
	for ; done < length; done++ {
		for i, x := range src[done*stride:][:rows] {
			dst[i*length+done] = x
		}
	}
}
