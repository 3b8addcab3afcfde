package hub

import (
	"cmp"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

const hostPrefix = "hf.co/"

// An owner or a name starts and ends with a letter, a digit or an underscore.
var namePattern = regexp.MustCompile(`^(\b[\w.-]{1,96}\b/\b[\w.-]{1,96}\b)(?:@([\w./-]+))?(?::([\w./-]+))?$`)

const mainBranch = "main"

type reference struct {
	repository, revision, quant string
	pinned                      bool // the name gave the revision
}

func parseName(name string) (ref reference, ok bool) {
	match := namePattern.FindStringSubmatch(strings.TrimPrefix(name, hostPrefix))
	if match == nil || strings.Contains(match[1]+"@"+match[2], "..") {
		return ref, false
	}
	return reference{match[1], cmp.Or(match[2], mainBranch), match[3], match[2] != ""}, true
}

// IsName reports whether s names a model on the hub, as opposed to a path. So
// that a mistyped path is never downloaded, s is a path if its first element
// exists or if it ends like a model file. "hf.co/" in front settles any doubt.
func IsName(s string) bool {
	ref, ok := parseName(s)
	if !ok || strings.HasPrefix(s, hostPrefix) {
		return ok
	}
	if _, err := os.Lstat(path.Dir(ref.repository)); err == nil {
		return false
	}
	extension := strings.ToLower(path.Ext(ref.repository))
	return ref.pinned || ref.quant != "" || !slices.Contains([]string{".gguf", ".ggml", ".bin", ".safetensors"}, extension)
}
