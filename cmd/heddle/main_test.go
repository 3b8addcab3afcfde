package main

import (
	"flag"
	"slices"
	"strings"
	"testing"
)

// invoke runs a command line with the given standard input.
func invoke(t *testing.T, stdin string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, err strings.Builder
	status = execute(t.Context(), console{strings.NewReader(stdin), &out, &err}, args)
	return out.String(), err.String(), status
}

// succeed returns the standard output of a command line that must succeed.
func succeed(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, status := invoke(t, "", args...)
	if status != 0 {
		t.Fatalf("heddle %q: status %d: %s", args, status, stderr)
	}
	return stdout
}

// fail checks that a command line ends with status 1 and one line that holds want.
func fail(t *testing.T, want string, args ...string) {
	t.Helper()
	stdout, stderr, status := invoke(t, "", args...)
	if status != 1 || stdout != "" || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
		t.Errorf("heddle %q: status %d, output %q and error %q; want one line with %q", args, status, stdout, stderr, want)
	}
}

func TestHelp(t *testing.T) {
	overview := succeed(t, "--help")
	for _, c := range commands {
		help := succeed(t, "help", c.name)
		if !strings.Contains(overview, c.summary) || !strings.HasPrefix(help, "usage: heddle "+c.name) || help != succeed(t, c.name, "-h") {
			t.Errorf("%s: the help is\n%s", c.name, help)
		}
	}
}

func TestUsageErrors(t *testing.T) {
	fail(t, `unknown command "inspekt"`, "inspekt")
	fail(t, "not defined: -jsn", "inspect", "x", "--jsn")
	fail(t, "missing argument", "inspect")
	fail(t, `unexpected argument "y"`, "inspect", "x", "y")
	fail(t, `a\x1b; b.gguf`, "inspect", "a\x1b\nb.gguf")
}

func TestNoFlagIsLost(t *testing.T) {
	for _, c := range commands {
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		c.define(flags)
		flags.VisitAll(func(f *flag.Flag) {
			if _, repeats := f.Value.(*list); !repeats && f.DefValue != "" && f.DefValue != "false" && f.DefValue != "true" {
				fail(t, "takes one value", c.name, "-"+f.Name, f.DefValue, "-"+f.Name, f.DefValue)
			}
		})
	}
	fail(t, "takes one value", "embed", "-m", "a", "-m", "b")
	fail(t, "takes one value", "run", "--raw", "--raw=false")
	fail(t, "it is empty", "serve", "--api-key", "")
	for _, name := range []string{"-m", "-f", "--json-schema", "--json-schema-file", "--chat-template-file"} {
		fail(t, "it is empty", "run", name, "")
	}
}

func TestFlagsAnywhere(t *testing.T) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	n, v := flags.Int("n", 0, ""), flags.Bool("v", false, "")
	operands, err := parseAnywhere(flags, []string{"a", "-n", "3", "-", "--v", "--", "-n", "-x"})
	if err != nil || *n != 3 || !*v || !slices.Equal(operands, []string{"a", "-", "-n", "-x"}) {
		t.Errorf("got %q, n=%d, v=%v, error %v", operands, *n, *v, err)
	}
}

func TestReadText(t *testing.T) {
	for _, saved := range []string{"é\nb", "é\r\nb", "é\rb", "\ufeffé\r\nb", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00"} {
		if got, err := readText(t.Context(), console{in: strings.NewReader(saved)}, "-"); got != "é\nb" || err != nil {
			t.Errorf("%q: got %q, %v", saved, got, err)
		}
	}
	for _, saved := range []string{"\xe9\nb", "a\x00b\x00"} {
		if _, err := readText(t.Context(), console{in: strings.NewReader(saved)}, "-"); err == nil {
			t.Errorf("%q is read as UTF-8", saved)
		}
	}
}

func TestAModelCannotControlTheTerminal(t *testing.T) {
	if got, want := harmless("\x1b[2J\u009b\ra\tb\n👩\u200d💻"), `\x1b[2J\u009b\r`+"a\tb\n👩\u200d💻"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
