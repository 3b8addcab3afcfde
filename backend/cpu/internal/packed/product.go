package packed

import "github.com/heddle/heddle/backend/cpu/internal/matrix"

// Multiply is the portable product. It adds to out[t][first+j] the product of
// row j of a panel and token t of one group.
func (l *Layout) Multiply(out []matrix.TileRow, first int, panel, group []byte) {
	var w rowBlock
	for b := range len(panel) / l.StoredBytes() {
		for row := range l.Rows {
			l.getBlock(&w, panel[b*l.StoredBytes():], row)
			for t := range out {
				out[t][first+row] += l.product(&w, group[b*l.GroupBytes()+t*l.TokenBytes():])
			}
		}
	}
}

// product multiplies one row's block by the chunks of one token.
func (l *Layout) product(w *rowBlock, chunks []byte) float32 {
	var scaled, minimums float32
	length := l.Run * Quad
	for c := range l.Chunks() {
		x := chunks[c*l.GroupChunkBytes():]
		for r, at := 0, 0; at < Chunk; r, at = r+1, at+length {
			sum := dot(w.levels[c*Chunk+at:][:length], x[at:])
			scaled += float32(sum) * w.scales[(c*Chunk+at)/l.Group] * l.scale(x, r)
		}
		for i := range l.Sums {
			minimums += w.mins[c*l.Sums+i] * float(x[l.SumAt(i):])
		}
	}
	return w.d*scaled - w.dMin*minimums
}

// dot returns Σ w·x, where x holds signed bytes.
func dot(w []int8, x []byte) (sum int) {
	x = x[:len(w)]
	for i, level := range w {
		sum += int(level) * int(int8(x[i]))
	}
	return sum
}
