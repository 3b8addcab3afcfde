package amd

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

// hiprtc ends its process when a part of ROCm is missing or does not match. So it runs in
// another: this same program, started under childName, which never gets as far as main.
const childName = "heddle-hiprtc"

// A job goes to the child's standard input. The code comes back on descriptor 3,
// since other packages may print as they initialize.
type job struct {
	Library, Main string
	Files         kernels.Unit
	Options       []string
}

// A plugin reads its host's build information, so only the stack at initialization shows what it is.
var inPlugin = bytes.Contains(debug.Stack(), []byte("plugin.Open"))

// restartable is false in a library or a plugin, where the program is somebody else's.
func restartable() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && !inPlugin && slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-buildmode" && (s.Value == "exe" || s.Value == "pie")
	})
}

func init() {
	if len(os.Args) != 1 || os.Args[0] != childName {
		return
	}
	if err := serve(os.Stdin, os.NewFile(3, "code")); err != nil {
		fmt.Fprint(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(in io.Reader, out io.Writer) error {
	var j job
	if err := gob.NewDecoder(in).Decode(&j); err != nil {
		return err
	}
	code, err := j.runHere()
	if err == nil {
		_, err = out.Write(code)
	}
	return err
}

func (j job) runHere() ([]byte, error) {
	library, err := driver.LoadHIPRTC(j.Library)
	if err != nil {
		return nil, fmt.Errorf("ROCm's compiler does not load: %w", err)
	}
	return library.Compile(j.Main, j.Files, j.Options)
}

func (j job) run() ([]byte, error) {
	if !restartable() {
		return j.runHere()
	}
	var request, messages bytes.Buffer
	if err := gob.NewEncoder(&request).Encode(j); err != nil {
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	child := exec.Cmd{Path: "/proc/self/exe", Args: []string{childName}, Stdin: &request, Stderr: &messages, ExtraFiles: []*os.File{writer}}
	err = child.Start()
	writer.Close()
	if err != nil {
		return nil, fmt.Errorf("starting a process for ROCm's compiler: %w", err)
	}
	code, err := io.ReadAll(reader)
	if failure := child.Wait(); failure != nil && child.ProcessState.ExitCode() == 1 {
		return nil, errors.New(messages.String())
	} else if failure != nil {
		cause, _, _ := strings.Cut(messages.String(), "\n") // a dump of Go's stacks follows
		return nil, fmt.Errorf("ROCm's compiler %s crashed (%w): %s", j.Library, failure, cause)
	}
	return code, err
}
