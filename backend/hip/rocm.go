package hip

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/heddle/heddle/backend/internal/absent"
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
		return rocm{}, absent.Errorf("AMD cards are supported only under Linux")
	}
	folders, where := append([]string{""}, librariesUnder("/opt/rocm")...), "on the library path or under /opt/rocm"
	if root := os.Getenv("ROCM_PATH"); root != "" {
		folders, where = librariesUnder(root), "under ROCM_PATH, "+root
	}
	var broken error
	for _, folder := range folders {
		for _, major := range []int{7, 6} {
			r := rocm{folder: folder, major: major}
			var err error
			if r.runtime, err = driver.LoadHIP(r.library("libamdhip64.so", major)); err == nil {
				return r, nil
			}
			if broken == nil && !absent.Is(err) {
				broken = fmt.Errorf("ROCm does not load: %w", err)
			}
		}
	}
	return rocm{}, cmp.Or(broken, absent.Errorf("ROCm 6 or 7 is not installed: there is no libamdhip64 %s", where))
}

// librariesUnder returns root/lib and then each root/core-X.Y/lib, newest first.
func librariesUnder(root string) []string {
	cores, _ := fs.Glob(os.DirFS(root), "core-*") // the pattern is valid
	release := func(core string) []int {
		var major, minor int
		_, _ = fmt.Sscanf(core, "core-%d.%d", &major, &minor) // a part that is missing stays 0
		return []int{major, minor}
	}
	slices.SortFunc(cores, func(a, b string) int { return slices.Compare(release(b), release(a)) })
	folders := []string{filepath.Join(root, "lib")}
	for _, core := range cores {
		folders = append(folders, filepath.Join(root, core, "lib"))
	}
	return folders
}

func (r rocm) cards() (int, error) {
	count, err := r.runtime.Cards()
	if driver.Is(err, driver.NoDevice) || err == nil && count == 0 {
		return 0, fmt.Errorf("ROCm %v is installed, but no AMD card is visible to this process", r.runtime.Version)
	}
	return count, err
}
