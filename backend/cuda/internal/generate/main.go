// Generate compiles the GPU kernels with nvcc. It builds only the modules whose
// source has changed, and keeps what it builds in the user's cache.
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
	only    = flag.String("targets", "", "a `list` such as sm_90a,compute_75 (default all)")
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

func chooseTargets(list string) (targets []code.Target, err error) {
	if list == "" {
		return code.Targets, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(code.Targets, func(t code.Target) bool { return t.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown target %q", name)
		}
		targets = append(targets, code.Targets[i])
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
	failures := make([]error, len(targets)*len(modules))
	processors := make(chan struct{}, runtime.GOMAXPROCS(0))
	var builds sync.WaitGroup
	for i, target := range targets {
		if err := removeOrphans(out, target, modules); err != nil {
			return err
		}
		for j, module := range modules {
			if !wanted.MatchString(module) || !serves(module, types) {
				continue
			}
			processors <- struct{}{}
			builds.Go(func() {
				failures[i*len(modules)+j] = update(out, target, module, types)
				<-processors
			})
		}
	}
	builds.Wait()
	return errors.Join(failures...)
}

// serves reports whether weights of the given types, or of any if there are none, may need a module.
func serves(module string, types []tensor.Type) bool {
	return module == kernels.SourceOf(module) || len(types) == 0 || slices.ContainsFunc(types, func(t tensor.Type) bool { return !kernels.Common(t) })
}

// removeOrphans deletes the files of modules that no longer exist.
func removeOrphans(out string, target code.Target, modules []string) error {
	files, err := fs.Glob(os.DirFS(out), target.File("*"))
	for _, file := range files {
		if !slices.ContainsFunc(modules, func(module string) bool { return target.File(module) == file }) {
			err = errors.Join(err, os.Remove(filepath.Join(out, file)))
		}
	}
	return err
}

// update makes one file current.
func update(out string, target code.Target, module string, types []tensor.Type) error {
	unit, hash, err := target.Source(module, types...)
	if err != nil {
		return err
	}
	if _, built, err := target.Read(os.DirFS(out), module); err == nil && built == hash {
		return nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	cache = filepath.Join(cache, "heddle-kernels", hash)
	image, _, err := target.Read(os.DirFS(cache), module)
	if err != nil {
		if image, err = compile(unit, target, module); err != nil {
			return fmt.Errorf("%s for %s: %w", module, target.Name, err)
		}
	}
	packed := code.Pack(image, hash)
	return errors.Join(write(cache, target.File(module), packed), write(out, target.File(module), packed))
}

func write(folder, file string, data []byte) error {
	path := filepath.Join(folder, file)
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, data, 0o666))
}

// translations holds the PTX of each virtual target and module, as a function that makes it once.
var translations sync.Map

// compile does what the target's flags ask in two steps, since the first takes
// longer and targets may share it.
func compile(unit kernels.Unit, target code.Target, module string) ([]byte, error) {
	translate, _ := translations.LoadOrStore(target.Virtual()+module, sync.OnceValues(func() ([]byte, error) {
		return run(unit, module+".cu", code.Dialect, "-ptx", "-arch="+target.Virtual())
	}))
	ptx, err := translate.(func() ([]byte, error))()
	if err != nil || target == code.PTX {
		return ptx, err
	}
	flags := target.Flags()
	if *verbose {
		flags = append(flags, "--resource-usage")
	}
	return run(kernels.Unit{module + ".ptx": ptx}, module+".ptx", flags...)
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
