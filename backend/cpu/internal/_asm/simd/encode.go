package simd

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The implied prefixes of VEX and EVEX.
const (
	noPrefix = iota
	prefix66
	prefixF3
	prefixF2
)

// opcodes holds the instructions of tile.go. All are in the map 0F38, with W = 0.
var opcodes = map[string]struct{ prefix, opcode byte }{
	"LDTILECFG":      {noPrefix, 0x49},
	"TILERELEASE":    {noPrefix, 0x49},
	"TILEZERO":       {prefixF2, 0x49},
	"TILELOADD":      {prefixF2, 0x4b},
	"TILELOADDT1":    {prefix66, 0x4b},
	"TILESTORED":     {prefixF3, 0x4b},
	"TDPBF16PS":      {prefixF3, 0x5c},
	"VCVTNE2PS2BF16": {prefixF2, 0x72},
	"VCVTNEPS2BF16":  {prefixF3, 0x72},
}

var (
	address = regexp.MustCompile(`^(-?\d*)\((\w+)\)(?:\((\w+)\*(\d)\))?$`)
	general = strings.Fields("AX CX DX BX SP BP SI DI R8 R9 R10 R11 R12 R13 R14 R15")
)

// spellOut replaces those instructions in a file by their bytes, with a comment in LLVM's syntax.
func spellOut(name string) error {
	source, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	lines := strings.Split(string(source), "\n")
	for i, line := range lines {
		words := strings.Fields(strings.ReplaceAll(line, ",", " "))
		if len(words) == 0 || opcodes[words[0]].opcode == 0 {
			continue
		}
		var operands []argument
		var texts []string
		for _, word := range words[1:] {
			a, err := parse(word)
			if err != nil {
				return fmt.Errorf("%s:%d: %w", name, i+1, err)
			}
			operands, texts = append(operands, a), append(texts, a.text)
		}
		code := encode(words[0], operands)
		lines[i] = fmt.Sprintf("\tLONG $0x%08x", binary.LittleEndian.Uint32(code))
		for _, b := range code[4:] {
			lines[i] += fmt.Sprintf("; BYTE $0x%02x", b)
		}
		lines[i] += strings.TrimRight(" // "+strings.ToLower(words[0])+" "+strings.Join(texts, ", "), " ")
	}
	return os.WriteFile(name, []byte(strings.Join(lines, "\n")), 0o666)
}

// An argument is a register, or an address whose base is that register.
type argument struct {
	text                 string // for LLVM
	register             byte
	memory               bool
	index, scale, offset int // the scale is 0 without an index
}

func parse(word string) (a argument, err error) {
	parts := address.FindStringSubmatch(word)
	if parts == nil {
		kind := map[byte]string{'$': "%tmm", 'Y': "%ymm", 'Z': "%zmm"}[word[0]]
		n, err := strconv.ParseUint(word[1:], 0, 5)
		if err != nil || kind == "" {
			return a, fmt.Errorf("cannot encode the operand %s", word)
		}
		return argument{text: fmt.Sprint(kind, n), register: byte(n)}, nil
	}
	llvm := func(name string) string { return "%r" + strings.ToLower(strings.TrimPrefix(name, "R")) }
	a = argument{text: parts[1] + "(" + llvm(parts[2]), register: byte(slices.Index(general, parts[2])), memory: true}
	a.offset, _ = strconv.Atoi(parts[1])
	if parts[3] != "" {
		a.text += "," + llvm(parts[3]) + "," + parts[4]
		a.index, a.scale = slices.Index(general, parts[3]), int(parts[4][0]-'0')
	}
	a.text += ")"
	return a, nil
}

func encode(name string, operands []argument) []byte {
	// The fields of the encoding: ModRM's reg and r/m, and the prefix's vvvv.
	var reg, rm, v argument
	switch {
	case name == "LDTILECFG":
		rm = operands[0]
	case name == "TILEZERO":
		reg = operands[0]
	case name == "TILESTORED":
		reg, rm = operands[0], operands[1]
	case name == "TDPBF16PS":
		v, rm, reg = operands[0], operands[1], operands[2]
	case len(operands) == 3:
		rm, v, reg = operands[0], operands[1], operands[2]
	case len(operands) == 2:
		rm, reg = operands[0], operands[1]
	}
	const map0F38 = 2
	op := opcodes[name]
	first, second := ^reg.register&8<<4|^rm.register&8<<2|map0F38, ^v.register&15<<3|op.prefix
	code := []byte{0xc4, first | ^byte(rm.index)&8<<3, second, op.opcode}
	if name[0] == 'V' { // EVEX, on registers of 512 bits
		code = []byte{0x62, first | ^rm.register&16<<2 | ^reg.register&16, second | 4, 0x40 | ^v.register&16>>1, op.opcode}
	}
	return append(code, modRM(reg.register&7, rm)...)
}

// modRM returns the ModRM byte, with any SIB byte and displacement.
func modRM(reg byte, rm argument) []byte {
	const viaSIB, noIndex, needsOffset = 4, 4, 5
	base := rm.register & 7
	code := []byte{reg<<3 | base}
	switch {
	case !rm.memory:
		return []byte{0xc0 | code[0]}
	case rm.scale != 0:
		code = []byte{reg<<3 | viaSIB, byte(bits.TrailingZeros(uint(rm.scale))<<6|rm.index&7<<3) | base}
	case base == viaSIB:
		code = append(code, noIndex<<3|base)
	}
	switch {
	case rm.offset == 0 && base != needsOffset:
		return code
	case rm.offset == int(int8(rm.offset)):
		code[0] |= 0x40
		return append(code, byte(rm.offset))
	}
	code[0] |= 0x80
	return binary.LittleEndian.AppendUint32(code, uint32(rm.offset))
}
