package ops

import (
	"slices"
	"strings"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

var productOps = table{
	"MatMul": {"A B -> Y", func(c *call) {
		if !c.decomposedAttention() {
			c.emit(c.product(c.x(0), c.value(1), false))
		}
	}},
	"Gemm": {"A B C -> Y; alpha beta transA transB", func(c *call) {
		y := c.scaledProduct()
		if beta := c.float("beta", 1); c.has(2) && beta != 0 {
			y = y.Add(times(c.x(2), float64(beta)))
		}
		c.emit(y)
	}},
	"com.microsoft.FusedMatMul": {"A B -> Y; alpha transA transB transBatchA=0 transBatchB=0", func(c *call) { c.emit(c.scaledProduct()) }},
	"Einsum":                    {"Inputs... -> Output; equation", einsum},
}

func (c *call) scaledProduct() graph.Value {
	a := c.x(0)
	if c.flag("transA") {
		a = a.Transpose()
	}
	return times(c.product(a, c.value(1), c.flag("transB")), float64(c.float("alpha", 1)))
}

// product multiplies as NumPy's matmul does, by w or by w with its last two axes swapped.
func (c *call) product(x graph.Value, w *Value, transposed bool) graph.Value {
	need(w.Type.IsFloat(), "a product of %v is not supported", w.Type)
	if w.rank() == 2 && w.Source != nil {
		return c.linear(x, w, transposed)
	}
	y := c.of(w)
	if transposed {
		y = y.Transpose()
	}
	return matMul(x, y)
}

func matMul(x, y graph.Value) graph.Value {
	switch {
	case len(y.Shape()) == 1:
		return matMul(x, y.Unsqueeze(1)).Squeeze(-1)
	case len(x.Shape()) == 1:
		return x.Unsqueeze(0).MatMul(y).Squeeze(-2)
	}
	return x.MatMul(y)
}

// linear multiplies by a constant matrix, which is [out, in] if byRows and otherwise [in, out].
func (c *call) linear(x graph.Value, w *Value, byRows bool) graph.Value {
	if in := w.inputsOf("Transpose"); in != nil && w.from.permutation()[0] == 1 {
		w, byRows = in[0], !byRows
	}
	if in := w.inputsOf("DequantizeLinear"); in != nil {
		if m := c.narrow([]*Value{w}, func() quantized { return w.from.quantizedMatrix(c.Builder, byRows) }); m != nil {
			return c.multiplyNarrow(x, m)
		}
	}
	rows := c.of(w)
	if !byRows {
		rows = rows.Transpose()
	}
	// Q8_0 has the shortest blocks, and so serves where the type's own do not fit.
	for _, t := range []tensor.Type{c.Quantize, tensor.Q8_0} {
		if c.Quantize != tensor.F32 && rows.Size(1)%t.BlockSize() == 0 {
			return x.Linear(c.Graph.Weight(must(quant.Convert(rows.Source(), t))))
		}
	}
	return x.Linear(rows)
}

// A term is an operand of Einsum, with a letter for each axis.
type term struct {
	graph.Value
	letters string
}

func einsum(c *call) {
	left, right, explicit := strings.Cut(strings.ReplaceAll(c.text("equation", ""), " ", ""), "->")
	const digits = "012345" // stand for the axes of an ellipsis
	var terms []term
	ellipsis := ""
	for i, letters := range strings.Split(left, ",") {
		if strings.Contains(letters, "...") {
			own := digits[len(digits)-(c.value(i).rank()-len(letters)+len("...")):]
			if letters = strings.Replace(letters, "...", own, 1); len(own) > len(ellipsis) {
				ellipsis = own
			}
		}
		need(len(letters) == c.value(i).rank(), "%q does not fit the shape %v", letters, c.shape(i))
		terms = append(terms, c.diagonal(term{c.x(i), letters}))
	}
	need(len(terms) == len(c.in), "the equation has %d terms for %d inputs", len(terms), len(c.in))
	if !explicit {
		once := []byte(filter(left, func(letter rune) bool { return strings.Count(left, string(letter)) == 1 && letter != ',' }))
		slices.Sort(once)
		right = "..." + string(once)
	}
	right = strings.Replace(right, "...", ellipsis, 1)

	result := terms[0]
	for i, next := range terms[1:] {
		needed := right
		for _, later := range terms[i+2:] {
			needed += later.letters
		}
		result = contract(result.keep(needed+next.letters), next.keep(needed+result.letters), needed)
	}
	c.emit(result.keep(right).arrange(right))
}

func filter(letters string, keep func(rune) bool) string {
	return string(slices.DeleteFunc([]rune(letters), func(r rune) bool { return !keep(r) }))
}

// diagonal leaves one axis for each letter that repeats.
func (c *call) diagonal(t term) term {
	for again := len(t.letters) - 1; again > 0; again-- {
		if first := strings.IndexByte(t.letters, t.letters[again]); first < again {
			rank, picks := len(t.letters), c.Graph.Range(t.Size(first))
			on := along(picks, first, rank).Equal(along(picks, again, rank))
			t = term{on.Where(t.Value, c.like(0)).Sum(again), t.letters[:again] + t.letters[again+1:]}
		}
	}
	return t
}

// keep sums over the other letters.
func (t term) keep(letters string) term {
	for axis, letter := range slices.Backward([]byte(t.letters)) {
		if strings.IndexByte(letters, letter) < 0 {
			t = term{t.Sum(axis), t.letters[:axis] + t.letters[axis+1:]}
		}
	}
	return t
}

func (t term) arrange(letters string) graph.Value {
	need(len(letters) == len(t.letters), "the axes %q cannot come from %q", letters, t.letters)
	var order []int
	for _, letter := range letters {
		order = append(order, strings.IndexRune(t.letters, letter))
	}
	if slices.Equal(order, count(len(order))) {
		return t.Value
	}
	return t.Transpose(order...)
}

// contract multiplies two terms, and sums over the shared letters that are not needed.
func contract(a, b term, needed string) term {
	in := strings.ContainsRune
	batch := filter(a.letters, func(r rune) bool { return in(b.letters, r) && in(needed, r) })
	summed := filter(a.letters, func(r rune) bool { return in(b.letters, r) && !in(needed, r) })
	rows := filter(a.letters, func(r rune) bool { return !in(b.letters, r) })
	columns := filter(b.letters, func(r rune) bool { return !in(a.letters, r) })

	x, y, n := a.arrange(batch+rows+summed), b.arrange(batch+summed+columns), len(batch)
	rowSizes, columnSizes := x.Shape()[n:n+len(rows)], y.Shape()[n+len(summed):]
	product := x.Reshape(append(x.Shape()[:n], rowSizes.Elements(), -1)...).MatMul(y.Reshape(append(y.Shape()[:n], -1, columnSizes.Elements())...))
	return term{product.Reshape(slices.Concat(product.Shape()[:n], rowSizes, columnSizes)...), batch + rows + columns}
}
