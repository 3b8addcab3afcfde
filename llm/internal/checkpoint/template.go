package checkpoint

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
)

const defaultTemplate = "default"

// templates holds chat templates by name. They are written as one string, or as a list.
type templates map[string]string

func (t *templates) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	list := []struct{ Name, Template string }{{Name: defaultTemplate}}
	var into any = &list
	if data[0] == '"' {
		into = &list[0].Template
	}
	if err := json.Unmarshal(data, into); err != nil {
		return err
	}
	*t = make(templates)
	for _, item := range list {
		(*t)[item.Name] = item.Template
	}
	return nil
}

// writeTemplates prefers templates in files of their own, as transformers does.
func writeTemplates(m *gguf.Metadata, folder fs.FS, inline templates) error {
	const mainFile = "chat_template.jinja"
	others, _ := fs.Glob(folder, "additional_chat_templates/*.jinja") // the pattern is valid
	all := make(templates)
	for _, file := range append(others, mainFile) {
		text, err := modelfile.ReadText(folder, file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		name := strings.TrimSuffix(path.Base(file), ".jinja")
		if file == mainFile {
			name = defaultTemplate
		}
		all[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	if len(all) == 0 {
		all = inline
	}

	if text, ok := all[defaultTemplate]; ok {
		m.Set("tokenizer.chat_template", text)
	}
	names := slices.DeleteFunc(sortedKeys(all), func(name string) bool { return name == defaultTemplate })
	for _, name := range names {
		m.Set("tokenizer.chat_template."+name, all[name])
	}
	if len(names) > 0 {
		m.Set("tokenizer.chat_templates", names)
	}
	return nil
}
