package bench_test

import (
	"flag"
	"io"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
)

var (
	deviceName = flag.String("device", "cpu", "the `device` to measure, such as cpu or cuda:0")
	threads    = flag.Int("threads", 0, "the CPU's `workers` (default: its physical cores)")
)

// openDevice returns the device that the flags name, until the benchmark ends.
func openDevice(b testing.TB) backend.Device {
	device, err := auto.Open(*deviceName, &auto.Options{Threads: *threads})
	check(b, err)
	closeLater(b, device)
	return device
}

func check(b testing.TB, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func closeLater(b testing.TB, c io.Closer) { b.Cleanup(func() { check(b, c.Close()) }) }
