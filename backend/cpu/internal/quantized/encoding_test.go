package quantized

import (
	"encoding/binary"
	"encoding/hex"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

// Instructions that Go's assembler lacks are written as numbers, each with its
// text in a comment. LLVM must make the same numbers of that text.
func TestSpelledOutInstructions(t *testing.T) {
	assembler := testenv.Tool(t, "llvm-mc")
	spelled := regexp.MustCompile(`(?:WORD|LONG) \$0x(\w{8})((?:; BYTE \$0x\w\w)*) // (.*)`)
	encoded := regexp.MustCompile(`encoding: \[(.*)\]`)
	for file, flags := range map[string][]string{
		"kernels_arm64.s":            {"-triple=aarch64", "-mattr=+dotprod,+i8mm"},
		"../vec/kernels_arm64.s":     {"-triple=aarch64"},
		"../vec/kernels_amx_amd64.s": {"-triple=x86_64"},
		"kernels_avxvnni_amd64.s":    {"-triple=x86_64"},
		"kernels_amx_amd64.s":        {"-triple=x86_64"},
	} {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		instructions := spelled.FindAllStringSubmatch(string(source), -1)
		var text strings.Builder
		for _, in := range instructions {
			text.WriteString(in[3] + "\n")
		}
		cmd := exec.Command(assembler, append(flags, "-show-encoding")...)
		cmd.Stdin = strings.NewReader(text.String())
		output, err := cmd.CombinedOutput()
		encodings := encoded.FindAllStringSubmatch(string(output), -1)
		if err != nil || len(instructions) == 0 || len(encodings) != len(instructions) {
			t.Fatalf("%s: %d encodings for %d instructions: %v\n%.500s", file, len(encodings), len(instructions), err, output)
		}
		for i, in := range instructions {
			word, _ := strconv.ParseUint(in[1], 16, 32)
			got := hex.EncodeToString(binary.LittleEndian.AppendUint32(nil, uint32(word))) + strings.ReplaceAll(in[2], "; BYTE $0x", "")
			if want := strings.NewReplacer("0x", "", ",", "").Replace(encodings[i][1]); got != want {
				t.Fatalf("%s: %s is %s, want %s", file, in[3], got, want)
			}
		}
	}
}

// A goroutine may be on another thread at its next call, and a thread that keeps
// tiles is slower to switch and cannot sleep deeply.
func TestNoTileOutlivesACall(t *testing.T) {
	tiles := regexp.MustCompile(`// (ldtilecfg|tilerelease|t\w+ .*tmm)|\bRET\b`)
	sound := regexp.MustCompile(`^((RET )+|(ldtilecfg (tmm )+)+tilerelease RET )$`)
	for _, file := range []string{"kernels_amx_amd64.s", "../vec/kernels_amx_amd64.s"} {
		source, err := os.ReadFile(file)
		if err != nil || !strings.Contains(string(source), "tmm") {
			t.Fatalf("%s has no tiles: %v", file, err)
		}
		for _, function := range strings.Split(string(source), "\nTEXT ")[1:] {
			var events strings.Builder
			for _, event := range tiles.FindAllString(function, -1) {
				if event = strings.TrimPrefix(event, "// "); strings.HasSuffix(event, "tmm") {
					event = "tmm"
				}
				events.WriteString(event + " ")
			}
			if !sound.MatchString(events.String()) {
				t.Errorf("%.40s does not both configure and release its tiles", function)
			}
		}
	}
}
