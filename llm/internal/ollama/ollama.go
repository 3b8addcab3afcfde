// Package ollama reads the GGUF files of Ollama's library that its own converter wrote.
// They differ from llama.cpp's in some names and keys, and hold a model's other
// encoders beside its decoder.
package ollama

import (
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
)

// Translate returns a view of a file in llama.cpp's spelling and with only its text model.
// That is the file itself if there is nothing to change. The view needs no closing of its own.
func Translate(file *gguf.File) (*gguf.File, error) {
	architecture, _ := gguf.Get[string](file.Metadata, "general.architecture") // whoever opens the model reports its absence
	t := &translation{file: file, architecture: architecture, keys: map[string]any{}}
	if translate := architectures[architecture]; translate != nil {
		translate(t)
	}
	if len(t.keys) == 0 && t.tensors == nil {
		return file, nil
	}
	if t.tensors == nil {
		t.tensors = file.Tensors
	}
	image, err := gguf.Image(t.metadata(), t.tensors)
	if err != nil {
		return nil, err
	}
	return gguf.NewFile(image, image.Size())
}

// A translation holds the changes to a file.
type translation struct {
	file         *gguf.File
	architecture string         // as the file has it
	keys         map[string]any // to add or replace; nil removes one
	tensors      []gguf.Tensor  // or nil, if none has changed
}

// name returns a key's full name. One that begins with a dot follows the architecture.
func (t *translation) name(key string) string {
	if key[0] == '.' {
		return t.architecture + key
	}
	return key
}

func (t *translation) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		_, ok := t.file.Metadata.Lookup(t.name(key))
		return ok || t.keys[t.name(key)] != nil
	})
}

// get reads a key, which is zero if it is absent or has another type.
func get[T gguf.Value](t *translation, key string) T {
	value, _ := gguf.Get[T](t.file.Metadata, t.name(key))
	return value
}

func (t *translation) set(key string, value any) { t.keys[t.name(key)] = value }

// supply sets a key that is absent.
func (t *translation) supply(key string, value any) {
	if !t.has(key) {
		t.set(key, value)
	}
}

// copy supplies a key from another, if that is present.
func (t *translation) copy(from, to string) {
	if value, ok := t.file.Metadata.Lookup(t.name(from)); ok {
		t.supply(to, value)
	}
}

// edit gives each tensor a new name, or none to drop it, and reports whether any changed.
func (t *translation) edit(rename func(name string) string) (changed bool) {
	tensors := t.tensors
	if tensors == nil {
		tensors = t.file.Tensors
	}
	kept := []gguf.Tensor{}
	for _, w := range tensors {
		name := rename(w.Name)
		if changed = changed || name != w.Name; name != "" {
			kept = append(kept, gguf.Tensor{Name: name, Source: w.Source})
		}
	}
	if changed {
		t.tensors = kept
	}
	return changed
}

// rename replaces the ends of names, which are given in pairs of the old and the new.
func (t *translation) rename(ends ...string) bool {
	return t.edit(func(name string) string {
		for pair := range slices.Chunk(ends, 2) {
			if start, ok := strings.CutSuffix(name, pair[0]); ok && (start == "" || strings.HasSuffix(start, ".")) {
				return start + pair[1]
			}
		}
		return name
	})
}

// dropEncoders leaves out the towers for images and audio with their projectors, and
// blocks for multi-token prediction in a checkpoint's layout.
func (t *translation) dropEncoders() bool {
	return t.edit(func(name string) string {
		for _, start := range []string{"v.", "a.", "mm.", "model.vision_tower.", "mtp."} {
			if strings.HasPrefix(name, start) {
				return ""
			}
		}
		return name
	})
}

// metadata returns the keys with their changes, under any new name of the architecture.
func (t *translation) metadata() *gguf.Metadata {
	architecture, renamed := t.keys["general.architecture"].(string)
	m := new(gguf.Metadata)
	add := func(key string, value any) {
		if rest, ok := strings.CutPrefix(key, t.architecture+"."); ok && renamed {
			key = architecture + "." + rest
		}
		if value != nil && !strings.HasPrefix(key, "split.") { // the view is one file
			m.Set(key, value)
		}
	}
	for key, value := range t.file.Metadata.All() {
		if _, changed := t.keys[key]; !changed {
			add(key, value)
		}
	}
	for key, value := range t.keys {
		add(key, value)
	}
	return m
}
