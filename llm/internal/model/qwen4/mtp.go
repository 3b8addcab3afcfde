package qwen4

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/tensor"
)

// A checkpoint has a matrix for the embedding and one for the streams, which GGUF keeps side by side.
var mtpProjections = [2]string{"mtp.fc_embedding.weight", "mtp.fc_hidden.weight"}

func joinProjections(w *hf.Weights, name string, shape tensor.Shape, read hf.Reader) tensor.Source {
	half := tensor.Shape{shape[0], shape[1] / 2}
	return w.Join(name, 1, read(mtpProjections[0], half), read(mtpProjections[1], half))
}

func (m qwen4) mtpTensors(s model.Schema) {
	s.Skip("mtp.") // any blocks beyond those that are declared
	for i := range s.MTPBlocks {
		l := s.MTPBlock("mtp.layers", i)
		m.blockTensors(l, false)
		l = l.Outside()
		l.Tensor("nextn.eh_proj.weight", mtpProjections[0], l.Width, 2*l.Width).Via(joinProjections)
		l.RMSNorm("nextn.enorm", "mtp.pre_fc_norm_embedding", l.Width, hf.PlusOne)
		l.RMSNorm("nextn.hnorm", "mtp.pre_fc_norm_hidden", l.CarriedWidth(), hf.PlusOne)
		m.streams.tensors(l, "nextn.hc_head", "mtp.hyper_connection_mixer", false)
	}
}

// MTP implements [model.Predictor]. The embedding joins each stream.
func (m qwen4) MTP(l model.Builder, embeddings, carried graph.Value) model.Outputs {
	x := m.copies(l.RMSNorm("nextn.enorm", embeddings)).Concat(2, m.norm(l, "nextn.hnorm", carried.Reshape(-1, m.count, l.Width)))
	return m.predict(l, "nextn.hc_head", m.layer(l, l.Linear("nextn.eh_proj", x), false))
}
