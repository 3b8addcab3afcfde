package amd

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

// A Compiler turns modules into code objects, and keeps them on disk.
type Compiler struct {
	Library string // the path or name of libhiprtc
	Build   int    // of the runtime that the library came with
	Cache   string // a folder, which need not exist or be writable; none if empty
	Sources kernels.Tree
	Logger  *slog.Logger
}

// Compile returns a module's code.
func (c *Compiler) Compile(target Target, module string) ([]byte, error) {
	unit, err := c.Sources.Unit(module+".cu", "hip")
	if err != nil {
		return nil, err
	}
	options := append(target.Macros(), "--offload-arch="+target.Name, "-std=c++20", "-O3", "-fno-strict-aliasing", "-w")
	name := strings.Join([]string{filepath.Base(module), target.Name, unit.Hash(append(options, module, strconv.Itoa(c.Build))...)}, "-")
	if code, ok := c.recall(name); ok {
		return code, nil
	}
	c.Logger.Debug("compiling", "module", module, "target", target.Name)
	code, err := job{c.Library, module + ".cu", unit, options}.run()
	if err != nil {
		return nil, fmt.Errorf("compiling for %s: %w", target.Name, err)
	}
	if err := c.keep(name, code); err != nil {
		c.Logger.Debug("compiled kernels cannot be kept", "reason", err)
	}
	return code, nil
}

// A file in the cache ends in the SHA-256 of its code, since the runtime trusts
// what it is given and a file may have been cut short.
func withChecksum(code []byte) []byte {
	sum := sha256.Sum256(code)
	return slices.Concat(code, sum[:])
}

func (c *Compiler) recall(name string) (code []byte, ok bool) {
	if c.Cache == "" {
		return nil, false
	}
	file, err := os.ReadFile(filepath.Join(c.Cache, name))
	code = file[:max(len(file)-sha256.Size, 0)]
	return code, err == nil && bytes.Equal(file, withChecksum(code))
}

// keep needs no lock: a reader that meets half a file compiles for itself.
func (c *Compiler) keep(name string, code []byte) error {
	if c.Cache == "" {
		return nil
	}
	return cmp.Or(os.MkdirAll(c.Cache, 0o700), os.WriteFile(filepath.Join(c.Cache, name), withChecksum(code), 0o600))
}
