// Package kernels holds the sources of the GPU kernels. Each .cu file is a
// module, which is compiled and loaded on its own; port.cuh says what it may use.
package kernels

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

//go:embed *.cuh */*.cu */*.cuh
var sources embed.FS

// A Tree is a folder of sources that include each other.
type Tree struct{ fs.FS }

// Sources returns the kernel tree.
func Sources() Tree { return Tree{sources} }

// Modules returns the name of each module for NVIDIA cards: its path without ".cu",
// and for some also the name that [ModuleFor] gives.
func (t Tree) Modules() []string { return t.modulesBut("amd/") }

// AMDModules is like [Tree.Modules] for AMD cards, whose hot products are under amd/.
func (t Tree) AMDModules() []string {
	return t.modulesBut("matrix/matvec", "matrix/gemm", "matrix/prepare", "experts/grouped", "ops/decode", "ops/merge", "ops/prefill", "ops/uncached", "ops/chunk", "ops/latent_tiles")
}

func (t Tree) modulesBut(prefixes ...string) (modules []string) {
	files, _ := fs.Glob(t, "*/*.cu") // the pattern is valid
	for _, file := range files {
		if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(file, prefix) }) {
			module := strings.TrimSuffix(file, ".cu")
			modules = append(modules, module)
			if unit, _ := t.Unit(file, "standin"); unit[formatsFile] != nil { // a fault shows when it is compiled
				modules = append(modules, module+allTypes)
			}
		}
	}
	return modules
}

// A Unit is a source file with all that it includes, by path.
type Unit map[string][]byte

var include = regexp.MustCompile(`(?m)^\s*#\s*include "([^"]+)"`)

// Unit gathers a file and what it includes, except for the ports of other
// platforms, so that a change to one port leaves the others' code current.
func (t Tree) Unit(file, platform string) (Unit, error) {
	unit := Unit{}
	if source, all := strings.CutSuffix(file, allTypes+".cu"); all {
		unit[file] = fmt.Appendf(nil, "#include %q\n", source+".cu")
		return unit, t.gather(unit, source+".cu", platform)
	}
	err := t.gather(unit, file, platform)
	unit.KeepTypes(commonTypes)
	return unit, err
}

func (t Tree) gather(unit Unit, file, platform string) error {
	foreign := path.Dir(file) == "port" && !strings.HasPrefix(path.Base(file), platform) || path.Dir(file) == "amd" && platform == "cuda"
	if unit[file] != nil || foreign {
		return nil
	}
	text, err := fs.ReadFile(t, file)
	if err != nil {
		return err
	}
	unit[file] = text
	for _, match := range include.FindAllSubmatch(text, -1) {
		name := string(match[1])
		beside := path.Join(path.Dir(file), name)
		if _, err := fs.Stat(t, beside); err == nil {
			name = beside
		}
		if err := t.gather(unit, name, platform); err != nil {
			return err
		}
	}
	return nil
}

// Hash identifies the unit together with the way that it is compiled. It is
// the same in a checkout that has CRLF line ends.
func (u Unit) Hash(how ...string) string {
	text := fmt.Sprintf("%q %s", how, map[string][]byte(u)) // fmt sorts the keys
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n"))))
}

// Write puts the unit's files under a folder, for a compiler to read.
func (u Unit) Write(folder string) error {
	for file, text := range u {
		file = filepath.Join(folder, filepath.FromSlash(file))
		if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(file, text, 0o666); err != nil {
			return err
		}
	}
	return nil
}
