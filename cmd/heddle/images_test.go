package main

import (
	"bytes"
	"image"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm/llmtest"
)

func TestRunShowsImages(t *testing.T) {
	folder := t.TempDir()
	in := func(name string) string { return filepath.Join(folder, name) }
	files, err := llmtest.SeeingFiles("qwen3vl", "f32")
	if err != nil || os.CopyFS(folder, files) != nil {
		t.Fatal(err)
	}
	pictures := map[string]string{}
	for name, shade := range map[string]uint8{"dark.png": 10, "light.png": 240} {
		var file bytes.Buffer
		png.Encode(&file, image.NewPaletted(image.Rect(0, 0, 120, 120), color.Palette{color.Gray{shade}}))
		pictures[name] = file.String()
		os.WriteFile(in(name), file.Bytes(), 0o666)
	}
	run := func(model string, more ...string) []string {
		return append([]string{"run", "-m", in(model), "-t", "1", "--temp", "0", "-n", "8"}, more...)
	}
	dark := succeed(t, run("model.gguf", "-p", "What?", "--image", in("dark.png"))...)
	if succeed(t, run("model.gguf", "-p", "What?", "--image", in("light.png"))...) == dark {
		t.Errorf("both images give %q", dark)
	}
	for stdin, args := range map[string][]string{
		pictures["dark.png"]: {"-p", "What?", "--image", "-"},
		"What?\n":            {"--image", in("dark.png")},
		"/image '" + in("dark.png") + "'\nWhat?\n": nil,
	} {
		if got, log, status := invoke(t, stdin, run("model.gguf", args...)...); status != 0 || got != dark {
			t.Errorf("%q: got %q and %q, want %q", args, got, log, dark)
		}
	}

	succeed(t, "convert", in("model.gguf"), in("small.gguf"), "--type", "q4_k_m")
	succeed(t, run("small.gguf", "-p", "What?", "--image", in("dark.png"))...)
	succeed(t, "convert", in("model.gguf"), in("blind.gguf"), "--no-mmproj")
	if _, log, status := invoke(t, "", run("blind.gguf", "-p", "What?", "--image", in("dark.png"))...); status != 1 || !strings.Contains(log, "no projector") {
		t.Errorf("without a projector got status %d and %q", status, log)
	}
	if got := succeed(t, run("blind.gguf", "-p", "What?", "--image", in("dark.png"), "--mmproj", in("mmproj-model.gguf"))...); got != dark {
		t.Errorf("with --mmproj got %q, want %q", got, dark)
	}
	fail(t, "model.gguf: the image is not a PNG", run("model.gguf", "-p", "What?", "--image", in("model.gguf"))...)
	fail(t, "cannot be combined", run("model.gguf", "-p", "What?", "--image", in("dark.png"), "--raw")...)
}
