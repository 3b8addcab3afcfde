package quantized

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/tensor"
)

var generated = map[isa.Level]map[tensor.Type]assembly{
	isa.NEON: {
		tensor.Q8_0: {nil, quantizeQ8_0NEON, multiplyQ8_0NEON, expandQ8_0NEON, multiplyExpandedQ8_0NEON},
		tensor.Q4_0: {nil, quantizeQ4_0NEON, multiplyQ4_0NEON, expandQ4_0NEON, multiplyExpandedQ4_0NEON},
		tensor.Q4_1: {nil, quantizeQ4_1NEON, multiplyQ4_1NEON, expandQ4_1NEON, multiplyExpandedQ4_1NEON},
		tensor.Q5_0: {nil, quantizeQ5_0NEON, multiplyQ5_0NEON, expandQ5_0NEON, multiplyExpandedQ5_0NEON},
		tensor.Q5_1: {nil, quantizeQ5_1NEON, multiplyQ5_1NEON, expandQ5_1NEON, multiplyExpandedQ5_1NEON},
		tensor.Q4_K: {nil, quantizeQ4_KNEON, multiplyQ4_KNEON, expandQ4_KNEON, multiplyExpandedQ4_KNEON},
		tensor.Q5_K: {nil, quantizeQ5_KNEON, multiplyQ5_KNEON, expandQ5_KNEON, multiplyExpandedQ5_KNEON},
		tensor.Q6_K: {nil, quantizeQ6_KNEON, multiplyQ6_KNEON, expandQ6_KNEON, multiplyExpandedQ6_KNEON},
	},
	isa.SDOT: {
		tensor.Q8_0: {nil, quantizeQ8_0NEON, multiplyQ8_0SDOT, expandQ8_0NEON, multiplyExpandedQ8_0SDOT},
		tensor.Q4_0: {nil, quantizeQ4_0NEON, multiplyQ4_0SDOT, expandQ4_0NEON, multiplyExpandedQ4_0SDOT},
		tensor.Q4_1: {nil, quantizeQ4_1NEON, multiplyQ4_1SDOT, expandQ4_1NEON, multiplyExpandedQ4_1SDOT},
		tensor.Q5_0: {nil, quantizeQ5_0NEON, multiplyQ5_0SDOT, expandQ5_0NEON, multiplyExpandedQ5_0SDOT},
		tensor.Q5_1: {nil, quantizeQ5_1NEON, multiplyQ5_1SDOT, expandQ5_1NEON, multiplyExpandedQ5_1SDOT},
		tensor.Q4_K: {nil, quantizeQ4_KNEON, multiplyQ4_KSDOT, expandQ4_KNEON, multiplyExpandedQ4_KSDOT},
		tensor.Q5_K: {nil, quantizeQ5_KNEON, multiplyQ5_KSDOT, expandQ5_KNEON, multiplyExpandedQ5_KSDOT},
		tensor.Q6_K: {nil, quantizeQ6_KNEON, multiplyQ6_KSDOT, expandQ6_KNEON, multiplyExpandedQ6_KSDOT},
	},
	isa.I8MM: {
		tensor.Q8_0: {nil, quantizeQ8_0NEON, multiplyQ8_0SDOT, expandQ8_0I8MM, multiplyExpandedQ8_0I8MM},
		tensor.Q4_0: {nil, quantizeQ4_0NEON, multiplyQ4_0SDOT, expandQ4_0I8MM, multiplyExpandedQ4_0I8MM},
		tensor.Q4_1: {nil, quantizeQ4_1NEON, multiplyQ4_1SDOT, expandQ4_1I8MM, multiplyExpandedQ4_1I8MM},
		tensor.Q5_0: {nil, quantizeQ5_0NEON, multiplyQ5_0SDOT, expandQ5_0I8MM, multiplyExpandedQ5_0I8MM},
		tensor.Q5_1: {nil, quantizeQ5_1NEON, multiplyQ5_1SDOT, expandQ5_1I8MM, multiplyExpandedQ5_1I8MM},
		tensor.Q4_K: {nil, quantizeQ4_KNEON, multiplyQ4_KSDOT, expandQ4_KI8MM, multiplyExpandedQ4_KI8MM},
		tensor.Q5_K: {nil, quantizeQ5_KNEON, multiplyQ5_KSDOT, expandQ5_KI8MM, multiplyExpandedQ5_KI8MM},
		tensor.Q6_K: {nil, quantizeQ6_KNEON, multiplyQ6_KSDOT, expandQ6_KI8MM, multiplyExpandedQ6_KI8MM},
	},
}
