package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
)

const tinyModel = "synthetic:llama-tiny:q4_k_m"

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return value
}

func TestRunContinuesAText(t *testing.T) {
	args := []string{"run", "-m", testenv.Data(t, "models/stories260K.gguf"), "--raw", "--temp", "0", "-n", "8"}
	const want = ", there was a little girl\n"
	for _, more := range []string{"-t 1", "--device cpu,cpu", "--device cpu,cpu --split-mode tensor --tensor-split 3,1", "-ngl 0"} {
		if got := succeed(t, append(append(args, strings.Fields(more)...), "-p", "Once upon a time")...); got != want {
			t.Errorf("%s: got %q", more, got)
		}
	}
	if got, _, _ := invoke(t, "\ufeffOnce upon a time\r\n", append(args, "-f", "-")...); got != want {
		t.Errorf("from a file: got %q", got)
	}
	if _, stderr, status := invoke(t, "", args[0], args[1], args[2], "-p", "Hi"); status != 1 || !strings.Contains(stderr, "--raw") {
		t.Errorf("a chat without a template gave %d: %s", status, stderr)
	}
}

func TestRunLosesNothing(t *testing.T) {
	args := []string{"run", "-m", tinyModel, "--raw", "--temp", "0", "--stop", "\x01a", "--stop", "\x01b"}
	want := succeed(t, append(args, "-n", "8", "-p", "one\n\ntwo")...)
	if got, stderr, _ := invoke(t, "two\n", append(args, "-n", "8", "-p", "one")...); got != want {
		t.Errorf("with piped input, got %q, want %q: %s", got, want, stderr)
	}
	if got, stderr, status := invoke(t, "", append(args, "-c", "24", "-p", "one\n\ntwo")...); status != 1 || got == "" || !strings.Contains(stderr, "cut short") {
		t.Errorf("at a full context, got status %d and %q: %s", status, got, stderr)
	}
}

