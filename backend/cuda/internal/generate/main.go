// Generate compiles the GPU kernels with nvcc, and compresses them with zstd. It builds
// only the modules whose source has changed, and keeps what it builds in the user's cache.
package main

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/heddle/heddle/backend/cuda/internal/code"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/tensor"
)

var (
	out     = flag.String("o", "", "the `folder` to fill")
	only    = flag.String("targets", "", "a `list` such as sm_90a,compute_80 (default all that are embedded)")
	pattern = flag.String("modules", "", "update only the modules that match this `regexp`")
	kept    = flag.String("types", "", "the weight types to compile in, a `list` such as q4_k,q6_k (default all)")
	verbose = flag.Bool("v", false, "print each kernel's registers and spills")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *out == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	targets, err := chooseTargets(*only)
	if err == nil {
		err = generate(*out, targets)
	}
	if err != nil {
		log.Fatal(err)
	}
}

var everyTarget = slices.Concat(code.Targets, code.Extras)

func chooseTargets(list string) (targets []code.Target, err error) {
	if list == "" {
		return code.Targets, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(everyTarget, func(t code.Target) bool { return t.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown target %q", name)
		}
		targets = append(targets, everyTarget[i])
	}
	return targets, nil
}

func generate(out string, targets []code.Target) error {
	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		return err
	}
	types, err := kernels.ParseTypes(*kept)
	if err != nil {
		return err
	}
	modules := kernels.Sources().Modules()
	if err := cmp.Or(os.MkdirAll(out, 0o777), removeOrphans(out, modules)); err != nil {
		return err
	}
	failures := make([]error, len(modules))
	processors := make(chan struct{}, runtime.GOMAXPROCS(0))
	var builds sync.WaitGroup
	for i, module := range modules {
		if !wanted.MatchString(module) || !serves(module, types) {
			continue
		}
		processors <- struct{}{}
		builds.Go(func() {
			failures[i] = update(out, targets, module, types)
			<-processors
		})
	}
	builds.Wait()
	return errors.Join(failures...)
}

// serves reports whether weights of the given types, or of any if there are none, may need a module.
func serves(module string, types []tensor.Type) bool {
	return module == kernels.SourceOf(module) || len(types) == 0 || slices.ContainsFunc(types, func(t tensor.Type) bool { return !kernels.Common(t) })
}

// removeOrphans deletes the files of modules that no longer exist.
func removeOrphans(out string, modules []string) error {
	files, err := fs.Glob(os.DirFS(out), code.File("*"))
	for _, file := range files {
		if !slices.ContainsFunc(modules, func(module string) bool { return code.File(module) == file }) {
			err = errors.Join(err, os.Remove(filepath.Join(out, file)))
		}
	}
	return err
}

// update makes the targets of one file current, and leaves its others as they are.
func update(out string, targets []code.Target, module string, types []tensor.Type) error {
	images, changed := map[string]code.Image{}, false
	for image, err := range code.Images(os.DirFS(out), module) {
		if err == nil {
			images[image.Target] = image
		}
	}
	for _, target := range targets {
		_, hash, err := target.Source(module, types...)
		if err != nil {
			return err
		}
		if images[target.Name].Hash == hash {
			continue
		}
		built, err := build(target, module, types)
		if err != nil {
			return fmt.Errorf("%s for %s: %w", module, target.Name, err)
		}
		if target.IsPTX() {
			built = code.Relative(built)
		}
		images[target.Name], changed = code.Image{Target: target.Name, Hash: hash, Code: built}, true
	}
	if !changed {
		return nil
	}
	var ordered []code.Image
	for _, target := range everyTarget {
		if image, ok := images[target.Name]; ok {
			ordered = append(ordered, image)
		}
	}
	return compress(filepath.Join(out, code.File(module)), code.Encode(ordered...))
}

// compress uses the zstd program, which does better than Go's encoders.
func compress(path string, data []byte) error {
	command := exec.Command("zstd", "-19", "--quiet", fmt.Sprint("--stream-size=", len(data)))
	command.Stdin, command.Stderr = bytes.NewReader(data), os.Stderr
	packed, err := command.Output()
	if err != nil {
		return fmt.Errorf("compressing %s: %w", path, err)
	}
	return os.WriteFile(path, packed, 0o666)
}

// build returns a module's code, from the cache if it is there. A cubin is assembled from
// PTX, which takes longer to make and which targets share.
func build(target code.Target, module string, types []tensor.Type) ([]byte, error) {
	unit, hash, err := target.Source(module, types...)
	cache, cacheErr := os.UserCacheDir()
	if err := cmp.Or(err, cacheErr); err != nil {
		return nil, err
	}
	cached := filepath.Join(cache, "heddle-kernels", hash+"."+target.Name)
	if built, err := os.ReadFile(cached); err == nil {
		return built, nil
	}
	file, flags := module+".cu", target.Flags()
	if !target.IsPTX() {
		ptx, err := build(target.PTX(), module, types)
		if err != nil {
			return nil, err
		}
		file = module + ".ptx"
		if unit = (kernels.Unit{file: ptx}); *verbose {
			flags = append(flags, "--resource-usage")
		}
	}
	built, err := run(unit, file, flags...)
	if err != nil {
		return nil, err
	}
	// Another generator must not find half a file.
	partial := fmt.Sprint(cached, ".", os.Getpid())
	return built, cmp.Or(os.MkdirAll(filepath.Dir(cached), 0o777), os.WriteFile(partial, built, 0o666), os.Rename(partial, cached))
}

// run returns what nvcc makes of one of a unit's files.
func run(unit kernels.Unit, file string, flags ...string) ([]byte, error) {
	nvcc, err := findCompiler()
	if err != nil {
		return nil, err
	}
	workshop, err := os.MkdirTemp("", "heddle-nvcc")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(workshop)
	if err := unit.Write(workshop); err != nil {
		return nil, err
	}
	// conda-forge's nvcc does not know where its own headers are.
	headers := filepath.Join(filepath.Dir(nvcc), "..", "targets", "x86_64-linux", "include")
	command := exec.Command(nvcc, append(flags, "-I.", "-I"+headers, "-o", "image", file)...)
	command.Dir = workshop
	messages, err := command.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, messages)
	}
	used := command.ProcessState.UserTime() + command.ProcessState.SystemTime()
	log.Printf("%s%-24s %5.1f core-seconds  %s", messages, file, used.Seconds(), strings.Join(flags, " "))
	return os.ReadFile(filepath.Join(workshop, "image"))
}

var findCompiler = sync.OnceValues(func() (string, error) {
	nvcc, err := exec.LookPath(cmp.Or(os.Getenv("NVCC"), "nvcc"))
	if err != nil {
		return "", fmt.Errorf("%w: put nvcc %s on PATH, or name it in $NVCC", err, code.Compiler)
	}
	version, err := exec.Command(nvcc, "--version").Output()
	if err != nil || !bytes.Contains(version, []byte("release "+code.Compiler+",")) {
		return "", fmt.Errorf("%s is not release %s of nvcc", nvcc, code.Compiler)
	}
	return filepath.Abs(nvcc)
})
