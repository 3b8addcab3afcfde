package selfcheck

import (
	"fmt"

	"github.com/heddle/heddle/internal/op"
)

// DecoderProbes reach each kernel of a quantized decoder in CUDA and HIP, which differ in those for products.
func DecoderProbes(matrixVector, matrixMatrix string) []Probe {
	return []Probe{
		{"normalize", "Startup/norm"},
		{"gather", "Startup/embedding"},
		{matrixVector, "Startup/matrix-vector/Q4_K"},
		{matrixMatrix, "Startup/matrix-matrix/Q6_K"},
		{"place_heads_64", "Startup/rope"},
		{"decode_64", "PagedAttention/out-of-range/page"},
		{"prefill_64", "Startup/attention"},
		{"sample", "Startup/sample"},
	}
}

// headCases gives the attention case for each head size of real models but 64,
// which is tried at opening.
var headCases = map[int]string{80: "2x2x80", 96: "2x2x96", 128: "8x2x128", 256: "2x1x256", 512: "4x1x512"}

// probesOf returns the probes of a program's kernels that differ from one model to
// the next. Trying all of them at opening would take minutes of compiling.
func probesOf(p *op.Program) (probes []Probe) {
	for _, n := range p.Nodes {
		name := op.Name(n.Op)
		add := func(variant string) { probes = append(probes, Probe{"of " + name, name + "/" + variant}) }
		for i, v := range n.In {
			if !op.KeepsFileType(n.Op, i, v) {
				continue
			}
			if _, linear := n.Op.(op.Linear); linear {
				add(fmt.Sprint(v.Type, "/37x*"))
			} else {
				add(v.Type.String())
			}
		}
		switch o := n.Op.(type) {
		case op.Experts:
			add("routed/biased")
			if o.Biased {
				add("clamped")
			}
		case op.LatentAttention:
			add("short/3x512x64")
		case op.Route:
			add("sigmoid-groups")
		case op.SelectiveScan:
			add("short/4x2x128x64")
		case op.ShortConv:
			add("21x4")
		case op.GatedDelta:
			if o.Sizes(n.In[0].Shape, n.In[1].Shape).KeySize == 128 {
				add("short/2x1x128x128")
			} else {
				add("short/4x2x16x16")
			}
		case op.TopGroups:
			add("4/256/5")
		case op.SparseAttention:
			add(fmt.Sprint(n.In[1].Type, "/8x1x256"))
		case op.LookaheadAttention:
			add("F16/4x2x64/0")
		}
		if o, _, ok := op.AsPaged(n); ok {
			name = op.Name(o)
			variant := ""
			if op.CacheBlocks(n.In[1]) > 0 {
				variant = "Q8_0/"
				add(variant + "short/9x3x64")
			}
			if shape, ok := headCases[n.In[0].Shape.RowLength()]; ok {
				add(variant + "short/" + shape)
			}
			if o.Softcap != 0 {
				add(variant + "softcap/8x1x64")
			}
			if o.Sinks {
				add(variant + "sinks/8x1x64")
			}
		}
	}
	return probes
}
