// The instructions that only Hopper has: barriers in shared memory, the copy engine,
// and matrix instructions that span four waves.
#pragma once
#include "tile.cuh"

// A barrier ends a phase when the given number of threads have arrived, and all the
// bytes that they announced have been copied.
DEVICE void init_barrier(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Arrives, and announces bytes.
DEVICE void expect_bytes(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Arrives under a predicate, which is no branch.
DEVICE void arrive_if(bool condition, u32 barrier) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p mbarrier.arrive.shared::cta.b64 _, [%1]; }"
               ::"r"(u32(condition)), "r"(barrier) : "memory");
}

// Waits until the phase of the given parity has ended.
DEVICE void await_barrier(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra AGAIN; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

// Has the copy engine move a multiple of 16 aligned bytes, and count them at a barrier.
DEVICE void copy_bulk(void* shared, const void* global, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(barrier) : "memory");
}

// Orders this thread's uses of shared memory before the copy engine's. A barrier must follow.
DEVICE void order_for_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Like __syncthreads, for some of a block's waves. Each set of them has a number from 1 on.
template <int Number, int Waves>
DEVICE void meet_waves() { asm volatile("bar.sync %0, %1;" ::"n"(Number), "n"(Waves * WAVE) : "memory"); }

// Change the registers of each thread in a group of four waves.
template <int Count> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count> DEVICE void yield_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }

// Four neighbouring waves issue a wgmma together, and it runs while they go on. A and
// C lie in each wave's registers as in tile.cuh. B stays in shared memory, as the lines
// of lines.cuh from a multiple of 1,024 bytes on. Adding n/16 moves it n bytes on.
DEVICE u64 describe_lines(const void* lines) {
  constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_LINES_APART = 1024ull / 16 << 32, UNUSED_STRIDE = 1 << 16;
  return SWIZZLE_128 | EIGHT_LINES_APART | UNUSED_STRIDE | (shared_address(lines) & 0x3ffff) / 16;
}

// A batch of instructions starts once its registers are written, and ends as a group.
DEVICE void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> DEVICE void await_wgmmas() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory"); }

// Keeps the compiler from moving a register's reads and writes across this point.
DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }
template <class T, int N>
DEVICE void pin(T (&all)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) pin(all[i]);
}

#define SUMS_4(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 1), SUMS_4(i + 2), SUMS_4(i + 3)
#define FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define FIRST_32 FIRST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define FIRST_48 FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define FIRST_64 FIRST_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA(tokens, sums, operands, ...)                                                                \
  DEVICE void wgmma(float (&c)[tokens / 8][4], const u32 (&a)[4], u64 b) {                                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #tokens "k16.f32.f16.f16 {" sums "}, " operands ", 1, 1, 1, 0;" \
                 : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                     \
  }
WGMMA(32, FIRST_16, "{%16,%17,%18,%19}, %20", SUMS_16(0))
WGMMA(64, FIRST_32, "{%32,%33,%34,%35}, %36", SUMS_16(0), SUMS_16(4))
WGMMA(96, FIRST_48, "{%48,%49,%50,%51}, %52", SUMS_16(0), SUMS_16(4), SUMS_16(8))
WGMMA(128, FIRST_64, "{%64,%65,%66,%67}, %68", SUMS_16(0), SUMS_16(4), SUMS_16(8), SUMS_16(12))
#undef WGMMA
#undef FIRST_64
#undef FIRST_48
#undef FIRST_32
#undef FIRST_16
#undef SUMS_16
#undef SUMS_4
