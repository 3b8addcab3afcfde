// tile.cuh on NVIDIA cards. Turing has smaller tiles and no asynchronous copy,
// so there the same functions are composed from what it has.
#pragma once

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

DEVICE void mma_f16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#if GPU_ARCH >= 80
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int k = 0; k < 2; k++)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
#endif
}

#if GPU_ARCH >= 80
#define INTEGER_MMA(types)                                                                                    \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                                                        \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#else
#define INTEGER_MMA(types)                                                            \
  _Pragma("unroll") for (int i = 0; i < 4; i++)                                       \
    asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0,%1}, {%2}, {%3}, {%0,%1};" \
        : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1]) : "r"(a[i]), "r"(b[i / 2]))
#endif
DEVICE void mma_i8(i32 (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) { INTEGER_MMA("s8.s8"); }
DEVICE void mma_u8_i8(i32 (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) { INTEGER_MMA("u8.s8"); }
#undef INTEGER_MMA

#define LOAD_TILES(name, modifier)                                                                \
  DEVICE void name(u32 (&r)[1], const void* row) {                                                \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" modifier ".shared.b16 {%0}, [%1];"               \
                 : "=r"(r[0]) : "r"(shared_address(row)) : "memory");                             \
  }                                                                                               \
  DEVICE void name(u32 (&r)[2], const void* row) {                                                \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" modifier ".shared.b16 {%0,%1}, [%2];"            \
                 : "=r"(r[0]), "=r"(r[1]) : "r"(shared_address(row)) : "memory");                 \
  }                                                                                               \
  DEVICE void name(u32 (&r)[4], const void* row) {                                                \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3}, [%4];"      \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory"); \
  }
LOAD_TILES(load_tiles, "")
LOAD_TILES(load_tiles_transposed, ".trans")
#undef LOAD_TILES

#if GPU_ARCH >= 80
// The cards from Ampere on have this policy, as Hopper does.
DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}
#endif

// Where ptxas 12.8 folds a uniform register into the shared address of a copy for one use, it
// emits an illegal instruction (LDGSTS with desc[UR1]). The mask, which changes no address, stops it.
template <Use U = Use::AGAIN>
DEVICE void copy_async(void* shared, const void* global, bool valid = true) {
#if GPU_ARCH >= 80
  if constexpr (U == Use::ONCE) {
    asm volatile("{ .reg .b32 to; and.b32 to, %0, -16; cp.async.cg.shared.global.L2::cache_hint [to], [%1], 16, %2, %3; }"
                 ::"r"(shared_address(shared)), "l"(global), "r"(valid ? 16 : 0), "l"(evict_first()) : "memory");
    return;
  }
#endif
#if GPU_ARCH >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(shared_address(shared)), "l"(global), "r"(valid ? 16 : 0) : "memory");
#else
  *static_cast<uint4*>(shared) = valid ? *static_cast<const uint4*>(global) : uint4{};
#endif
}

DEVICE void commit_copies() {
#if GPU_ARCH >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Pending>
DEVICE void await_copies() {
#if GPU_ARCH >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}
