package cuda

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/backend/cuda/internal/code"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
)

const (
	oldestCapability = 75

	// ptxVersion is the first that reads the PTX of [code.Compiler].
	ptxVersion driver.Version = 12080
)

// A choice is the way in which a card is used.
type choice struct {
	code.Target
	sharedBytes int

	// halfSums is for GeForce cards, whose tensor cores run at half their rate when they sum in F32.
	halfSums bool
}

// generations holds what [Options.As] may name, each as its most common card. needs is
// the compute capability that its PTX needs.
var generations = map[string]struct {
	capability, needs, sharedBytes int
	geForce                        bool
}{
	"sm_75":  {75, 75, 64 << 10, true},
	"sm_80":  {80, 80, 163 << 10, false},
	"sm_86":  {86, 80, 99 << 10, true},
	"sm_87":  {87, 80, 163 << 10, false},
	"sm_89":  {89, 80, 99 << 10, true},
	"sm_100": {100, 90, 227 << 10, false},
	"sm_120": {120, 90, 99 << 10, true},
}

func choose(card driver.Card, version driver.Version, forcePTX bool, as string) (choice, error) {
	c := choice{code.For(card.Arch), card.SharedBytes, strings.Contains(card.Name, "GeForce")}
	switch g, known := generations[as]; {
	case card.Arch < oldestCapability:
		return c, fmt.Errorf("the %s is too old: its compute capability is %d.%d, and 7.5 is needed", card.Name, card.Arch/10, card.Arch%10)
	case as == "":
		if forcePTX && card.Arch >= code.PTX.Arch {
			c.Target = code.PTX
		}
	case !known:
		return c, fmt.Errorf("a card cannot run as %q: the generations are %s", as, strings.Join(slices.Sorted(maps.Keys(generations)), ", "))
	case card.Arch < g.needs || card.SharedBytes < g.sharedBytes:
		return c, fmt.Errorf("the %s cannot run as %s, which has more instructions or more shared memory", card.Name, as)
	default:
		c = choice{code.For(g.capability).PTX(), g.sharedBytes, g.geForce}
	}
	if c.IsPTX() && version < ptxVersion {
		return c, fmt.Errorf("the NVIDIA driver is too old to compile kernels for the %s: it supports CUDA %v, and %v (driver 570) is needed", card.Name, version, ptxVersion)
	}
	return c, nil
}
