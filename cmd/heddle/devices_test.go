package main

import (
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/backend/backendtest"
)

func TestDevices(t *testing.T) {
	var report struct {
		Devices []struct {
			Name, Backend string
			Memory        int64
		}
		Unavailable map[string]string
	}
	if err := json.Unmarshal([]byte(succeed(t, "devices", "--json")), &report); err != nil {
		t.Fatal(err)
	}
	if last := report.Devices[len(report.Devices)-1]; last.Name != "cpu" || last.Memory <= 0 {
		t.Errorf("the last device is %+v", last)
	}
	reason := report.Unavailable["cuda"]
	if reason == "" && report.Devices[0].Backend != "cuda" {
		t.Errorf("cuda is neither listed nor explained: %+v", report)
	}
	if table := succeed(t, "devices"); !strings.Contains(table, "\ncpu ") || !strings.Contains(table, reason) {
		t.Errorf("the table is\n%s", table)
	}
}

func TestDevicesShowsTheSensorsThatAnswer(t *testing.T) {
	sensors := &backend.Telemetry{UsedMemory: 3 << 29, Utilization: 0.25, Watts: math.NaN(), Joules: math.NaN()}
	backends := []auto.Backend{{Name: "cuda", Devices: []auto.Description{{Info: backend.Info{Name: "cuda:0", ID: "GPU-1"}, Telemetry: sensors}}}}
	var out strings.Builder
	err := errors.Join(printDevices(&out, backends), printDevicesJSON(&out, backends))
	for _, want := range []string{"cuda:0 is GPU-1, 1.5 GiB in use, 25% busy\n", `"telemetry":{"used_memory":1610612736,"utilization":0.25}`} {
		if err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("got %v, and no %q in\n%s", err, want, &out)
		}
	}
}

func TestSelftest(t *testing.T) {
	if out := succeed(t, "selftest", "--device", "cpu", "--run", "^Device/(Info|Buffer)", "-v"); !strings.Contains(out, "ok   Device/Info\n") || !strings.Contains(out, "All 2 cases passed") {
		t.Errorf("the output is\n%s", out)
	}
	fail(t, `unknown device "tpu"`, "selftest", "--device", "tpu")
	fail(t, "cuda:999: ", "selftest", "--device", "cuda:999")
	fail(t, "--run", "selftest", "--run", "(")
	if _, stderr, status := invoke(t, "", "selftest", "--device", "cpu", "--run", "no such case"); status != 1 || !strings.Contains(stderr, "no case ran") {
		t.Errorf("with no case: status %d and %q", status, stderr)
	}
}

type withoutMemory struct{ backend.Device }

func (withoutMemory) Alloc(int64, backend.MemoryKind) (backend.Buffer, error) {
	return nil, errors.New("planted")
}

func TestSelftestNamesEachFailure(t *testing.T) {
	device, err := auto.Open("cpu", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	var out strings.Builder
	options := backendtest.Options{Match: func(name string) bool { return name == "Device/Info" || name == "Device/Buffer" }}
	err = selftest(t.Context(), console{out: &out}, withoutMemory{device}, options, false)
	if err == nil || err.Error() != "1 of 2 cases failed on cpu" || !strings.Contains(out.String(), "FAIL Device/Buffer: planted") {
		t.Errorf("got %v after\n%s", err, &out)
	}
}
