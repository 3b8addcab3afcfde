package kv

import "slices"

// An annex is a smaller stock whose units can be attached to named pages, and are
// found through them. A unit is evicted on its own, or with its page.
type annex struct {
	stock
	pageOf, unitOf []int32
}

func newAnnex(units, pages int) annex {
	return annex{newStock(units), slices.Repeat([]int32{none}, units), slices.Repeat([]int32{none}, pages)}
}

// claim holds an unused unit, forgetting what it held.
func (a *annex) claim() int32 {
	unit := a.take()
	if page := a.pageOf[unit]; page != none {
		a.pageOf[unit], a.unitOf[page] = none, none
	}
	return unit
}

func (a *annex) attach(unit, page int32) { a.pageOf[unit], a.unitOf[page] = page, unit }

func (a *annex) attached(unit int32) bool { return a.pageOf[unit] != none }

// detach frees the unit of a page that is losing its name.
func (a *annex) detach(page int32) {
	if unit := a.unitOf[page]; unit != none {
		a.pageOf[unit], a.unitOf[page] = none, none
		a.devalue(unit)
	}
}

func (a *annex) release(unit int32) {
	if unit != none {
		a.drop(unit, a.attached(unit))
	}
}
