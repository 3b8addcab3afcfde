// prefill.cuh over an F16 cache.
#include "ops/prefill.cuh"

KERNEL(prefill_64, FlashParams, THREADS, 1) { prefill<64>(p); }
KERNEL(prefill_96, FlashParams, THREADS, 1) { prefill<96>(p); }
KERNEL(prefill_128, FlashParams, THREADS, 1) { prefill<128>(p); }
KERNEL(prefill_256, FlashParams, THREADS, 1) { prefill<256>(p); }
KERNEL(prefill_capped_128, FlashParams, THREADS, 1) { prefill<128, true>(p); }
KERNEL(prefill_capped_256, FlashParams, THREADS, 1) { prefill<256, true>(p); }
KERNEL(prefill_512, FlashParams, THREADS, 1) { prefill<512, true>(p); }
