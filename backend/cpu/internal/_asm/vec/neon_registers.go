package main

import (
	"log"
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
)

// A virtual is a register that is yet to be assigned.
type virtual struct {
	vector      bool
	first, last int      // the instructions between which it lives
	like        *virtual // whose number it would like, to save a move
	number      int
}

func asV(r register) a64.V { return a64.V(r.(*virtual).number) }
func asR(r register) a64.R { return a64.R(r.(*virtual).number) }

// A listing is a function's instructions, kept until its registers are known.
type listing struct {
	instructions []func()
	virtuals     []*virtual // in the order of their first use
}

// add appends an instruction that mentions the given registers.
func (l *listing) add(emit func(), registers ...register) {
	for _, r := range registers {
		r.(*virtual).last = len(l.instructions)
	}
	l.instructions = append(l.instructions, emit)
}

// define returns a register that the next instruction sets.
func (l *listing) define(vector bool) *virtual {
	v := &virtual{vector: vector, first: len(l.instructions), last: len(l.instructions)}
	l.virtuals = append(l.virtuals, v)
	return v
}

// closeLoop follows the branch back to instruction top: what the loop has used of
// earlier registers must last through all of it.
func (l *listing) closeLoop(top int) {
	for _, v := range l.virtuals {
		if v.first < top && v.last >= top {
			v.last = len(l.instructions) - 1
		}
	}
}

// assign numbers the registers by a linear scan. A result may take the place of an
// operand that its instruction is the last to use.
func (l *listing) assign(name string) {
	const words, vectors = 16, 32 // the linker and the runtime have uses for higher words
	slices.SortStableFunc(l.virtuals, func(a, b *virtual) int { return a.first - b.first })
	holders := map[bool][]*virtual{false: make([]*virtual, words), true: make([]*virtual, vectors)}
	for _, v := range l.virtuals {
		free := func(holder *virtual) bool { return holder == nil || holder.last <= v.first }
		bank := holders[v.vector]
		if v.number = slices.IndexFunc(bank, free); v.number < 0 {
			log.Fatalf("%s needs too many registers", name)
		}
		if v.like != nil && free(bank[v.like.number]) {
			v.number = v.like.number
		}
		bank[v.number] = v
	}
}
