// The instructions that only Hopper has: mbarriers in shared memory, the copy engine (TMA),
// and wgmma, the matrix instruction of a warpgroup of four waves.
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
template <Use U = Use::AGAIN>
DEVICE void copy_bulk(void* shared, const void* global, u32 bytes, u32 barrier) {
  if constexpr (U == Use::ONCE)
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                 ::"r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(barrier), "l"(evict_first()) : "memory");
  else
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(barrier) : "memory");
}

// Picks one lane of the wave, in a way that lets the assembler do its work without a branch.
DEVICE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Orders this thread's uses of shared memory before the copy engine's. A barrier must follow.
DEVICE void order_for_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Like __syncthreads, for some of a block's waves, at a named barrier from 1 to 15.
// A wave that passes counts as having come, and does not wait.
DEVICE void meet_waves(int name, int waves) { asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(waves * WAVE) : "memory"); }
DEVICE void pass_waves(int name, int waves) { asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(waves * WAVE) : "memory"); }

// Change the registers of each thread in a warpgroup of four neighbouring waves.
template <int Count> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count> DEVICE void yield_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }

// A warpgroup issues a wgmma together, and it runs while they go on. A and
// C lie in each wave's registers as in tile.cuh. B stays in shared memory, as the lines
// of lines.cuh from a multiple of 1,024 bytes on. Adding n/16 moves it n bytes on.
DEVICE u64 describe_lines(const void* lines) {
  constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_LINES_APART = 1024ull / 16 << 32, UNUSED_STRIDE = 1 << 16;
  return SWIZZLE_128 | EIGHT_LINES_APART | UNUSED_STRIDE | (shared_address(lines) & 0x3ffff) / 16;
}

// Moves a description on in one instruction, since nothing carries into its upper half.
DEVICE u64 move_lines(u64 lines, u32 bytes) {
  asm("mov.b64 %0, {%1, %2};" : "=l"(lines) : "r"(u32(lines) + bytes / 16), "r"(u32(lines >> 32)));
  return lines;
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

// Adds to the sums of the first Width groups of eight tokens. PTX wants every register
// spelt out, so the lists for each width are built from those of the one before.
template <int Width, int Groups>
DEVICE void wgmma(float (&c)[Groups][4], const u32 (&a)[4], u64 b) {
#define SUMS(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define WGMMA(width, tokens, operands)                                                                    \
  if constexpr (Width == width)                                                                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #tokens "k16.f32.f16.f16 {" NAMES_##width "}, " operands ", 1, 1, 1, 0;" \
                 : SUMS_##width : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define SUMS_1 SUMS(0)
#define SUMS_2 SUMS_1, SUMS(1)
#define SUMS_3 SUMS_2, SUMS(2)
#define SUMS_4 SUMS_3, SUMS(3)
#define SUMS_5 SUMS_4, SUMS(4)
#define SUMS_6 SUMS_5, SUMS(5)
#define SUMS_7 SUMS_6, SUMS(6)
#define SUMS_8 SUMS_7, SUMS(7)
#define SUMS_9 SUMS_8, SUMS(8)
#define SUMS_10 SUMS_9, SUMS(9)
#define SUMS_11 SUMS_10, SUMS(10)
#define SUMS_12 SUMS_11, SUMS(11)
#define SUMS_13 SUMS_12, SUMS(12)
#define SUMS_14 SUMS_13, SUMS(13)
#define SUMS_15 SUMS_14, SUMS(14)
#define SUMS_16 SUMS_15, SUMS(15)
#define SUMS_17 SUMS_16, SUMS(16)
#define NAMES_1 "%0,%1,%2,%3"
#define NAMES_2 NAMES_1 ",%4,%5,%6,%7"
#define NAMES_3 NAMES_2 ",%8,%9,%10,%11"
#define NAMES_4 NAMES_3 ",%12,%13,%14,%15"
#define NAMES_5 NAMES_4 ",%16,%17,%18,%19"
#define NAMES_6 NAMES_5 ",%20,%21,%22,%23"
#define NAMES_7 NAMES_6 ",%24,%25,%26,%27"
#define NAMES_8 NAMES_7 ",%28,%29,%30,%31"
#define NAMES_9 NAMES_8 ",%32,%33,%34,%35"
#define NAMES_10 NAMES_9 ",%36,%37,%38,%39"
#define NAMES_11 NAMES_10 ",%40,%41,%42,%43"
#define NAMES_12 NAMES_11 ",%44,%45,%46,%47"
#define NAMES_13 NAMES_12 ",%48,%49,%50,%51"
#define NAMES_14 NAMES_13 ",%52,%53,%54,%55"
#define NAMES_15 NAMES_14 ",%56,%57,%58,%59"
#define NAMES_16 NAMES_15 ",%60,%61,%62,%63"
#define NAMES_17 NAMES_16 ",%64,%65,%66,%67"
  WGMMA(1, 8, "{%4,%5,%6,%7}, %8");
  WGMMA(2, 16, "{%8,%9,%10,%11}, %12");
  WGMMA(3, 24, "{%12,%13,%14,%15}, %16");
  WGMMA(4, 32, "{%16,%17,%18,%19}, %20");
  WGMMA(5, 40, "{%20,%21,%22,%23}, %24");
  WGMMA(6, 48, "{%24,%25,%26,%27}, %28");
  WGMMA(7, 56, "{%28,%29,%30,%31}, %32");
  WGMMA(8, 64, "{%32,%33,%34,%35}, %36");
  WGMMA(9, 72, "{%36,%37,%38,%39}, %40");
  WGMMA(10, 80, "{%40,%41,%42,%43}, %44");
  WGMMA(11, 88, "{%44,%45,%46,%47}, %48");
  WGMMA(12, 96, "{%48,%49,%50,%51}, %52");
  WGMMA(13, 104, "{%52,%53,%54,%55}, %56");
  WGMMA(14, 112, "{%56,%57,%58,%59}, %60");
  WGMMA(15, 120, "{%60,%61,%62,%63}, %64");
  WGMMA(16, 128, "{%64,%65,%66,%67}, %68");
  WGMMA(17, 136, "{%68,%69,%70,%71}, %72");
}
