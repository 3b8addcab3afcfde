//go:build linux && amd64

package kernels_test

import (
	"errors"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/backend/metal/internal/standin"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/tensor"
)

// pointer finds a type that is followed by * or &, with any address space.
var pointer = regexp.MustCompile(`(device |constant |threadgroup |thread )?(const )?\w+[*&][ )]`)

// In Metal every pointer names its address space. C++ for OpenCL checks that they agree.
func TestAddressSpaces(t *testing.T) {
	compiler, folder := testenv.Tool(t, standin.Compiler), t.TempDir()
	if err := standin.Files().Write(folder); err != nil {
		t.Fatal(err)
	}
	check := func(source string) (string, error) {
		for _, match := range pointer.FindAllStringSubmatch(source, -1) {
			if match[1] == "" {
				return match[0], errors.New("no address space")
			}
		}
		clang := exec.Command(compiler, "-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-target", "spir64", "-fsyntax-only",
			"-Wno-unknown-attributes", "-I", folder, "-")
		clang.Stdin = strings.NewReader(source)
		output, err := clang.CombinedOutput()
		return string(output), err
	}
	for _, library := range []kernels.Library{{}, kernels.ForWeights(tensor.F16), kernels.ForWeights(tensor.IQ4_XS), kernels.ForWeights(tensor.IQ2_S)} {
		for _, matrixCores := range []bool{true, false} {
			if output, err := check(library.Source(matrixCores)); err != nil {
				t.Errorf("%+v: %v\n%s", library, err, output)
			}
		}
	}
	for _, wrong := range []string{"float* parts,", "device float* parts,"} {
		if _, err := check(strings.Replace(kernels.Library{}.Source(true), "threadgroup float* parts,", wrong, 1)); err == nil {
			t.Errorf("%s passed", wrong)
		}
	}
}
