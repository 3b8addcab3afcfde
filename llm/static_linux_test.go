package llm_test

import (
	"debug/elf"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

func TestAStaticProgramRunsInAnEmptyReadOnlyRoot(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a program")
	}
	// The overlay puts the model beside the program's source, for go:embed.
	overlay, root := filepath.Join(t.TempDir(), "overlay.json"), t.TempDir()
	replace := map[string]string{"testdata/embedded/model.gguf": testenv.Data(t, "models/stories260K.gguf")}
	if err := os.WriteFile(overlay, must(json.Marshal(map[string]any{"Replace": replace}))(t), 0o600); err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(root, "program")
	build := exec.Command(testenv.Tool(t, "go"), "build", "-overlay", overlay, "-o", program, "./testdata/embedded")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	binary := must(elf.Open(program))(t)
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
		t.Fatal("the program is linked dynamically")
	}

	// The root is not this user's, so nothing can be written there.
	const nobody = 65534
	if err := os.Chmod(root, 0o755); err != nil {
		t.Fatal(err)
	}
	run := &exec.Cmd{Path: "/program", Dir: "/", Env: []string{}}
	run.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	output, err := run.CombinedOutput()
	if errors.Is(err, syscall.EPERM) {
		t.Skip("the program is static, but this user may not change its root")
	}
	if err != nil || string(output) != ", there was a little girl" {
		t.Errorf("%v: %q", err, output)
	}
}
