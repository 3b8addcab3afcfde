package quantized

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/tensor"
)

var generated = map[isa.Level]map[tensor.Type]assembly{
	isa.AVX2: {
		tensor.Q8_0: {quantizeQ8_0AVX2, multiplyQ8_0AVX2, putCodesQ8_0AVX2, multiplyStrandsQ8_0AVX2, nil, nil},
		tensor.Q4_0: {quantizeQ4_0AVX2, multiplyQ4_0AVX2, putCodesQ4_0AVX2, multiplyStrandsQ4_0AVX2, expandQ4_0AVX2, multiplyExpandedQ4_0AVX2},
		tensor.Q4_1: {quantizeQ4_1AVX2, multiplyQ4_1AVX2, putCodesQ4_1AVX2, multiplyStrandsQ4_1AVX2, expandQ4_1AVX2, multiplyExpandedQ4_1AVX2},
		tensor.Q5_0: {quantizeQ5_0AVX2, multiplyQ5_0AVX2, putCodesQ5_0AVX2, multiplyStrandsQ5_0AVX2, expandQ5_0AVX2, multiplyExpandedQ5_0AVX2},
		tensor.Q5_1: {quantizeQ5_1AVX2, multiplyQ5_1AVX2, putCodesQ5_1AVX2, multiplyStrandsQ5_1AVX2, expandQ5_1AVX2, multiplyExpandedQ5_1AVX2},
		tensor.Q4_K: {quantizeQ4_KAVX2, multiplyQ4_KAVX2, putCodesQ4_KAVX2, multiplyStrandsQ4_KAVX2, expandQ4_KAVX2, multiplyExpandedQ4_KAVX2},
		tensor.Q5_K: {quantizeQ5_KAVX2, multiplyQ5_KAVX2, putCodesQ5_KAVX2, multiplyStrandsQ5_KAVX2, expandQ5_KAVX2, multiplyExpandedQ5_KAVX2},
		tensor.Q6_K: {quantizeQ6_KAVX2, multiplyQ6_KAVX2, putCodesQ6_KAVX2, multiplyStrandsQ6_KAVX2, expandQ6_KAVX2, multiplyExpandedQ6_KAVX2},
	},
	isa.AVXVNNI: {
		tensor.Q8_0: {quantizeQ8_0AVXVNNI, multiplyQ8_0AVXVNNI, putCodesQ8_0AVX2, multiplyStrandsQ8_0AVXVNNI, nil, nil},
		tensor.Q4_0: {quantizeQ4_0AVXVNNI, multiplyQ4_0AVXVNNI, putCodesQ4_0AVX2, multiplyStrandsQ4_0AVXVNNI, expandQ4_0AVXVNNI, multiplyExpandedQ4_0AVXVNNI},
		tensor.Q4_1: {quantizeQ4_1AVXVNNI, multiplyQ4_1AVXVNNI, putCodesQ4_1AVX2, multiplyStrandsQ4_1AVXVNNI, expandQ4_1AVXVNNI, multiplyExpandedQ4_1AVXVNNI},
		tensor.Q5_0: {quantizeQ5_0AVXVNNI, multiplyQ5_0AVXVNNI, putCodesQ5_0AVX2, multiplyStrandsQ5_0AVXVNNI, expandQ5_0AVXVNNI, multiplyExpandedQ5_0AVXVNNI},
		tensor.Q5_1: {quantizeQ5_1AVXVNNI, multiplyQ5_1AVXVNNI, putCodesQ5_1AVX2, multiplyStrandsQ5_1AVXVNNI, expandQ5_1AVXVNNI, multiplyExpandedQ5_1AVXVNNI},
		tensor.Q4_K: {quantizeQ4_KAVXVNNI, multiplyQ4_KAVXVNNI, putCodesQ4_KAVX2, multiplyStrandsQ4_KAVXVNNI, expandQ4_KAVXVNNI, multiplyExpandedQ4_KAVXVNNI},
		tensor.Q5_K: {quantizeQ5_KAVXVNNI, multiplyQ5_KAVXVNNI, putCodesQ5_KAVX2, multiplyStrandsQ5_KAVXVNNI, expandQ5_KAVXVNNI, multiplyExpandedQ5_KAVXVNNI},
		tensor.Q6_K: {quantizeQ6_KAVXVNNI, multiplyQ6_KAVXVNNI, putCodesQ6_KAVX2, multiplyStrandsQ6_KAVXVNNI, expandQ6_KAVXVNNI, multiplyExpandedQ6_KAVXVNNI},
	},
	isa.AVX512: {
		tensor.Q8_0: {quantizeQ8_0AVX512, multiplyQ8_0AVX512, putCodesQ8_0AVX512, multiplyStrandsQ8_0AVX512, nil, nil},
		tensor.Q4_0: {quantizeQ4_0AVX512, multiplyQ4_0AVX512, putCodesQ4_0AVX512, multiplyStrandsQ4_0AVX512, expandQ4_0AVX512, multiplyExpandedQ4_0AVX512},
		tensor.Q4_1: {quantizeQ4_1AVX512, multiplyQ4_1AVX512, putCodesQ4_1AVX512, multiplyStrandsQ4_1AVX512, expandQ4_1AVX512, multiplyExpandedQ4_1AVX512},
		tensor.Q5_0: {quantizeQ5_0AVX512, multiplyQ5_0AVX512, putCodesQ5_0AVX512, multiplyStrandsQ5_0AVX512, expandQ5_0AVX512, multiplyExpandedQ5_0AVX512},
		tensor.Q5_1: {quantizeQ5_1AVX512, multiplyQ5_1AVX512, putCodesQ5_1AVX512, multiplyStrandsQ5_1AVX512, expandQ5_1AVX512, multiplyExpandedQ5_1AVX512},
		tensor.Q4_K: {quantizeQ4_KAVX512, multiplyQ4_KAVX512, putCodesQ4_KAVX512, multiplyStrandsQ4_KAVX512, expandQ4_KAVX512, multiplyExpandedQ4_KAVX512},
		tensor.Q5_K: {quantizeQ5_KAVX512, multiplyQ5_KAVX512, putCodesQ5_KAVX512, multiplyStrandsQ5_KAVX512, expandQ5_KAVX512, multiplyExpandedQ5_KAVX512},
		tensor.Q6_K: {quantizeQ6_KAVX512, multiplyQ6_KAVX512, putCodesQ6_KAVX512, multiplyStrandsQ6_KAVX512, expandQ6_KAVX512, multiplyExpandedQ6_KAVX512},
	},
}
