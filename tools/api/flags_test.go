package api

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  (\w+) `)
	flagLine    = regexp.MustCompile(`(?m)^  (-[\w-]+)( \S+)?`)
)

// flags lists the binary's commands and their flags, as its help gives them.
func flags(t *testing.T) (lines []string) {
	binary := filepath.Join(t.TempDir(), "heddle.exe")
	output(t, "go", "build", "-o", binary, "./cmd/heddle")
	for _, command := range commandLine.FindAllStringSubmatch(output(t, binary, "help"), -1) {
		lines = append(lines, "heddle "+command[1])
		for _, flag := range flagLine.FindAllStringSubmatch(output(t, binary, "help", command[1]), -1) {
			line := "heddle " + command[1] + " " + flag[1]
			if flag[2] != "" {
				line += " VALUE"
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}
