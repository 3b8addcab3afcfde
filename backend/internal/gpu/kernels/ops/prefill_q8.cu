// prefill.cuh over a Q8_0 cache.
#include "ops/prefill.cuh"

KERNEL(prefill_64, FlashParams, THREADS, 1) { prefill<64, true, true>(p); }
KERNEL(prefill_128, FlashParams, THREADS, 1) { prefill<128, true, true>(p); }
KERNEL(prefill_256, FlashParams, THREADS, 1) { prefill<256, true, true>(p); }
KERNEL(prefill_512, FlashParams, THREADS, 1) { prefill<512, true, true>(p); }
