package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// shared loads operands when they are first needed, and only once for slots that
// have them in common. The order of use then decides how long each is held.
type shared struct {
	tile
	loaded map[any]reg.VecVirtual
}

func (t tile) share() shared { return shared{t, map[any]reg.VecVirtual{}} }

func (s shared) once(key any, load func() reg.VecVirtual) reg.VecVirtual {
	if s.loaded[key] == nil {
		s.loaded[key] = load()
	}
	return s.loaded[key]
}

// token broadcasts 32 bits from a slot's token, at the place that first has in the first's.
func (s shared) token(first Mem, slot int) reg.VecVirtual {
	at := first.Offset(slot % s.tokens * s.TokenBytes())
	return s.once(at, func() reg.VecVirtual { return s.Broadcast(at) })
}

// plane returns half a plane of a slot's header.
func (s shared) plane(first Mem, slot, plane, half int) reg.VecVirtual {
	at := s.vector(s.header(first, slot), plane, half)
	return s.once(at, func() reg.VecVirtual { return s.Load(at) })
}

func (s shared) codes(slot, quad, half int) reg.VecVirtual {
	panel := slot % len(s.panels)
	return s.once([...]int{panel, quad, half}, func() reg.VecVirtual { return s.panels[panel].codes(quad, half) })
}

// run adds one of the current chunk's runs to the block's sums.
func (t tile) run(total sums[Op], scales Mem, run int) {
	s, sum := t.share(), make(sums[reg.VecVirtual], t.slots())
	together := t.slots()
	if t.Run == shortRun {
		together = 1
	}
	for first := 0; first < t.slots(); first += together {
		for quad := run * t.Run; quad < (run+1)*t.Run; quad++ {
			for slot := first; slot < first+together; slot++ {
				s.dot(&sum[slot], slot, quad)
			}
		}
		for slot := first; slot < first+together; slot++ {
			for half, v := range sum[slot] {
				scale, start := s.token(t.x.Offset(t.ScaleAt(run)), slot), run == 0 && t.Chunks() == 1
				if t.Stepped {
					addSteps(total[slot][half], v, scale, start)
				} else {
					s.toFloat(v, scales, slot, run*t.Run*packed.Quad/t.Group, half)
					addScaled(total[slot][half], v, scale, start)
				}
			}
		}
	}
}

// dot adds to a slot's sums the products of a quad's unsigned codes and its signed
// activations. The first quad of a run starts them.
func (s shared) dot(sum *[halves]reg.VecVirtual, slot, quad int) {
	first, x := quad%s.Run == 0, s.token(s.x.Offset(packed.Quad*quad), slot)
	bias := func() reg.VecVirtual { return s.token(s.x.Offset(s.BiasAt(quad/s.Run)), slot) }
	var products []reg.VecVirtual
	for half := range sum {
		if first {
			sum[half] = s.Vec()
		}
		switch w := s.codes(slot, quad, half); {
		case s.Pairs && first:
			VPMADDUBSW(x, w, sum[half])
		case s.Pairs:
			products = append(products, s.Vec())
			VPMADDUBSW(x, w, products[half])
		default:
			if first && s.Bias != 0 {
				VMOVAPS(bias(), sum[half])
			} else if first {
				VXORPS(sum[half], sum[half], sum[half])
			}
			VPDPBUSD(x, w, sum[half])
		}
	}
	// Zen 3 keeps its multipliers busier if the additions come in pairs too.
	for half, p := range products {
		VPADDW(p, sum[half], sum[half])
	}
	for half := 0; half < halves && s.Pairs && s.Bias != 0 && first; half++ {
		VPADDW(bias(), sum[half], sum[half])
	}
}

// toFloat turns a run's sum into F32, times its group's scale if it has one.
func (s shared) toFloat(sum reg.VecVirtual, scales Mem, slot, group, half int) {
	scale := func() Op {
		if s.Run == shortRun { // no register is left
			return s.vector(s.header(scales, slot), group, half)
		}
		return s.plane(scales, slot, group, half)
	}
	whole := s.Pairs && s.WholeScales()
	if whole {
		VPMADDWD(scale(), sum, sum)
	} else if s.Pairs {
		VPMADDWD(s.Const(0x00010001), sum, sum)
	}
	VCVTDQ2PS(sum, sum)
	if s.Grouped() && !whole {
		VMULPS(scale(), sum, sum)
	}
}

// addScaled adds v·scale to total, or starts total with it. It uses up v.
func addScaled(total Op, v, scale reg.VecVirtual, start bool) {
	switch {
	case !IsMem(total) && start:
		VMULPS(v, scale, total)
	case !IsMem(total):
		VFMADD231PS(v, scale, total)
	case start:
		VMULPS(v, scale, v)
		VMOVUPS(v, total)
	default:
		VFMADD213PS(total, scale, v)
		VMOVUPS(v, total)
	}
}

// addSteps is addScaled for pairs of I16, into I32.
func addSteps(total Op, v, steps reg.VecVirtual, start bool) {
	result := total
	if IsMem(total) {
		result = v
	}
	if start {
		VPMADDWD(steps, v, result)
	} else {
		VPMADDWD(steps, v, v)
		VPADDD(total, v, result)
	}
	if IsMem(total) {
		VMOVUPS(v, total)
	}
}
