package quantized

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/tensor"
)

var generated = map[isa.Level]map[tensor.Type]assembly{
	isa.NEON: {
		tensor.Q8_0: {quantizeQ8_0NEON, multiplyQ8_0NEON, nil, nil, expandQ8_0NEON, multiplyExpandedQ8_0NEON},
		tensor.Q4_0: {quantizeQ4_0NEON, multiplyQ4_0NEON, nil, nil, expandQ4_0NEON, multiplyExpandedQ4_0NEON},
		tensor.Q4_1: {quantizeQ4_1NEON, multiplyQ4_1NEON, nil, nil, expandQ4_1NEON, multiplyExpandedQ4_1NEON},
		tensor.Q5_0: {quantizeQ5_0NEON, multiplyQ5_0NEON, nil, nil, expandQ5_0NEON, multiplyExpandedQ5_0NEON},
		tensor.Q5_1: {quantizeQ5_1NEON, multiplyQ5_1NEON, nil, nil, expandQ5_1NEON, multiplyExpandedQ5_1NEON},
		tensor.Q4_K: {quantizeQ4_KNEON, multiplyQ4_KNEON, nil, nil, expandQ4_KNEON, multiplyExpandedQ4_KNEON},
		tensor.Q5_K: {quantizeQ5_KNEON, multiplyQ5_KNEON, nil, nil, expandQ5_KNEON, multiplyExpandedQ5_KNEON},
		tensor.Q6_K: {quantizeQ6_KNEON, multiplyQ6_KNEON, nil, nil, expandQ6_KNEON, multiplyExpandedQ6_KNEON},
	},
	isa.SDOT: {
		tensor.Q8_0: {quantizeQ8_0NEON, multiplyQ8_0SDOT, nil, nil, expandQ8_0NEON, multiplyExpandedQ8_0SDOT},
		tensor.Q4_0: {quantizeQ4_0NEON, multiplyQ4_0SDOT, nil, nil, expandQ4_0NEON, multiplyExpandedQ4_0SDOT},
		tensor.Q4_1: {quantizeQ4_1NEON, multiplyQ4_1SDOT, nil, nil, expandQ4_1NEON, multiplyExpandedQ4_1SDOT},
		tensor.Q5_0: {quantizeQ5_0NEON, multiplyQ5_0SDOT, nil, nil, expandQ5_0NEON, multiplyExpandedQ5_0SDOT},
		tensor.Q5_1: {quantizeQ5_1NEON, multiplyQ5_1SDOT, nil, nil, expandQ5_1NEON, multiplyExpandedQ5_1SDOT},
		tensor.Q4_K: {quantizeQ4_KNEON, multiplyQ4_KSDOT, nil, nil, expandQ4_KNEON, multiplyExpandedQ4_KSDOT},
		tensor.Q5_K: {quantizeQ5_KNEON, multiplyQ5_KSDOT, nil, nil, expandQ5_KNEON, multiplyExpandedQ5_KSDOT},
		tensor.Q6_K: {quantizeQ6_KNEON, multiplyQ6_KSDOT, nil, nil, expandQ6_KNEON, multiplyExpandedQ6_KSDOT},
	},
	isa.I8MM: {
		tensor.Q8_0: {quantizeQ8_0NEON, multiplyQ8_0SDOT, nil, nil, expandQ8_0I8MM, multiplyExpandedQ8_0I8MM},
		tensor.Q4_0: {quantizeQ4_0NEON, multiplyQ4_0SDOT, nil, nil, expandQ4_0I8MM, multiplyExpandedQ4_0I8MM},
		tensor.Q4_1: {quantizeQ4_1NEON, multiplyQ4_1SDOT, nil, nil, expandQ4_1I8MM, multiplyExpandedQ4_1I8MM},
		tensor.Q5_0: {quantizeQ5_0NEON, multiplyQ5_0SDOT, nil, nil, expandQ5_0I8MM, multiplyExpandedQ5_0I8MM},
		tensor.Q5_1: {quantizeQ5_1NEON, multiplyQ5_1SDOT, nil, nil, expandQ5_1I8MM, multiplyExpandedQ5_1I8MM},
		tensor.Q4_K: {quantizeQ4_KNEON, multiplyQ4_KSDOT, nil, nil, expandQ4_KI8MM, multiplyExpandedQ4_KI8MM},
		tensor.Q5_K: {quantizeQ5_KNEON, multiplyQ5_KSDOT, nil, nil, expandQ5_KI8MM, multiplyExpandedQ5_KI8MM},
		tensor.Q6_K: {quantizeQ6_KNEON, multiplyQ6_KSDOT, nil, nil, expandQ6_KI8MM, multiplyExpandedQ6_KI8MM},
	},
}
