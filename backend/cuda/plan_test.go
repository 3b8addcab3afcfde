package cuda

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/internal/testenv"
)

// The binary is run as a user would run it, since only here can it be given cards.
func TestThePlanOfA70BModelOnCardsOf24GB(t *testing.T) {
	environment := append(standin.Environment(t, 2), "STANDIN_MEMORY=24000000000", "HEDDLE_CUDA_KERNELS="+standinKernels(t, "runtime/run"))
	heddle := filepath.Join(t.TempDir(), "heddle")
	if output, err := exec.Command(testenv.Tool(t, "go"), "build", "-o", heddle, "../../cmd/heddle").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for _, c := range []struct {
		flags  string
		layers []int
		stderr string
	}{
		{"--device cuda:0,cuda:1", []int{40, 40}, ""},
		{"--device cuda:0,cuda:1 --split-mode tensor", []int{80, 80}, ""},
		{"--device cuda:0 -ngl 79", []int{1, 79}, "are missing"},
		{"--device cuda:0", []int{80}, "are missing"},
	} {
		var stderr strings.Builder
		command := exec.Command(heddle, strings.Fields("inspect --plan --json synthetic:llama-70b:q4_k_m "+c.flags)...)
		command.Env, command.Stderr = environment, &stderr
		output, err := command.Output()
		var plan struct{ Devices []struct{ Layers int } }
		if err := json.Unmarshal(output, &plan); err != nil {
			t.Fatalf("%s: %v: %s", c.flags, err, &stderr)
		}
		var layers []int
		for _, d := range plan.Devices {
			layers = append(layers, d.Layers)
		}
		if t.Logf("%s: %s%s", c.flags, output, &stderr); !slices.Equal(layers, c.layers) || (err == nil) != (c.stderr == "") || !strings.Contains(stderr.String(), c.stderr) {
			t.Errorf("%s: %v; want the layers %v and %q", c.flags, err, c.layers, c.stderr)
		}
	}
}
