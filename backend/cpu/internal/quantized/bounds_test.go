package quantized

import (
	"testing"

	"github.com/heddle/heddle/backend/cpu/internal/guard"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
)

// A stray access ends the test binary.
func TestEveryKernelKeepsToItsOperands(t *testing.T) {
	for _, level := range isa.Available() {
		for typ, k := range generated[level] {
			t.Run(level.String()+"/"+typ.String(), func(t *testing.T) {
				l := packed.New(block.Of(typ), level)
				guard.Watch(t, &k)
				for _, fenced := range []func(testing.TB, int) []byte{guard.Make[byte], guard.MakeAtStart[byte]} {
					tryKernels(&k, l, func(n int) []byte { return fenced(t, n) })
				}
			})
		}
	}
}

// tryKernels calls each kernel on operands of the least size that it may be given.
func tryKernels(k *assembly, l *packed.Layout, fenced func(bytes int) []byte) {
	const blocks = 2
	bytes := func(n int) *byte { return &fenced(n)[0] }
	floats := func(n int) *float32 { return &view.As[float32](fenced(4 * n))[0] }
	tile := func(rows int) *float32 { return floats((rows-1)*matrix.TileWidth + l.Rows) }
	group := func(tokens int) *byte { return bytes(blocks*l.GroupBytes() - (l.TokenGroup-tokens)*l.TokenBytes()) }
	panelBytes, expandedBytes := blocks*l.BlockBytes(), blocks*l.ExpandedBytes()
	panel, table := bytes(panelBytes), bytes(packed.UnitInTable+4)

	k.quantize(group(1), floats(blocks*l.Size), blocks*l.Chunks())
	for tokens := 1; tokens <= l.TokenGroup; tokens *= 2 {
		k.multiply(tile(tokens), panel, table, group(tokens), blocks, tokens)
	}
	if k.lookUp != nil {
		stored := fenced(blocks * l.StoredBytes())
		for i := range len(stored) / 2 { // the last entry in one block, and the first in the other
			stored[i] = 0xff
		}
		k.lookUp(panel, &stored[0], &view.As[uint32](fenced(4 * len(l.Book.Words)))[0], blocks)
	}
	if k.putCodes != nil {
		k.putCodes(bytes(panelBytes-packed.Quad*(l.Rows-packed.PackRows)), bytes(packed.PackRows*blocks*l.Size), blocks)
	}
	if k.multiplyStreams != nil {
		k.multiplyStreams(tile(matrix.Streams), bytes(matrix.Streams*panelBytes), table, group(1), blocks, panelBytes)
	}
	if k.expand != nil {
		k.expand(bytes(expandedBytes), panel, table, blocks)
		k.multiplyExpanded(tile(l.TokenGroup), bytes(expandedBytes), group(l.TokenGroup), blocks)
	}
	if k.round != nil {
		chunks := blocks * l.Chunks()
		groupBytes := chunks * packed.TileBytes
		groups := func(tokens int) *byte {
			absent := -tokens & (packed.RoundedGroup - 1)
			return bytes((tokens+absent)/packed.RoundedGroup*groupBytes - absent*packed.RoundedTokenBytes)
		}
		k.round(groups(1), floats(blocks*l.Size), chunks)
		for _, tokens := range []int{9, 16, 17, pairTokens} {
			k.roundAndMultiply(tile(tokens), matrix.TileWidth, 1, groups(tokens), groupBytes, tokens, bytes(2*groupBytes), -1, panel, table, blocks, panelBytes)
		}
		k.roundAndMultiply(tile(9), matrix.TileWidth, 0, groups(9), groupBytes, 9, bytes(ringBytes), ringBytes-1, panel, table, blocks, 0)
		k.multiplyRounded(tile(2*pairTokens), matrix.TileWidth, 1, groups(2*pairTokens), groupBytes, 2, bytes(2*groupBytes), chunks)
	}
}
