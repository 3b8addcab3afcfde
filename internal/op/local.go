package op

import "github.com/heddle/heddle/tensor"

// LocalAttention is ragged [Attention] in which a token sees only the keys that lie
// within Radius of it, on either side.
type LocalAttention struct {
	Scale  float32
	Radius int

	// Biased adds an F32 operand [heads, 2·Radius+1] after the ends. Its column
	// Radius + d is added to the score of the key that lies d after the token.
	Biased bool
}

// MaxRadius keeps a token's index plus the radius within 32 bits.
const MaxRadius = 1 << 24

// Ragged returns the attention that o narrows.
func (o LocalAttention) Ragged() Attention { return Attention{Scale: o.Scale, Ragged: true} }

func (o LocalAttention) infer(in []*Value) []*Value {
	need(0 < o.Radius && o.Radius <= MaxRadius, "the radius must be from 1 to %d, not %d", MaxRadius, o.Radius)
	out := o.Ragged().infer(in)
	if o.Biased {
		needShape(in[4], tensor.F32, nil, in[0].Shape[1], 2*o.Radius+1)
	}
	return out
}

func (o LocalAttention) splits(n *Node) []Split {
	s := Split{cutting(n, 1, 1, 1), 1, n.In[1].Shape[1]}
	if o.Biased {
		s.In[4] = 0
	}
	return []Split{s}
}

func (o LocalAttention) eval(in, out []Array) { o.Ragged().evalWithin(o, in, out) }
