package kv

import "slices"

// A sidePool holds the pages of sliding-window layers, or the slots of recurrent state.
// A block is cached by attaching it to a registered page, through which it is then
// found. It is evicted on its own, or with that page.
type sidePool struct {
	freeList
	pageOf, blockOf []int32
}

func newSidePool(blocks, pages int) sidePool {
	return sidePool{newFreeList(blocks), slices.Repeat([]int32{none}, blocks), slices.Repeat([]int32{none}, pages)}
}

// allocate takes a free block, and evicts what it held.
func (p *sidePool) allocate() int32 {
	block := p.take()
	if page := p.pageOf[block]; page != none {
		p.pageOf[block], p.blockOf[page] = none, none
	}
	return block
}

func (p *sidePool) attach(block, page int32) { p.pageOf[block], p.blockOf[page] = page, block }

func (p *sidePool) attached(block int32) bool { return p.pageOf[block] != none }

// detach frees the block of a page that is being evicted.
func (p *sidePool) detach(page int32) {
	if block := p.blockOf[page]; block != none {
		p.pageOf[block], p.blockOf[page] = none, none
		p.evictFirst(block)
	}
}

func (p *sidePool) release(block int32) {
	if block != none {
		p.drop(block, p.attached(block))
	}
}
