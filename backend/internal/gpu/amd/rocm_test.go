package amd_test

import (
	"bytes"
	"debug/elf"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/internal/gpu/amd"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/internal/testenv"
)

var full = flag.Bool("full", false, "compile every module for every target, and run the whole conformance suite on each stand-in")

// realCompiler returns AMD's own compiler, with the version of the runtime beside it.
func realCompiler(t *testing.T) (*amd.Compiler, driver.Version) {
	t.Helper()
	libraries := filepath.Join(testenv.ROCm(t), "lib")
	runtime, err := driver.LoadHIP(filepath.Join(libraries, "libamdhip64.so"))
	if err != nil {
		t.Fatal(err)
	}
	library := filepath.Join(libraries, "libhiprtc.so")
	return &amd.Compiler{Library: library, Build: runtime.Build, Sources: kernels.Sources(), Logger: slog.New(slog.DiscardHandler)}, runtime.Version
}

func targetNamed(name string, version driver.Version) (amd.Target, error) {
	card := driver.Card{Name: "card", Wavefront: 32, AMD: driver.AMDCard{Target: name, TickNanoseconds: 10}}
	if strings.HasPrefix(name, "gfx9") {
		card.Wavefront = 64
	}
	return amd.TargetOf(card, version)
}

// A code object's notes are MessagePack, in which a small number is one byte.
var spills = regexp.MustCompile(`(?s)\.symbol.(\w+)\.kd.*?\.vgpr_spill_count(.)`)

// TestTheRealCompilerTakesEveryKernel takes a target for each kind of matrix core, deals the modules that are
// not hot out among them, and leaves out those with every type, unless -full is given.
func TestTheRealCompilerTakesEveryKernel(t *testing.T) {
	compiler, version := realCompiler(t)
	if folder, err := os.UserCacheDir(); err == nil {
		compiler.Cache = filepath.Join(folder, "heddle-standin", "hip")
	}
	names := []string{"gfx90a", "gfx1030", "gfx1100", "gfx1201"}
	if *full {
		names = append(names, "gfx942")
	}
	for i, name := range names {
		t.Run(name, func(t *testing.T) {
			target, err := targetNamed(name, version)
			if err != nil {
				t.Fatal(err)
			}
			for j, module := range kernels.Sources().AMDModules() {
				hot := strings.HasPrefix(module, "amd/")
				if !*full && (module != kernels.SourceOf(module) || !hot && j%len(names) != i) {
					continue
				}
				code, err := compiler.Compile(target, module)
				if err != nil {
					t.Errorf("%s: %v", module, err)
				} else if hot {
					checkNoSpills(t, module, code)
				}
			}
		})
	}
	for _, name := range amd.TargetNames() {
		if target, tooNew := targetNamed(name, version); *full && tooNew == nil {
			if _, err := compiler.Compile(target, "amd/prefill"); err != nil {
				t.Error(err)
			}
		}
	}
}

func checkNoSpills(t *testing.T, module string, code []byte) {
	t.Helper()
	object, err := elf.NewFile(bytes.NewReader(code))
	if err != nil {
		t.Fatal(err)
	}
	notes, err := object.Section(".note").Data()
	found := spills.FindAllSubmatch(notes, -1)
	if err != nil || len(found) == 0 {
		t.Fatalf("%s describes no kernel: %v", module, err)
	}
	for _, kernel := range found {
		if kernel[2][0] != 0 {
			t.Errorf("%s of %s spills registers", kernel[1], module)
		}
	}
}

func TestATargetThatWouldCrashTheCompilerIsRefused(t *testing.T) {
	for name, want := range map[string]string{"gfx950": "ROCm 6.3 is too old", "gfx803": "kernels only for gfx1030"} {
		if _, err := targetNamed(name, 6030); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestACompilerThatCrashesIsAnError(t *testing.T) {
	compiler, _ := realCompiler(t)
	_, err := compiler.Compile(amd.Target{Name: "gfx950", Wavefront: 64, Cores: amd.MFMA}, "runtime/run")
	if err == nil || !strings.Contains(err.Error(), "crashed") || strings.Contains(err.Error(), "\n") {
		t.Errorf("a target that ROCm 6.3 does not know gives %v", err)
	}
	compiler.Library += ".missing"
	if _, err := compiler.Compile(amd.Target{}, "runtime/run"); err == nil || !strings.Contains(err.Error(), "does not load") {
		t.Errorf("a missing library gives %v", err)
	}
}

func TestTheCache(t *testing.T) {
	compiler, version := realCompiler(t)
	var log bytes.Buffer
	compiler.Cache, compiler.Logger = filepath.Join(t.TempDir(), "new"), slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	target, err := targetNamed("gfx1100", version)
	if err != nil {
		t.Fatal(err)
	}
	expect := func(situation string, compiles bool) []byte {
		t.Helper()
		log.Reset()
		code, err := compiler.Compile(target, "runtime/run")
		if err != nil || !bytes.HasPrefix(code, []byte(elf.ELFMAG)) || (log.Len() > 0) != compiles {
			t.Fatalf("%s: %d bytes, error %v, log %q", situation, len(code), err, &log)
		}
		return code
	}
	if !slices.Equal(expect("empty", true), expect("filled", false)) {
		t.Error("the cache gives other code")
	}
	files, _ := filepath.Glob(filepath.Join(compiler.Cache, "*"))
	if err := os.Truncate(files[0], 1000); err != nil {
		t.Fatal(err)
	}
	expect("cut short", true)
	compiler.Build++
	expect("another runtime", true)
	compiler.Cache = filepath.Join(files[0], "under a file")
	expect("unwritable", true)
}
