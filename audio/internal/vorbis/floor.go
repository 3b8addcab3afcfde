package vorbis

import (
	"math"
	"slices"

	"github.com/heddle/heddle/audio/internal/bits"
)

const maxPoints = 65

// A floor is the envelope of a spectrum, as straight lines between points, in decibels.
type floor struct {
	partitions []floorClass
	multiplier int
	x          []int
	order      []int    // of the points, from left to right
	neighbours [][2]int // the nearest earlier points on each side
}

type floorClass struct {
	points, width, master int
	books                 []int // -1 for a point that stays as it is predicted
}

func (p *parser) floor(books int) (f floor) {
	p.need(p.Read(16) == 1, "floor 0, which encoders left behind in 2001 and is not supported")
	numbers, count := make([]int, p.Read(5)), 0
	for i := range numbers {
		numbers[i] = p.Read(4)
		count = max(count, numbers[i]+1)
	}
	classes := make([]floorClass, count)
	for i := range classes {
		c := floorClass{points: p.Read(3) + 1, width: p.Read(2)}
		if c.width > 0 {
			c.master = p.index(8, books)
		}
		for range 1 << c.width {
			c.books = append(c.books, p.index(8, books+1)-1)
		}
		classes[i] = c
	}
	f.multiplier = p.Read(2) + 1
	width := p.Read(4)
	f.x = []int{0, 1 << width}
	for _, n := range numbers {
		f.partitions = append(f.partitions, classes[n])
		for range classes[n].points {
			f.x = append(f.x, p.Read(width))
		}
	}
	for i, x := range f.x {
		at, repeated := slices.BinarySearchFunc(f.order, x, func(j, x int) int { return f.x[j] - x })
		if !p.need(!repeated && i < maxPoints, "a floor with too many points") {
			break
		}
		if f.neighbours = append(f.neighbours, [2]int{}); i >= 2 {
			f.neighbours[i] = [2]int{f.order[at-1], f.order[at]}
		}
		f.order = slices.Insert(f.order, at, i)
	}
	return f
}

// A curve is a floor's heights in one block.
type curve struct {
	y    [maxPoints]int
	kept [maxPoints]bool // the others lie on a line between these
}

// read reports false for a channel that is silent.
func (f *floor) read(r *bits.Reader, books []codebook, c *curve) bool {
	if !r.Flag() {
		return false
	}
	top := [4]int{256, 128, 86, 64}[f.multiplier-1]
	*c = curve{y: [maxPoints]int{r.Read(length(top - 1)), r.Read(length(top - 1))}, kept: [maxPoints]bool{true, true}}
	i := 2
	for _, class := range f.partitions {
		choices := 0
		if class.width > 0 {
			choices = r.Symbol(books[class.master].code)
		}
		for range class.points {
			low, high := f.neighbours[i][0], f.neighbours[i][1]
			c.y[i] = f.between(c, low, high, f.x[i], 1)
			if book := class.books[choices%len(class.books)]; book >= 0 {
				if change := r.Symbol(books[book].code); change != 0 {
					c.y[i], c.kept[i], c.kept[low], c.kept[high] = min(max(unfold(c.y[i], change, top), 0), top), true, true, true
				}
			}
			choices, i = choices>>class.width, i+1
		}
	}
	return !r.Overrun()
}

// unfold counts outwards from a prediction: down and up in turns, and then on the side that has room.
func unfold(predicted, change, top int) int {
	switch above := top - predicted; {
	case change < 2*min(predicted, above) && change%2 == 1:
		return predicted - (change+1)/2
	case change < 2*min(predicted, above):
		return predicted + change/2
	case above > predicted:
		return change
	}
	return top - 1 - change
}

func (f *floor) between(c *curve, low, high, x, multiplier int) int {
	return multiplier*c.y[low] + multiplier*(c.y[high]-c.y[low])*(x-f.x[low])/(f.x[high]-f.x[low])
}

// amplitudes span 140 dB.
var amplitudes = func() (table [256]float32) {
	for i := range table {
		table[i] = float32(math.Pow(10, 7*float64(i-255)/256))
	}
	return table
}()

// apply adds a residue, times the curve and a weight, to a spectrum.
func (f *floor) apply(spectrum, residue []float32, c *curve, weight float32) {
	x, low := 0, 0
	add := func(y int) { spectrum[x] += weight * amplitudes[min(y, 255)] * residue[x] }
	for _, high := range f.order[1:] {
		if c.kept[high] {
			for ; x < min(f.x[high], len(spectrum)); x++ {
				add(f.between(c, low, high, x, f.multiplier))
			}
			low = high
		}
	}
	for ; x < len(spectrum); x++ {
		add(f.multiplier * c.y[low])
	}
}
