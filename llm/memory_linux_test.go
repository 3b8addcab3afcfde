//go:build !race

package llm_test

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

func TestPeakMemoryIsThePlans(t *testing.T) {
	const alone = "HEDDLE_TEST_ALONE"
	if testing.Short() {
		t.Skip("loads a model of a billion parameters")
	}
	if os.Getenv(alone) == "" { // a peak belongs to a whole process
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), alone+"=1")
		output, err := child.CombinedOutput()
		if t.Logf("%s", output); err != nil {
			t.Error(err)
		}
		return
	}
	peak := func() int64 {
		status := must(os.ReadFile("/proc/self/status"))(t)
		return 1024 * must(strconv.ParseInt(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 10, 64))(t)
	}
	before, image := peak(), must(modeltest.Image("llama-1b:q4_k_m"))(t)
	m := load(t, must(gguf.NewFile(image, image.Size()))(t), &llm.Options{Context: 544, Cache: 544})
	tokensOf(t, m.GenerateTokens(t.Context(), randomTokens(1, 540), &llm.GenerateOptions{IgnoreEnd: true})) // touches all that is reserved

	plan, after := m.Plan().Memory[0], peak()
	t.Logf("the file has %d MB and the plan %d MB, of which %d are cache; the peak went from %d MB to %d",
		image.Size()/1e6, plan.Total()/1e6, plan.Cache/1e6, before/1e6, after/1e6)
	if after > image.Size()+plan.Cache+150e6 {
		t.Error("the peak is more than the file, the cache and 150 MB")
	}
	if share := float64(plan.Total()) / float64(after-before); share < 0.95 || share > 1.05 {
		t.Errorf("the plan is %.3f of what was measured", share)
	}
}
