// Shuffles, votes and packed products in AMD's built-in functions. The stand-in
// supplies those too, and so runs this file as it is.
//
// The hardware's wavefront has AMD_WAVE lanes, 32 or 64. A wave of the kernel tree
// always has 32, which the packed weights depend on, so a wavefront of 64 holds
// two. They may branch apart, and neither ever reads a lane of the other.
#pragma once

template <class T, int N>
struct VectorOf { typedef T Type __attribute__((vector_size(N * sizeof(T)))); };

template <int N> using Halves = typename VectorOf<_Float16, N>::Type;
template <int N> using Floats = typename VectorOf<float, N>::Type;

DEVICE int wavefront_lane() { return threadIdx.x % AMD_WAVE; }

// The lane of the wavefront at which this thread's wave starts.
DEVICE int wave_start() { return wavefront_lane() / WAVE * WAVE; }

// Lanes run in step, so only the compiler needs restraint.
DEVICE void sync_wave() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <class T>
DEVICE T shuffle(T x, int lane) {
  struct Words { i32 each[sizeof(T) / 4]; };
  Words words = __builtin_bit_cast(Words, x);
  for (i32& word : words.each) word = __builtin_amdgcn_ds_bpermute(4 * (wave_start() + (lane & (WAVE - 1))), word);
  return __builtin_bit_cast(T, words);
}

template <class T> DEVICE T shuffle_xor(T x, int mask) { return shuffle(x, threadIdx.x ^ mask); }

template <class T>
DEVICE T shuffle_down(T x, int delta) {
  const int lane = threadIdx.x % WAVE;
  return shuffle(x, u32(lane + delta) < WAVE ? lane + delta : lane);
}

template <class T> DEVICE T shuffle_up(T x, int delta) { return shuffle_down(x, -delta); }

DEVICE u64 wave_ballot(bool vote) {
#if AMD_WAVE == 64
  return u32(__builtin_amdgcn_ballot_w64(vote) >> wave_start());
#else
  return __builtin_amdgcn_ballot_w32(vote);
#endif
}

DEVICE float wave_max_magnitude(float x) {
  u32 bits = __builtin_bit_cast(u32, x);
  for (int step = WAVE / 2; step > 0; step /= 2) bits = max(bits, shuffle_xor(bits, step));
  return __builtin_bit_cast(float, bits);
}

// As in port/cuda.cuh. Here a byte picks a byte, and those from 8 to 11 pick signs, which are zero.
DEVICE u32 pick_bytes(u64 table, u32 nibbles, int half) {
  return __builtin_amdgcn_perm(table >> 32, table, (nibbles & ~(nibbles >> 1 & 0x44444444)) >> 4 * half & 0x0f0f0f0f);
}

DEVICE int picking_nibble(int half, int byte) { return 2 * byte + half; }

// Adds the two products of the halves of a and b to sum.
DEVICE float dot_f16(u32 a, u32 b, float sum) {
  return __builtin_amdgcn_fdot2(__builtin_bit_cast(Halves<2>, a), __builtin_bit_cast(Halves<2>, b), sum, false);
}

DEVICE float dot_f16(uint4 a, uint4 b, float sum) { return dot_f16(a.w, b.w, dot_f16(a.z, b.z, dot_f16(a.y, b.y, dot_f16(a.x, b.x, sum)))); }
