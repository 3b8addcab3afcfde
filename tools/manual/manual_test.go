package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm/hub"
)

const root = "../.."

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func pages(t *testing.T) []string {
	docs, err := filepath.Glob(root + "/docs/*.md")
	if err != nil || len(docs) == 0 {
		t.Fatalf("found the pages %v: %v", docs, err)
	}
	return append(docs, root+"/README.md")
}

// A snippet is a fenced block, whose code begins on a line of its page.
type snippet struct {
	line int
	code string
}

func snippets(page, language string) (found []snippet) {
	for _, at := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatchIndex(page, -1) {
		found = append(found, snippet{1 + strings.Count(page[:at[2]], "\n"), page[at[2]:at[3]]})
	}
	return found
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	fence       = regexp.MustCompile("(?ms)^```.*?^```|`[^`\n]*`")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, l := range link.FindAllStringSubmatch(fence.ReplaceAllString(read(t, page), ""), -1) {
			target := page
			if l[1] != "" {
				target = filepath.Join(filepath.Dir(page), l[1])
			}
			named := func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == l[2]
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if l[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), named) {
				t.Errorf("%s: %s has no heading %s", page, target, l[2])
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, root+"/README.md")
	for _, page := range pages(t) {
		if name := filepath.Base(page); name != "README.md" && !strings.Contains(readme, "(docs/"+name+")") {
			t.Errorf("the README has no link to %s", name)
		}
	}
}

func TestReadmeCommandsWork(t *testing.T) {
	if os.Getenv("CI") == "" {
		t.Skip("this downloads the default model, so it runs only with CI set")
	}
	// A hub that cannot be reached is no fault of the README's.
	if _, err := hub.Fetch(t.Context(), "HuggingFaceTB/SmolLM2-360M-Instruct", nil); err != nil {
		t.Skipf("the default model is missing: %v", err)
	}
	ran := 0
	for _, s := range snippets(read(t, root+"/README.md"), "sh") {
		for line := range strings.Lines(s.code) {
			command, _, _ := strings.Cut(line, " #")
			if command = strings.TrimSpace(command); strings.HasPrefix(command, "go test") {
				if !strings.Contains(read(t, root+"/.ci/run"), "\n"+command+"\n") {
					t.Errorf(".ci/run does not run %q", command)
				}
				continue
			}
			cmd := exec.Command("sh", "-c", command)
			cmd.Dir = root
			out, err := cmd.CombinedOutput()
			if err != nil || !strings.Contains(string(out), "Paris") {
				t.Errorf("%s: %v\n%s", command, err, out)
			}
			ran++
		}
	}
	if ran == 0 {
		t.Error("the README has no command to run")
	}
}
