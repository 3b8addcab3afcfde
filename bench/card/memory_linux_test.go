package card

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
)

const megabyte = 1_000_000

// A start is what a process reports of itself at its first token.
type start struct {
	Opened, Loaded, Token  time.Time
	HostPeak               int64 // resident bytes
	FreeAtOpen, DeviceFree int64
	Planned                llm.Memory
}

func TestFirstToken(t *testing.T) {
	c := begin(t)
	path := c.writeModel(modelName("llama-8b"))
	free := c.gpu(cuda.Options{}).Info().FreeMemory
	began := time.Now()
	output, err := runTask(t.Context(), "first-token", os.Args[0], path)
	var s start
	if err != nil || json.Unmarshal([]byte(output), &s) != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	overhead := free - s.DeviceFree - s.Planned.Weights - s.Planned.Cache
	c.note("%.2f s (card open at %.2f, model at %.2f)", s.Token.Sub(began).Seconds(), s.Opened.Sub(began).Seconds(), s.Loaded.Sub(began).Seconds())
	c.note("host peak %d MB; device: weights %d + cache %d + %d MB, of which the context is %d and scratch %d",
		s.HostPeak/megabyte, s.Planned.Weights/megabyte, s.Planned.Cache/megabyte, overhead/megabyte, (free-s.FreeAtOpen)/megabyte, s.Planned.Scratch/megabyte)
	if s.HostPeak > 500*megabyte || overhead > 1000*megabyte {
		t.Error("it takes more than 500 MB of the host, or more than 1 GB of the device beyond weights and cache")
	}
}

// writeModel puts a synthetic model in a file, and so in the page cache.
func (c *check) writeModel(name string) string {
	source, err := synthetic.FS().Open(name)
	c.must(err)
	image := source.(interface {
		io.ReaderAt
		Size() int64
	})
	file, err := os.Create(filepath.Join(c.TempDir(), "model.gguf"))
	c.must(err)
	failures := make([]error, runtime.GOMAXPROCS(0))
	share := image.Size()/int64(len(failures)) + 1
	var writers sync.WaitGroup
	for i := range failures {
		offset := int64(i) * share
		writers.Go(func() {
			_, failures[i] = io.CopyBuffer(io.NewOffsetWriter(file, offset), io.NewSectionReader(image, offset, share), make([]byte, 4<<20))
		})
	}
	writers.Wait()
	c.must(errors.Join(failures...), file.Close())
	return file.Name()
}

// firstToken does what a program's first request does, and prints a start.
func firstToken(args []string) error {
	var s start
	device, err := cuda.Open(nil)
	if err != nil {
		return err
	}
	s.Opened, s.FreeAtOpen = time.Now(), device.Info().FreeMemory
	m, err := llm.Open(context.Background(), args[0], &llm.Options{Devices: []backend.Device{device}})
	if err != nil {
		return err
	}
	s.Loaded = time.Now()
	if err := generate(m); err != nil {
		return err
	}
	s.Token, s.DeviceFree, s.Planned = time.Now(), device.Info().FreeMemory, m.Plan().Memory[0]
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return err
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscan(peak, &s.HostPeak); err != nil {
		return err
	}
	s.HostPeak <<= 10
	return json.NewEncoder(os.Stdout).Encode(s)
}

func generate(m *llm.Model) error {
	_, err := llm.Collect(m.Generate(context.Background(), "Once upon a time", &llm.GenerateOptions{MaxTokens: 1, IgnoreEnd: true}))
	return err
}

func TestOutOfMemory(t *testing.T) {
	c := begin(t)
	device := c.gpu(cuda.Options{})
	const left = 1000 * megabyte
	ballast, err := device.Alloc(device.Info().FreeMemory-left, backend.Local)
	c.must(err)
	defer ballast.Close()
	_, allocErr := device.Alloc(2*left, backend.Local)
	// Before it refuses, the driver gives up what it has kept from earlier work.
	free := device.Info().FreeMemory
	_, loadErr := llm.Load(t.Context(), c.synthetic("llama-8b:q4_k_m"), &llm.Options{Devices: []backend.Device{device}})
	for _, err := range []error{allocErr, loadErr} {
		if lack, ok := errors.AsType[*backend.MemoryError](err); !ok || lack.Needed < 2*left || lack.Free != free {
			t.Errorf("with %d bytes free: %v", free, err)
		}
	}
	c.must(generate(c.load(c.synthetic("llama-tiny:q4_k_m"), device, chunkTokens)))
	c.note("%v; then a small model runs", allocErr)
}

func TestFiftyOpens(t *testing.T) {
	c := begin(t)
	watcher, file := c.gpu(cuda.Options{}), c.synthetic("llama-tiny:q4_k_m")
	cycle := func() (free int64, goroutines int) {
		device, err := cuda.Open(nil)
		c.must(err)
		m, err := llm.Load(t.Context(), file, &llm.Options{Devices: []backend.Device{device}, Context: 64, Parallel: 2})
		c.must(err)
		c.must(generate(m), m.Close(), device.Close())
		return watcher.Info().FreeMemory, runtime.NumGoroutine()
	}
	// The driver keeps some of what the first use of a kernel makes it allocate.
	free, goroutines := cycle()
	for range 49 {
		cycle()
	}
	freeAfter, goroutinesAfter := cycle()
	c.note("device and model: %d bytes of the card lost, %d goroutines gained", free-freeAfter, goroutinesAfter-goroutines)
	// The last cycle's thread and engine may still be on their way out.
	if freeAfter < free || goroutinesAfter > goroutines+2 {
		t.Fail()
	}
}
