package onnx_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/internal/onnxcase"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/tensor"
)

const threads = 2

// A contest has a model open in heddle, and in ONNX Runtime in another process.
type contest struct {
	model *onnx.Model
	peer  func(request string) time.Duration
}

func newContest(b *testing.B, folder string) contest {
	path, device := filepath.Join(folder, "model.onnx"), must(cpu.Open(&cpu.Options{Threads: threads}))
	m := must(onnx.Open(b.Context(), path, &onnx.Options{Devices: []backend.Device{device}}))
	peer := exec.Command(testenv.Python(b), "testdata/peer.py", path, strconv.Itoa(threads))
	peer.Stderr = os.Stderr
	requests, replies := must(peer.StdinPipe()), bufio.NewReader(must(peer.StdoutPipe()))
	if err := peer.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		requests.Close()
		peer.Wait()
		m.Close()
		device.Close()
	})
	return contest{m, func(request string) (took time.Duration) {
		fmt.Fprintln(requests, request)
		must(fmt.Fscanln(replies, &took))
		return took
	}}
}

// race reports the median times of the two, which take turns, and the median of their ratios.
func (c contest) race(b *testing.B, request string, feeds ...tensors) {
	own := func() time.Duration {
		start := time.Now()
		for _, feed := range feeds {
			must(c.model.Run(b.Context(), feed))
		}
		return time.Since(start)
	}
	// Short runs come in bursts, so that each side has its weights in the cache, as in a server.
	own()
	c.peer(request)
	burst := 1 + int(200*time.Millisecond/c.peer(request))
	turn := func(run func() time.Duration) float64 {
		time.Sleep(2 * time.Millisecond) // for the other side's threads to stop spinning
		var times []float64
		for range burst {
			times = append(times, run().Seconds()*1e3)
		}
		return median(times)
	}
	var ours, theirs, ratios []float64
	for b.Loop() {
		a, z := turn(own), turn(func() time.Duration { return c.peer(request) })
		ours, theirs, ratios = append(ours, a), append(theirs, z), append(ratios, z/a)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours), "heddle-ms")
	b.ReportMetric(median(theirs), "runtime-ms")
	b.ReportMetric(median(ratios), "speedup")
}

func median(x []float64) float64 { return slices.Sorted(slices.Values(x))[len(x)/2] }

// published leaves out the model that is only a test's.
func published(b *testing.B) []string {
	return slices.DeleteFunc(cases(b, "published"), func(folder string) bool { return filepath.Base(folder) == "kokoro-given-phases" })
}

func BenchmarkPublished(b *testing.B) {
	for _, folder := range published(b) {
		b.Run(filepath.Base(folder), func(b *testing.B) {
			c := newContest(b, folder)
			for i, set := range onnxcase.Sets(b, folder) {
				b.Run(strconv.Itoa(i), func(b *testing.B) { c.race(b, set.Folder, set.Inputs) })
			}
		})
	}
}

func sentence(length int) tensors {
	fill := func(x int64) *tensor.Tensor { return of(slices.Repeat([]int64{x}, length), 1, length) }
	return tensors{"input_ids": fill(2000), "attention_mask": fill(1), "token_type_ids": fill(0)}
}

// BenchmarkLengths gives MiniLM more lengths in a row than it keeps programs for, so each run compiles.
func BenchmarkLengths(b *testing.B) {
	const lengths = 200
	c := newContest(b, filepath.Join(filepath.Dir(cases(b, "published")[0]), "minilm"))
	var feeds []tensors
	for length := range lengths {
		feeds = append(feeds, sentence(1+length))
	}
	c.race(b, strconv.Itoa(lengths), feeds...)
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc)/1e6, "heap-MB")
}

// BenchmarkNewShape times what a run spends on a shape that it has no program for.
func BenchmarkNewShape(b *testing.B) {
	for _, folder := range published(b) {
		b.Run(filepath.Base(folder), func(b *testing.B) {
			m := must(onnx.Open(b.Context(), filepath.Join(folder, "model.onnx"), &onnx.Options{Shapes: 1}))
			defer m.Close()
			timed := func(feed tensors) float64 {
				start := time.Now()
				must(m.Run(b.Context(), feed))
				return time.Since(start).Seconds() * 1e3
			}
			sets := onnxcase.Sets(b, folder)
			feed, other := sets[0].Inputs, sets[1].Inputs
			timed(feed)
			var extra []float64
			for b.Loop() {
				timed(other)
				extra = append(extra, timed(feed)-timed(feed))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(extra), "ms")
		})
	}
}
