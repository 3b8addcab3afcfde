package standin

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/view"
)

// A stand-in that lets a faulty kernel pass would make every other test worthless.
func TestFaultsAreExposed(t *testing.T) {
	const wrong = "the result is wrong"
	for planted, want := range []string{"", wrong, wrong, "out of bounds", "misaligned", "not reached by all", "await_inputs"} {
		got := ""
		if reversed, err := reverse(t, int64(planted)); err != nil {
			got = err.Error()
		} else if !reversed {
			got = wrong
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("fault %d gave %q, want %q", planted, got, want)
		}
	}
}

// reverse runs testdata/faults.cu on a new card, and reports whether it did its job.
func reverse(t *testing.T, planted int64) (bool, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	card := NewCard(t, Options{})
	cuda := must(driver.Load(card.library.path))
	context := must(cuda.Bind(must(cuda.Card(card.index))))
	defer context.Release()
	stream := must(context.NewStream())
	defer stream.Close()

	unit := must(kernels.Sources().Unit("tile.cuh", platform))
	unit["faults.cu"] = must(os.ReadFile("testdata/faults.cu"))
	module := must(context.LoadModule(must(buildModule(unit, "faults"))))
	defer context.UnloadModule(module)

	memory := must(context.AllocPinned(64 * 4))
	defer context.FreePinned(memory)
	numbers := view.As[float32](memory)
	want := make([]float32, len(numbers))
	for i := range numbers {
		numbers[i], want[63-i] = float32(i), float32(i)
	}
	l := &launch.Launch{Grid: launch.Grid{1}, Threads: 64, Shared: len(memory), Params: [2]int64{int64(memory.Pointer()), planted}}
	err := cmp.Or(stream.Launch(must(context.Kernel(module, "reverse")), l, false), stream.Wait())
	return slices.Equal(numbers, want), err
}

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}
