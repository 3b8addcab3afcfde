package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

// A strided is memory seen as an array with the given sizes. Its last stride is
// 1, or 0 where it is broadcast.
type strided struct {
	data           []float32
	sizes, strides []int
}

// view returns len(buffer) elements from the first'th on, in row-major order:
// the memory itself if they are contiguous, and otherwise a copy in buffer.
func (s *strided) view(k *vec.Kernels, buffer []float32, first int) []float32 {
	last := len(s.sizes) - 1
	var index [op.MaxRank]int
	offset := 0
	for axis := last; axis > 0; axis-- {
		index[axis], first = first%s.sizes[axis], first/s.sizes[axis]
		offset += index[axis] * s.strides[axis]
	}
	index[0], offset = first, offset+first*s.strides[0]
	if s.strides[last] == 1 && index[last]+len(buffer) <= s.sizes[last] {
		return s.data[offset : offset+len(buffer)]
	}

	for rest := buffer; len(rest) > 0; {
		n := min(len(rest), s.sizes[last]-index[last])
		switch {
		case last > 0 && n == s.sizes[last] && n < shortRow:
			rows := min(len(rest)/n, s.sizes[last-1]-index[last-1])
			s.shortRows(rest[:rows*n], s.data[offset:])
			n, offset, index[last-1] = rows*n, offset+(rows-1)*s.strides[last-1], index[last-1]+rows-1
		case s.strides[last] == 0:
			k.Fill(rest[:n], s.data[offset])
		default:
			copy(rest[:n], s.data[offset:])
		}
		rest = rest[n:]
		offset, index[last] = offset-index[last]*s.strides[last], 0
		for axis := last - 1; axis >= 0; axis-- {
			offset += s.strides[axis]
			if index[axis]++; index[axis] < s.sizes[axis] {
				break
			}
			offset, index[axis] = offset-s.sizes[axis]*s.strides[axis], 0
		}
	}
	return buffer
}

// shortRows fills dst with whole rows, which are too short to repay a call for each.
func (s *strided) shortRows(dst, from []float32) {
	last := len(s.sizes) - 1
	n, down, across := s.sizes[last], s.strides[last-1], s.strides[last]
	if down == 0 && across == 1 {
		for done := copy(dst, from[:n]); done < len(dst); {
			done += copy(dst[done:], dst[:done])
		}
		return
	}
	for column := range n {
		for to, at := column, column*across; to < len(dst); to, at = to+n, at+down {
			dst[to] = from[at]
		}
	}
}

// offsetOf returns where the i'th element of an array with these strides lies.
func offsetOf(i int, sizes, strides []int) (offset int) {
	for axis := len(sizes) - 1; axis >= 0; axis-- {
		offset += i % sizes[axis] * strides[axis]
		i /= sizes[axis]
	}
	return offset
}
