package hip

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
)

// hipBLASOf gives the version of hipBLAS in each release of ROCm. That of another
// release would load its own runtime, to which our streams and addresses mean nothing.
var hipBLASOf = map[int]int{6: 2, 7: 3}

// A rocm is an installation, whose libraries are used together.
type rocm struct {
	folder  string // or empty where the system's loader finds them
	major   int
	runtime *driver.Driver
}

func (r rocm) library(name string, version int) string {
	return filepath.Join(r.folder, name+"."+strconv.Itoa(version))
}

// findROCm looks under ROCM_PATH if that is set, and otherwise asks the system's
// loader and then tries the usual folder.
func findROCm() (rocm, error) {
	if runtime.GOOS != "linux" {
		return rocm{}, errors.New("AMD cards are supported only under Linux")
	}
	folders, where := []string{"", "/opt/rocm/lib"}, "on the library path or under /opt/rocm"
	if root := os.Getenv("ROCM_PATH"); root != "" {
		folders, where = []string{filepath.Join(root, "lib")}, "under ROCM_PATH, "+root
	}
	for _, folder := range folders {
		for _, major := range []int{7, 6} {
			r := rocm{folder: folder, major: major}
			name := r.library("libamdhip64.so", major)
			var err error
			if r.runtime, err = driver.LoadHIP(name); err == nil {
				return r, nil
			}
			if _, absent := os.Stat(name); folder != "" && absent == nil {
				return r, fmt.Errorf("ROCm does not load: %w", err)
			}
		}
	}
	return rocm{}, fmt.Errorf("ROCm 6 or 7 is not installed: there is no libamdhip64 %s", where)
}

func (r rocm) cards() (int, error) {
	count, err := r.runtime.Cards()
	if driver.Is(err, driver.NoDevice) || err == nil && count == 0 {
		return 0, fmt.Errorf("ROCm %v is installed, but no AMD card is visible to this process", r.runtime.Version)
	}
	return count, err
}
