// Package testenv finds what tests need from outside the repository.
//
// A test whose data or tool is missing skips with the reason, except under
// CI=true, where it fails. A missing model always skips.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Data returns the path of a public test file, such as "models/stories260K.gguf",
// in the folder that HEDDLE_TEST_DATA names.
func Data(t testing.TB, name string) string {
	t.Helper()
	path, ok := find("HEDDLE_TEST_DATA", name)
	if !ok {
		Missing(t, "%s is not in $HEDDLE_TEST_DATA", name)
	}
	return path
}

// Model returns the path of a downloaded model, such as "openai-community/gpt2",
// in the folder that HEDDLE_TEST_MODELS names.
func Model(t testing.TB, name string) string {
	t.Helper()
	path, ok := find("HEDDLE_TEST_MODELS", name)
	if !ok {
		t.Skipf("the model %s is not in $HEDDLE_TEST_MODELS", name)
	}
	return path
}

// Tool returns the path of a program on PATH.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "%s is not on PATH", name)
	}
	return path
}

// Python returns the interpreter that HEDDLE_TEST_PYTHON names, which has the
// packages of .ci/requirements.txt.
func Python(t testing.TB) string {
	t.Helper()
	path := os.Getenv("HEDDLE_TEST_PYTHON")
	if path == "" {
		Missing(t, "$HEDDLE_TEST_PYTHON is not set")
	}
	return path
}

// ROCm returns the folder that HEDDLE_TEST_ROCM names, which has AMD's runtime and
// compiler library under lib. They need no card.
func ROCm(t testing.TB) string {
	t.Helper()
	path, ok := find("HEDDLE_TEST_ROCM", "")
	if !ok {
		Missing(t, "HEDDLE_TEST_ROCM does not name an installation of ROCm")
	}
	return path
}

// Missing ends a test that lacks something which CI must have.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

func find(variable, name string) (path string, ok bool) {
	folder := os.Getenv(variable)
	if folder == "" {
		return "", false
	}
	path = filepath.Join(folder, filepath.FromSlash(name))
	_, err := os.Stat(path)
	return path, err == nil
}
