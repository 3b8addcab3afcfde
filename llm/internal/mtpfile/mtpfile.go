// Package mtpfile finds the file that holds a model's block for multi-token prediction,
// where the model's own does not.
package mtpfile

import (
	"cmp"
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
)

const prefix = "mtp-"

// ending matches what follows a model's name in that of its file: a type, a shard and the extension.
var ending = regexp.MustCompile(`([._-](ud[._-])?([it]?q\d\w*|b?fp?16|fp?32|mxfp4\w*))?(-\d{5}-of-\d{5})?\.gguf$`)

func stem(name string) string { return ending.ReplaceAllString(strings.ToLower(path.Base(name)), "") }

// Choose returns the path that goes with a model's NAME-TYPE.gguf, or "". It is mtp-NAME-TYPE.gguf,
// or else that name with Q8_0 or any other type, in the model's folder or the one above.
func Choose(model string, paths []string) string {
	folder := path.Dir(model)
	paths = slices.DeleteFunc(slices.Clone(paths), func(p string) bool {
		return !strings.HasSuffix(p, ".gguf") || stem(p) != prefix+stem(model) || path.Dir(p) != folder && path.Dir(p) != path.Dir(folder)
	})
	rank := func(p string) int {
		switch base := path.Base(p); {
		case base == prefix+path.Base(model):
			return 0
		case strings.Contains(strings.ToLower(base), "q8_0"):
			return 1
		}
		return 2
	}
	slices.SortFunc(paths, func(a, b string) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a, b)) })
	return append(paths, "")[0]
}

// Beside returns the name of such a file in the model's file system, or "".
func Beside(model *gguf.File) string {
	if model.FS == nil {
		return ""
	}
	name, paths := path.Clean(filepath.ToSlash(model.Name)), []string(nil)
	for _, folder := range []string{path.Dir(name), path.Dir(path.Dir(name))} {
		entries, _ := fs.ReadDir(model.FS, folder) // one that cannot be listed offers nothing
		for _, e := range entries {
			paths = append(paths, path.Join(folder, e.Name()))
		}
	}
	return Choose(name, paths)
}
