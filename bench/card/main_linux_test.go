package card

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
)

// findings holds the table's rows, by test.
var findings = struct {
	sync.Mutex
	rows map[string]string
}{rows: map[string]string{}}

func TestMain(m *testing.M) {
	if task, ok := tasks[os.Getenv(taskVariable)]; ok {
		if err := task(os.Args[1:]); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	m.Run()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, name := range slices.Sorted(maps.Keys(findings.rows)) {
		fmt.Fprintf(table, "%s\t%s\n", name, findings.rows[name])
	}
	table.Flush()
}

// tasks are what a copy of this binary does when a check needs a process of its own.
var tasks = map[string]func(args []string) error{"first-token": firstToken, "suite": suiteShare}

const taskVariable = "HEDDLE_CARD_TASK"

// runTask runs a command line that starts this binary, and returns its output.
func runTask(ctx context.Context, task string, commandLine ...string) (string, error) {
	command := exec.CommandContext(ctx, commandLine[0], commandLine[1:]...)
	// A sanitizer's child must end with it.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	command.Env = append(os.Environ(), taskVariable+"="+task)
	output, err := command.CombinedOutput()
	return string(output), err
}

// A check is a test with a row in the table.
type check struct {
	*testing.T
	notes []string
}

// begin skips the test if there is no card.
func begin(t *testing.T) *check {
	if _, err := cuda.Count(); err != nil {
		t.Skip(err)
	}
	c, start := &check{T: t}, time.Now()
	t.Cleanup(func() {
		verdict := "ok"
		if t.Failed() {
			verdict = "FAIL"
		} else if t.Skipped() {
			verdict = "skipped"
		}
		findings.Lock()
		defer findings.Unlock()
		findings.rows[strings.TrimPrefix(t.Name(), "Test")] = fmt.Sprintf("%s\t%.1f s\t%s", verdict, time.Since(start).Seconds(), strings.Join(c.notes, "; "))
	})
	return c
}

// beginParallel is begin for a check that can share the card with others.
func beginParallel(t *testing.T) *check {
	t.Parallel()
	return begin(t)
}

func (c *check) note(format string, args ...any) {
	c.notes = append(c.notes, fmt.Sprintf(format, args...))
}

func (c *check) must(errs ...error) {
	c.Helper()
	if err := cmp.Or(errs...); err != nil {
		c.Fatal(err)
	}
}

func (c *check) gpu(options cuda.Options) backend.Device {
	c.Helper()
	return c.keep(cuda.Open(&options))
}

func (c *check) cpu() backend.Device {
	c.Helper()
	return c.keep(cpu.Open(nil))
}

// keep closes a device when the check ends.
func (c *check) keep(device backend.Device, err error) backend.Device {
	c.Helper()
	c.must(err)
	c.Cleanup(func() { device.Close() })
	return device
}

// modelName returns the name of a synthetic Q4_K_M model.
func modelName(shape string) string { return shapeName(shape) + ":q4_k_m" }

func shapeName(shape string) string {
	if testing.Short() {
		return "llama-tiny"
	}
	return shape
}

func (c *check) synthetic(name string) *gguf.File {
	c.Helper()
	file, err := gguf.OpenFS(synthetic.FS(), name)
	c.must(err)
	c.Cleanup(func() { file.Close() })
	return file
}
