package auto

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/absent"
)

func TestNames(t *testing.T) {
	for _, name := range []string{"cpu", "CPU", "cpu:0"} {
		device, err := Open(name, &Options{Threads: 1})
		if err != nil {
			t.Fatal(err)
		}
		if info := device.Info(); info.Name != "cpu" || info.Processors != 1 {
			t.Errorf("%q gave %+v", name, info)
		}
		device.Close()
	}
	for name, want := range map[string]string{
		"gpu": "unknown device", "cuda:": "unknown device", "cuda:-1": "unknown device", "cuda:x": "unknown device",
		"cuda:99999999999": "unknown device", "cpu:1": "one device", "cuda:999": "cuda:999: ",
	} {
		if _, err := Open(name, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", name, err, want)
		}
	}
}

func TestParse(t *testing.T) {
	for name, want := range map[string]unit{
		"cuda": {}, "cuda:3": {index: 3}, "cuda:1/2of7": {index: 1, share: 2, shares: 7}, "cuda/1of2": {share: 1, shares: 2},
		"GPU-8f6d": {uuid: "GPU-8f6d"}, "cuda:MIG-a-b": {uuid: "MIG-a-b"}, "gpu-8F/1of2": {uuid: "gpu-8F", share: 1, shares: 2},
	} {
		if backend, got, ok := parse(name); !ok || backend != "cuda" || got != want {
			t.Errorf("%q is %s %+v", name, backend, got)
		}
	}
	for _, name := range []string{"cuda:0/", "cuda:0/2", "cuda:0/0of0", "cuda:0/1of2/1of2", "GPU-", "cuda:GPU-xyz", ":0"} {
		if _, got, ok := parse(name); ok {
			t.Errorf("%q is %+v", name, got)
		}
	}
}

// A card is the CPU under another name.
type card struct {
	backend.Device
	closed *int
}

func (card) Info() backend.Info { return backend.Info{Name: "card:0"} }

func (c card) Close() error {
	*c.closed++
	return c.Device.Close()
}

func logTo(log *strings.Builder) *Options {
	return &Options{Logger: slog.New(slog.NewTextHandler(log, nil))}
}

func TestAutoSaysWhatItPassedOver(t *testing.T) {
	defer func(original []kind) { kinds = original }(kinds)
	kinds = []kind{
		{"absent", func() (int, error) { return 0, absent.Errorf("no driver") }, nil},
		{"stale", func() (int, error) { return 0, errors.New("an old driver") }, nil},
		{"broken", func() (int, error) { return 1, nil }, func(unit, Options) (backend.Device, error) { return nil, errors.New("too old") }},
		kinds[len(kinds)-1],
	}
	var log strings.Builder
	device, err := Open("auto", logTo(&log))
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	if got := log.String(); strings.Count(got, "\n") != 2 || !strings.Contains(got, `backend=stale reason="an old driver"`) || !strings.Contains(got, `reason="too old"`) {
		t.Errorf("the log should have the two failures:\n%s", got)
	}
	if list := List(); list[0].Err == nil || list[2].Err == nil || list[3].Err != nil || len(list[3].Devices) != 1 {
		t.Errorf("List gave %+v", list)
	}
}

func TestLoadGoesOnFromADeviceThatFails(t *testing.T) {
	defer func(original []kind) { kinds = original }(kinds)
	var closed int
	kinds = []kind{{"card", func() (int, error) { return 1, nil }, func(unit, Options) (backend.Device, error) {
		d, err := openCPU(unit{}, Options{})
		return card{d, &closed}, err
	}}, kinds[len(kinds)-1]}
	for _, c := range []struct {
		list, failure string
		goesOn        bool
	}{{"auto", "card:0: a kernel failed", true}, {"auto", "the file is cut short", false}, {"card", "card:0: a kernel failed", false}} {
		var log strings.Builder
		closed = 0
		devices, err := Load(c.list, logTo(&log), func(devices []backend.Device) error {
			if devices[0].Info().Host {
				return nil
			}
			return errors.New(c.failure)
		})
		closeAll(devices)
		if closed != 1 || (err == nil) != c.goesOn || (len(devices) == 1) != c.goesOn || strings.Contains(log.String(), c.failure) != c.goesOn {
			t.Errorf("%+v: %d devices, %d closed, the error %v and the log %q", c, len(devices), closed, err, &log)
		}
	}
}

// purego alone makes a binary dynamic.
func TestTheNogpuTagLeavesOutNativeLibraries(t *testing.T) {
	for tags, want := range map[string]bool{"": true, "nogpu": false} {
		list := exec.Command("go", "list", "-deps", "-tags="+tags, "../../cmd/heddle")
		list.Env = append(os.Environ(), "GOOS=linux", "GOARCH=amd64")
		packages, err := list.Output()
		if err != nil || strings.Contains(string(packages), "/purego") != want {
			t.Errorf("with tags %q, the binary should import purego: %v (%v)", tags, want, err)
		}
	}
}
