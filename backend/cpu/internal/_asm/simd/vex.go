package simd

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

var (
	// avo hands out registers 16 to 31 without a word when a description needs
	// more than it may have.
	needsEVEX  = regexp.MustCompile(`Requires:.*AVX512.*|\b[XY](1[6-9]|2\d|3[01])\b|(?m:^\tVPDP.*)`)
	dotProduct = regexp.MustCompile(`(VPDPBUSD|VPDPWSSD) +Y(\d+), Y(\d+), Y(\d+)`)
)

// keepToVEX sees that a file runs without AVX-512. Go's assembler has only the
// EVEX form of the dot products, so for AVXVNNI they are spelled out.
func keepToVEX(name string, target Target) error {
	bytes, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	text := string(bytes)
	if target == AVXVNNI {
		text = dotProduct.ReplaceAllStringFunc(text, encodeDotProduct)
		text = strings.ReplaceAll(text, "AVX512VL, AVX512VNNI", "AVX-VNNI")
	}
	if found := needsEVEX.FindString(text); found != "" {
		return fmt.Errorf("%s needs AVX-512: it has %q", name, found)
	}
	return os.WriteFile(name, []byte(text), 0o666)
}

// encodeDotProduct gives VEX.256.66.0F38.W0 opcode /r, with a comment in LLVM's syntax.
func encodeDotProduct(instruction string) string {
	parts := dotProduct.FindStringSubmatch(instruction)
	number := func(s string) int { n, _ := strconv.Atoi(s); return n }
	signed, unsigned, sum := number(parts[2]), number(parts[3]), number(parts[4])
	opcode := map[string]int{"VPDPBUSD": 0x50, "VPDPWSSD": 0x52}[parts[1]]
	extensions := ^sum&8<<4 | 1<<6 | ^signed&8<<2 | 0b00010
	operand := ^unsigned&15<<3 | 0b101
	return fmt.Sprintf("LONG $0x%02x%02x%02xc4; BYTE $0x%02x // {vex} %s %%ymm%d, %%ymm%d, %%ymm%d",
		opcode, operand, extensions, 0xc0|sum&7<<3|signed&7, strings.ToLower(parts[1]), signed, unsigned, sum)
}
