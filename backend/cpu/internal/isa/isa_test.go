package isa

import (
	"slices"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	best := slices.Max(Available())
	wants := map[string]Level{"": best, "generic": Generic, "AVX2": min(best, AVX2), "avx512": min(best, AVX512), "amx": best, "neon": best}
	if best.Arm() {
		wants["AVX2"], wants["avx512"], wants["neon"] = best, best, NEON
	}
	if wants["amx-prefill"] = best; best == AMX {
		wants["amx-prefill"] = AMXPrefill
	}
	for name, want := range wants {
		t.Setenv("HEDDLE_CPU", name)
		if got, err := Choose(); got != want || err != nil {
			t.Errorf("HEDDLE_CPU=%s: got %v, %v; want %v", name, got, err, want)
		}
	}
}

func TestChooseRefusesUnknownName(t *testing.T) {
	t.Setenv("HEDDLE_CPU", "sse9")
	if _, err := Choose(); err == nil || !strings.Contains(err.Error(), `"sse9"`) {
		t.Errorf("got %v, want an error that names the value", err)
	}
}
