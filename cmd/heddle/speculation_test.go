package main

import (
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

func TestSpeculationFlags(t *testing.T) {
	small := testenv.Data(t, "models/stories260K-Q4_K_M.gguf")
	args := []string{"run", "-m", testenv.Data(t, "models/stories260K.gguf"), "--raw", "--seed", "1", "-n", "60", "-p", "Tom had a ball. Tom had a"}
	want := succeed(t, append(args, "--no-speculate")...)
	if got, stderr, _ := invoke(t, "", append(args, "-md", small)...); got != want || !strings.Contains(stderr, "with a draft model") {
		t.Errorf("got %q, want %q: %s", got, want, stderr)
	}
	if _, stderr, status := invoke(t, "", append(args, "-md", small, "--no-speculate")...); status != 1 || !strings.Contains(stderr, "turned off") {
		t.Errorf("both flags gave %d: %s", status, stderr)
	}
}

func TestBenchComparesAStepWithDrafts(t *testing.T) {
	for _, flags := range []string{"", "--verify 3"} {
		args := append([]string{"bench", "-m", tinyModel, "-r", "1", "-p", "0", "-n", "8", "--profile", "--json"}, strings.Fields(flags)...)
		if r := decodeJSON[speedReport](t, succeed(t, args...)); r.Decode <= 0 || (r.Plain > 0) != (flags != "") || r.DecodeKernels == nil {
			t.Errorf("%q gave %+v", flags, r)
		}
	}
}