func TestSchemasAndTemplatesAsPeopleSaveThem(t *testing.T) {
	t.Chdir(t.TempDir())
	save := func(name, text string) {
		if err := os.WriteFile(name, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	args := []string{"run", "-m", tinyModel, "--temp", "0", "-n", "8"}
	want := succeed(t, append(args, "--raw", "-p", "one\ntwo")...)
	for _, resave := range []func(string) string{strings.TrimSpace, func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") }} {
		save("template", resave("{{ bos_token }}one\n{{ messages[0].content }}\n"))
		if got := succeed(t, append(args, "-p", "two", "--chat-template-file", "template")...); got != want {
			t.Errorf("with the template, got %q, want %q", got, want)
		}
		save("schema", resave("{\n\"const\": 7}\n"))
		if got := succeed(t, append(args, "-p", "Hi", "--json-schema-file", "schema")...); strings.TrimSpace(got) != "7" {
			t.Errorf("with the schema, got %q", got)
		}
	}
	save("schema", "\ufeff\r\n")
	fail(t, "schema is empty", append(args, "--json-schema-file", "schema")...)
}

func TestRunRepeatsWithASeed(t *testing.T) {
	run := func(seed string) string {
		return succeed(t, "run", "-m", tinyModel, "-p", "Hi", "-n", "20", "--temp", "1", "--seed", seed)
	}
	if first := run("0"); first != run("0") || first == run("1") {
		t.Errorf("the seed 0 gave %q, then %q; the seed 1 gave %q", first, run("0"), run("1"))
	}
}

// altered writes the tiny model with a key set, and returns its path.
func altered(t *testing.T, key string, value any) string {
	f, err := gguf.OpenFS(synthetic.FS(), strings.TrimPrefix(tinyModel, syntheticPrefix))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	f.Metadata.Set(key, value)
	var data bytes.Buffer
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := errors.Join(gguf.Write(&data, f.Metadata, f.Tensors), os.WriteFile(path, data.Bytes(), 0o666)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRunFollowsTheModelsSampling(t *testing.T) {
	run := func(model string, more ...string) string {
		return succeed(t, append([]string{"run", "-m", model, "-p", "Hi", "-n", "20", "--seed", "1"}, more...)...)
	}
	hot := altered(t, "general.sampling.temp", float32(5))
	if run(hot) != run(tinyModel, "--temp", "5") || run(hot) == run(tinyModel) {
		t.Error("the model's temperature is not the default")
	}
	if run(hot, "--temp", "0.3") != run(tinyModel) {
		t.Error("the model's temperature overrides the flag")
	}
}

func TestPerplexityOfADamagedModel(t *testing.T) {
	path := altered(t, "general.name", "damaged")
	data, _ := os.ReadFile(path)
	copy(data[len(data)/2:], bytes.Repeat([]byte{0xff}, 4096)) // NaN in any float type
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	if got, stderr, status := invoke(t, strings.Repeat("1 2 ", 50), "perplexity", "-m", path, "-c", "32", "-f", "-"); status != 1 || got != "" || !strings.Contains(stderr, "damaged\n") {
		t.Errorf("status %d, output %q: %s", status, got, stderr)
	}
}

func TestChatForgetsWhatNoLongerFits(t *testing.T) {
	stdout, stderr, status := invoke(t, "one\n\ntwo\r\nthree\nfour", "run", "-m", tinyModel, "-c", "64", "--json-schema", `{"const":1}`)
	if status != 0 || strings.Join(strings.Fields(stdout), "") != "1111" || !strings.Contains(stderr, "forgotten") {
		t.Errorf("status %d, output %q: %s", status, stdout, stderr)
	}
}

func TestBenchReportsEachPart(t *testing.T) {
	args := []string{"bench", "-m", tinyModel, "-r", "1", "-c", "1024", "-n", "4", "-d", "8", "--parallel", "2", "--profile"}
	r := decodeJSON[speedReport](t, succeed(t, append(args, "-p", "0", "--json")...))
	if r.Prefill != 0 || r.PrefillKernels != nil || r.Decode <= 0 || r.DecodeKernels == nil {
		t.Errorf("%+v", r)
	}
	if text := succeed(t, append(args, "-p", "16")...); strings.Count(text, "tokens/s") != 2 || strings.Count(text, "KERNEL") != 2 {
		t.Error(text)
	}
}

func TestPerplexityOfTheFirstChunks(t *testing.T) {
	got := decodeJSON[map[string]float64](t, succeed(t, "perplexity", "-m", testenv.Data(t, "models/stories260K.gguf"),
		"-f", testenv.Data(t, "text/war-and-peace-book1.txt"), "-c", "512", "--chunks", "16", "--json"))
	if math.Abs(got["perplexity"]-47.4959) > 0.02 {
		t.Errorf("got %v, want 47.4959", got)
	}
}

func TestEmbedPrintsALineForEachLine(t *testing.T) {
	want, stderr, _ := invoke(t, "a\n\nb c\n", "embed", "-m", tinyModel, "-f", "-")
	lines := strings.Fields(want)
	if len(lines) != 3 || len(decodeJSON[[]float32](t, lines[0])) != 256 || lines[0] == lines[2] {
		t.Fatalf("%.200s%s", want, stderr)
	}
	if got, _, _ := invoke(t, "\ufeffa\r\n\rb c", "embed", "-m", tinyModel, "-f", "-"); got != want {
		t.Error("a byte-order mark, CRLF, CR or the lack of a last newline changes the vectors")
	}
}

func TestEmbedStreams(t *testing.T) {
	text := strings.Repeat("a\n", 600) + strings.Repeat("1", 100) + "\nb\n"
	got, stderr, status := invoke(t, text, "embed", "-m", tinyModel, "-c", "32", "-f", "-")
	if n := strings.Count(got, "\n"); status != 1 || n != 600 || !strings.Contains(stderr, "line 601 is too long") {
		t.Errorf("status %d after %d vectors: %s", status, n, stderr)
	}

	// A line is answered while the input stays open, and a signal ends the wait for more.
	ctx, interrupt := context.WithCancel(t.Context())
	in, feed := io.Pipe()
	defer feed.Close()
	results, out := io.Pipe()
	go func() {
		io.WriteString(feed, "a line\n")
		bufio.NewReader(results).ReadString('\n')
		interrupt()
	}()
	var messages strings.Builder
	if execute(ctx, console{in, out, &messages}, []string{"embed", "-m", tinyModel, "-f", "-"}); !strings.Contains(messages.String(), "interrupted") {
		t.Error(messages.String())
	}
}

func TestInspectPlansTheCache(t *testing.T) {
	plan := decodeJSON[struct {
		Cache   int
		Devices []map[string]any
	}](t, succeed(t, "inspect", tinyModel, "--plan", "--json", "--device", "cpu", "-c", "100", "--parallel", "1"))
	const bytes = 128 * 2 * 2 * 2 * 64 * 2 // tokens, layers, keys and values, heads, their size, F16
	if plan.Cache != 128 || len(plan.Devices) != 1 || plan.Devices[0]["cache_bytes"] != float64(bytes) {
		t.Errorf("%+v", plan)
	}
}

func TestModelCommandsNameTheirFaults(t *testing.T) {
	fail(t, "name a model with -m", "bench")
	fail(t, "cannot be negative", "bench", "-m", tinyModel, "-p", "-1")
	fail(t, "name a text with -f", "perplexity", "-m", tinyModel)
	fail(t, "mean, cls or last", "embed", "--pooling", "max")
	fail(t, "--raw needs a prompt", "run", "--raw")
	fail(t, "missing.gguf", "run", "-m", "missing.gguf")
	fail(t, `unknown device "abacus"`, "run", "--device", "cpu,abacus")
	fail(t, "layer or tensor", "run", "--split-mode", "row")
	fail(t, "must be 2 finite", "run", "-m", tinyModel, "--device", "cpu,cpu", "--tensor-split", "1,2,3")
}
