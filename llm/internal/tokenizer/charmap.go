package tokenizer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

// The limits on a rule of a character map. The longest in NFKC turns 3 bytes into 33.
const maxRuleSource, maxRuleResult = 32, 128

// A characterMap is SentencePiece's precompiled normalization: a trie of byte strings, each
// with the string that replaces it. The zero value replaces nothing.
type characterMap struct {
	nodes   []trieNode
	results string // each ended by a NUL
}

// A trieNode is a unit of a double array, as the darts-clone library lays it out. The child
// for a byte lies at the node's index XOR its offset XOR the byte, and the leaf is byte 0's.
type trieNode uint32

const leafBit = 1 << 31

func (n trieNode) reachedBy(b byte) bool { return n&(leafBit|0xff) == trieNode(b) }
func (n trieNode) hasLeaf() bool         { return n&(1<<8) != 0 }
func (n trieNode) offset() uint          { return uint(n>>10) << (n >> 9 & 1 * 8) }
func (n trieNode) value() int            { return int(n &^ leafBit) }

// parseCharacterMap reads the trie's size in bytes, the trie, and the results.
func parseCharacterMap(data []byte) (m characterMap, err error) {
	const word = 4
	if len(data) == 0 {
		return m, nil
	}
	if len(data) < word || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-word) {
		return m, errors.New("it is damaged or cut short")
	}
	size := int(binary.LittleEndian.Uint32(data))
	m.nodes, m.results = make([]trieNode, size/word), string(data[word+size:])
	for i := range m.nodes {
		m.nodes[i] = trieNode(binary.LittleEndian.Uint32(data[word+word*i:]))
	}
	for result := range strings.SplitSeq(m.results, "\x00") {
		if len(result) > maxRuleResult {
			return m, fmt.Errorf("a replacement has more than %d bytes", maxRuleResult)
		}
	}
	return m, nil
}

// match returns the size of the longest start of text that has a rule, or 0, and its result.
func (m *characterMap) match(text string) (size int, result string) {
	count := uint(len(m.nodes))
	if count == 0 {
		return 0, ""
	}
	children := m.nodes[0].offset()
	for i := 0; i < min(len(text), maxRuleSource) && text[i] != 0; i++ {
		at := children ^ uint(text[i])
		if at >= count || !m.nodes[at].reachedBy(text[i]) {
			break
		}
		children = at ^ m.nodes[at].offset()
		if m.nodes[at].hasLeaf() && children < count && m.nodes[children].value() < len(m.results) {
			size, result = i+1, m.results[m.nodes[children].value():]
		}
	}
	result, _, _ = strings.Cut(result, "\x00")
	return size, result
}
