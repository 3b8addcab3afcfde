package checkpoint

import (
	"fmt"
	"path"
	"strings"

	"github.com/heddle/heddle/internal/modelfile"
)

// The values of pooling_type.
const (
	poolMean uint32 = iota + 1
	poolCLS
	poolLast
	poolRank
)

var poolings = map[string]uint32{"mean": poolMean, "mean_tokens": poolMean, "cls": poolCLS, "cls_token": poolCLS, "lasttoken": poolLast}

// describePooling reads the modules that sentence-transformers puts after the model.
func (m *Model) describePooling() error {
	var modules []struct{ Path, Type string }
	if err := readOptional(m.folder, "modules.json", &modules); err != nil {
		return err
	}
	for _, module := range modules {
		switch class := strings.TrimPrefix(path.Ext(module.Type), "."); class {
		case "Transformer", "Normalize":
		case "Pooling":
			pooling, err := m.readPooling(module.Path + "/config.json")
			if err != nil {
				return err
			}
			m.set("pooling_type", pooling)
		default:
			return unsupported("modules.json: the module", class, "Transformer", "Pooling", "Normalize")
		}
	}
	return nil
}

func (m *Model) readPooling(name string) (uint32, error) {
	if !modelfile.IsLocal(name) {
		return 0, fmt.Errorf("modules.json: %.100q is outside the model's folder", name)
	}
	var settings map[string]any
	if err := modelfile.ReadJSON(m.folder, name, &settings); err != nil {
		return 0, err
	}
	// The mode is one setting, or in older files a switch for each.
	var modes []string
	for _, key := range sortedKeys(settings) {
		if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && settings[key] == true {
			modes = append(modes, mode)
		} else if key == "pooling_mode" {
			modes = append(modes, strings.Trim(fmt.Sprint(settings[key]), "[]"))
		}
	}
	mode := strings.Join(modes, " ")
	if poolings[mode] == 0 {
		return 0, unsupported(name+": the pooling", mode, "mean", "cls", "lasttoken")
	}
	return poolings[mode], nil
}
