package tensor

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/heddle/heddle/internal/view"
)

// NumPy's default print options.
const (
	summaryThreshold = 1000 // a larger tensor shows only its edges
	edgeItems        = 3
	lineWidth        = 75
	precision        = 8
)

// String prints a tensor of F32 or integers as NumPy's print does, with a Bool as
// 0 or 1. Of other types it gives only the type and shape.
func (t *Tensor) String() string {
	if t.typ != F32 && !t.typ.IsInteger() {
		return fmt.Sprintf("%v%v", t.typ, t.shape)
	}
	if t.shape.Elements() == 0 {
		return "[]"
	}
	p := printer{shape: t.shape, summarize: t.shape.Elements() > summaryThreshold}
	switch t.typ {
	case F32:
		if len(t.shape) == 0 {
			return formatScalar(view.As[float32](t.data)[0])
		}
		p.words = formatFloats(shown(p, view.As[float32](t.data), 0))
	case I8:
		p.words = formatIntegers[int8](p, t.data)
	case I16:
		p.words = formatIntegers[int16](p, t.data)
	case I32:
		p.words = formatIntegers[int32](p, t.data)
	case I64:
		p.words = formatIntegers[int64](p, t.data)
	default:
		p.words = formatIntegers[uint8](p, t.data)
	}
	return p.nest(0)
}

// A printer arranges the words of the elements that are shown.
type printer struct {
	shape     Shape
	summarize bool
	words     []string
}

// gap stands for the "..." among the indices of an axis.
const gap = -1

func (p printer) indices(axis int) (indices []int) {
	for i, size := 0, p.shape[axis]; i < size; i++ {
		if p.summarize && size > 2*edgeItems && i == edgeItems {
			indices, i = append(indices, gap), size-edgeItems
		}
		indices = append(indices, i)
	}
	return indices
}

// shown returns the elements that a summary keeps.
func shown[E Element](p printer, data []E, axis int) (kept []E) {
	if axis == len(p.shape) {
		return data[:1]
	}
	for _, i := range p.indices(axis) {
		if i != gap {
			kept = append(kept, shown(p, data[i*p.shape[axis+1:].Elements():], axis+1)...)
		}
	}
	return kept
}

// nest consumes the words of one entry of the axis before the given one.
func (p *printer) nest(axis int) string {
	if axis == len(p.shape) {
		word := p.words[0]
		p.words = p.words[1:]
		return word
	}
	var parts []string
	for _, i := range p.indices(axis) {
		if i == gap {
			parts = append(parts, "...")
		} else {
			parts = append(parts, p.nest(axis+1))
		}
	}
	indent := strings.Repeat(" ", axis+1)
	if inner := len(p.shape) - 1 - axis; inner > 0 {
		return "[" + strings.Join(parts, strings.Repeat("\n", inner)+indent) + "]"
	}

	// A line leaves room for the brackets that may close it.
	text, line := "[", parts[0]
	for _, word := range parts[1:] {
		if len(indent)+len(line)+1+len(word) > lineWidth-len(p.shape) {
			text, line = text+strings.TrimRight(line, " ")+"\n"+indent, word
		} else {
			line += " " + word
		}
	}
	return text + line + "]"
}

func formatIntegers[E Element](p printer, data []byte) (words []string) {
	for _, x := range shown(p, view.As[E](data), 0) {
		words = append(words, fmt.Sprint(x))
	}
	return alignRight(words)
}

func alignRight(words []string) []string {
	width := 0
	for _, word := range words {
		width = max(width, len(word))
	}
	for i, word := range words {
		words[i] = fmt.Sprintf("%*s", width, word)
	}
	return words
}

// notFinite names NaN and the infinities, and is empty for other numbers.
func notFinite(x float32) string {
	if x-x == 0 {
		return ""
	}
	return strings.ToLower(strings.TrimPrefix(fmt.Sprint(x), "+"))
}

// formatFloats gives every number the same notation, with the points in a column.
func formatFloats(values []float32) []string {
	notation := notationFor(values)
	digits := func(x float32, places int) (whole, fraction, exponent string) {
		text, exponent, _ := strings.Cut(strconv.FormatFloat(float64(x), notation, places, 32), "e")
		whole, fraction, _ = strings.Cut(text, ".")
		return whole, fraction, exponent
	}
	shortest := func(x float32) (whole, fraction string) {
		if whole, fraction, _ = digits(x, -1); len(fraction) > precision {
			whole, fraction, _ = digits(x, precision)
		}
		return whole, strings.TrimRight(fraction, "0")
	}

	places := 0
	for _, x := range values {
		_, fraction := shortest(x)
		places = max(places, len(fraction))
	}
	words := make([]string, len(values))
	for i, x := range values {
		switch words[i] = notFinite(x); {
		case words[i] != "":
		case notation == 'e':
			whole, fraction, exponent := digits(x, places)
			words[i] = whole + "." + fraction + "e" + exponent
		default:
			whole, fraction := shortest(x)
			words[i] = fmt.Sprintf("%s.%-*s", whole, places, fraction)
		}
	}
	return alignRight(words)
}

// The magnitudes, and the ratio between them, beyond which numbers get exponents.
const smallestPlain, largestPlain, widestPlain = 1e-4, 1e6, 1e3

func notationFor(values []float32) byte {
	least, greatest := float32(math.MaxFloat32), float32(0)
	for _, x := range values {
		if x != 0 && notFinite(x) == "" {
			least, greatest = min(least, max(x, -x)), max(greatest, x, -x)
		}
	}
	if greatest >= largestPlain || least < smallestPlain || greatest/least > widestPlain {
		return 'e'
	}
	return 'f'
}

func formatScalar(x float32) string {
	if word := notFinite(x); word != "" {
		return word
	}
	text := strconv.FormatFloat(float64(x), notationFor([]float32{x}), -1, 32)
	if !strings.ContainsAny(text, ".e") {
		text += ".0"
	}
	return text
}
