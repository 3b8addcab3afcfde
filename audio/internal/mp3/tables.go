package mp3

import (
	_ "embed"
	"math"
	"strconv"
	"strings"
	"sync"

	"github.com/heddle/heddle/audio/internal/bits"
)

// groupSizes gives the bands in each group of scale factors, for each layout. The first
// scheme is MPEG-1's, and the last three are for positions of intensity stereo.
var groupSizes = [7][3][4]int{
	{{6, 5, 5, 5}, {9, 9, 6, 12}, {8, 9, 6, 12}},
	{{6, 5, 5, 5}, {9, 9, 9, 9}, {6, 9, 9, 9}},
	{{6, 5, 7, 3}, {9, 9, 12, 6}, {6, 9, 12, 6}},
	{{11, 10}, {18, 18}, {15, 18}},
	{{7, 7, 7}, {12, 12, 12}, {6, 15, 12}},
	{{6, 6, 6, 3}, {12, 9, 9, 6}, {6, 12, 9, 6}},
	{{8, 8, 5}, {15, 12, 9}, {6, 18, 9}},
}

var emphases = [22]int{11: 1, 1, 1, 1, 2, 2, 3, 3, 3, 2}

// A band is the lines that share a scale factor.
type band struct {
	start, end int
	short      bool
	window     int
}

type huffman struct {
	code    bits.Code // nil for a table of zeros
	symbols []int
	extra   int // bits that follow a 15
}

func (h *huffman) read(r *bits.Reader) int {
	if h.code == nil {
		return 0
	}
	return h.symbols[r.Symbol(h.code)]
}

type allTables struct {
	bands    map[int][3][]band // for each rate and layout
	pairs    [32]huffman
	quads    [2]huffman
	powers   [15 + 1<<13]float32
	aliasing [8]struct{ sin, cos float32 }
	inverse  [4][2 * slots][slots]float32
	cosines  [49][subbands]float32
	window   [16][subbands]float32
}

//go:embed tables.txt
var listed string

var tables = sync.OnceValue(func() *allTables {
	lists := map[string][]int{}
	for line := range strings.Lines(listed) {
		name, numbers, _ := strings.Cut(line, ":")
		for field := range strings.FieldsSeq(numbers) {
			if n, err := strconv.Atoi(field); err == nil {
				lists[name] = append(lists[name], n)
			}
		}
	}
	t := &allTables{bands: map[int][3][]band{}}
	for rate, like := range map[int]int{8000: 0, 11025: 16000, 12000: 16000, 16000: 0, 22050: 0, 24000: 0, 32000: 0, 44100: 0, 48000: 0} {
		name := strconv.Itoa(max(rate, like))
		long, short := lists["long "+name], lists["short "+name]
		t.bands[rate] = [3][]band{layOut(long, nil), layOut(nil, short), layOut(long[:choose(rate >= 32000, 8, 6)], short[3:])}
	}
	for i, extra := range [32]int{16: 1, 2, 3, 4, 6, 8, 10, 13, 4, 5, 6, 7, 8, 9, 11, 13} {
		t.pairs[i] = newHuffman(lists["pairs "+strconv.Itoa(choose(i < 16, i, i&^7))], extra)
	}
	t.quads = [2]huffman{newHuffman(lists["quads 0"], 0), newHuffman(lists["quads 1"], 0)}
	for i := range t.powers {
		t.powers[i] = float32(float64(i) * math.Cbrt(float64(i)))
	}
	for i, tangent := range []float64{-0.6, -0.535, -0.33, -0.185, -0.095, -0.041, -0.0142, -0.0037} {
		sin, cos := math.Sincos(math.Atan(tangent))
		t.aliasing[i].sin, t.aliasing[i].cos = float32(sin), float32(cos)
	}
	for block := range t.inverse {
		t.inverse[block] = inverseMDCT(block)
	}
	for i := range t.cosines {
		for k := range subbands {
			t.cosines[i][k] = float32(math.Cos(float64((16+i)*(2*k+1)) * math.Pi / 64))
		}
	}
	for i := range 16 * subbands { // the filter is symmetric, and every other run of 64 is negated
		t.window[i/subbands][i%subbands] = float32(lists["window"][min(i, 512-i)]*(1-i/64%2*2)) / (1 << 16)
	}
	return t
})

func layOut(long, short []int) (bands []band) {
	at := 0
	for _, width := range long {
		bands, at = append(bands, band{start: at, end: at + width}), at+width
	}
	for i := range 3 * len(short) {
		bands, at = append(bands, band{at, at + short[i/3], true, i % 3}), at+short[i/3]
	}
	return bands
}

func newHuffman(list []int, extra int) huffman {
	h, lengths := huffman{extra: extra}, []uint8(nil)
	for ; len(list) > 0; list = list[2:] {
		lengths, h.symbols = append(lengths, uint8(list[0])), append(h.symbols, list[1])
	}
	if lengths != nil {
		h.code, _ = bits.NewCode(lengths)
	}
	return h
}
