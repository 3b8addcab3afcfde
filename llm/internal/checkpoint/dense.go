package checkpoint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/safetensors"
)

const tanh, identity = "torch.nn.modules.activation.Tanh", "torch.nn.modules.linear.Identity"

// describeDense writes the keys of the Dense modules of sentence-transformers.
func (m *Model) describeDense() error {
	c := m.config
	for i, folder := range m.sentences.dense {
		if !families.Named[c.Architecture].Encoder || c.Expected[hf.Classifier] {
			return errors.New(`modules.json: the module "Dense" is supported only after an encoder that embeds`)
		}
		name, file := hf.DenseNames[i], path.Join(folder, "config.json")
		module := struct {
			In         int    `json:"in_features"`
			Out        int    `json:"out_features"`
			Bias       bool   `json:"bias"`
			Activation string `json:"activation_function"`
		}{Bias: true, Activation: tanh}
		err := cmp.Or(modelfile.ReadJSON(m.folder, file, &module), onlySettings(m.folder, file, map[string][]string{
			"in_features": nil, "out_features": nil, "bias": nil, "activation_function": {`"` + tanh + `"`, `"` + identity + `"`},
			"module_input_name": {vector}, "module_output_name": {vector}, "use_residual": {"false"},
		}))
		if err != nil {
			return err
		}
		if min(module.In, module.Out) < 1 || max(module.In, module.Out) > limit.Size {
			return fmt.Errorf("%s: in_features and out_features must be from 1 to %d", file, limit.Size)
		}
		c.Set(name+"_feat_in", module.In)
		c.Set(name+"_feat_out", module.Out)
		if module.Activation == tanh {
			c.Set(name+"_activation", "tanh")
		}
		c.Expected[name+".weight"], c.Expected[name+".bias"] = true, module.Bias
	}
	return nil
}

// addDense enters the weights of those modules, each of which has a small file of its own.
func (m *Model) addDense(weights *hf.Weights) error {
	for i, folder := range m.sentences.dense {
		name := path.Join(folder, modelfile.Weights)
		data, err := modelfile.ReadFile(m.folder, name)
		if err != nil {
			return err
		}
		file, err := safetensors.NewFile(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for _, t := range file.Tensors {
			weights.Add(hf.DenseNames[i]+"."+t.Name, t.Type().String(), t.Source)
		}
	}
	return nil
}
