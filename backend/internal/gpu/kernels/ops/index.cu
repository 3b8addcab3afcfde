// Gathers and scatters.
#include "ops/functions.cuh"
#include "ops/indexing.cuh"
#include "ops/order.cuh"

// Pairs a table [outer][size][inner] with entries [outer][picks][inner].
struct PickParams {
  u32* table;
  u32* entries;
  const i32* picks;  // a vector, or with each_element one for each element of the entries
  u64* pending;      // what a scatter has so far: for each index, or with each_element for each element of the table
  Count entry_elements, pick_count, size;
  Divisor inner;
  Fault fault;
  Func combine;  // of scattered elements
  i32 each_element, integer;

  // Calls visit(pick's number, index, offset in the table, offset in the entries).
  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    const u32 count = pick_count.get(), limit = size.get();
    for (u32 i : grid_range(entry_elements.get())) {
      u32 entry = i;
      const u32 column = inner.peel(entry), pick = entry % count, index = picks[each_element ? i : pick];
      if (index < limit) visit(pick, index, (entry / count * limit + index) * inner.value + column, i);
      else fault.raise();
    }
  }
};

template <class T>
DEVICE void gather_as(const PickParams& p) {
  begin_kernel();
  p.for_each([&](u32, u32, u32 source, u32 entry) { reinterpret_cast<T*>(p.entries)[entry] = reinterpret_cast<const T*>(p.table)[source]; });
}

// The _by_4 kernels move four elements at once, and count in fours.
KERNEL(gather, PickParams, BLOCK_THREADS) { gather_as<u32>(p); }
KERNEL(gather_by_4, PickParams, BLOCK_THREADS) { gather_as<uint4>(p); }

DEVICE void clear_picks(const PickParams& p) {
  for (u32 pick : grid_range(p.pick_count.get()))
    if (u32(p.picks[pick]) < p.size.get()) p.pending[p.picks[pick]] = 0;
}

KERNEL(clear_winners, PickParams, MAX_THREADS) {
  begin_kernel();
  clear_picks(p);
}

// Finds the last pick of each index, which is the one that a scatter keeps. A lone block clears for itself.
KERNEL(find_winners, PickParams, MAX_THREADS) {
  begin_kernel();
  if (gridDim.x == 1) clear_picks(p);
  __syncthreads();
  for (u32 pick : grid_range(p.pick_count.get()))
    if (u32(p.picks[pick]) < p.size.get()) atomicMax(&p.pending[p.picks[pick]], u64(pick));
}

template <class T>
DEVICE void scatter_as(const PickParams& p) {
  begin_kernel();
  p.for_each([&](u32 pick, u32 index, u32 target, u32 entry) {
    if (p.pending[index] == pick) reinterpret_cast<T*>(p.table)[target] = reinterpret_cast<const T*>(p.entries)[entry];
  });
}

KERNEL(scatter, PickParams, BLOCK_THREADS) { scatter_as<u32>(p); }
KERNEL(scatter_by_4, PickParams, BLOCK_THREADS) { scatter_as<uint4>(p); }

// Single elements are scattered in three launches, through words that atomic operations combine.
// Sums and products of F32 are doubles, so that they do not drift. For the rest the greatest word wins.
struct Pending {
  const PickParams& p;
  const bool arithmetic = p.combine == Func::Add || p.combine == Func::Mul;
  const u32 flip = p.combine == Func::Min ? ~0u : 0;

  static DEVICE double wide(u64 word) { return __builtin_bit_cast(double, word); }

  // The table's own element is turn 0, and entry i is turn i + 1.
  DEVICE u64 word(u32 bits, u32 turn) const {
    const float x = __uint_as_float(bits);
    if (arithmetic) return p.integer ? bits : __builtin_bit_cast(u64, double(x));
    const u32 key = p.combine == Func::Identity ? turn : p.integer ? bits ^ SIGN_BIT ^ flip : x != x ? ~0u : order_key(x) ^ flip;
    return u64(key) << 32 | bits;
  }

  DEVICE u32 bits(u64 word) const { return arithmetic && !p.integer ? __float_as_uint(wide(word)) : u32(word); }

  DEVICE void add(u64* total, u64 word) const {
    if (!arithmetic) atomicMax(total, word);
    else if (p.combine == Func::Add && p.integer) atomicAdd(total, word);
    else if (p.combine == Func::Add) atomicAdd(reinterpret_cast<double*>(total), wide(word));
    else
      for (u64 seen = 0, expected = 1; seen != expected;) {
        expected = seen;
        seen = atomicCAS(total, expected, p.integer ? expected * word : __builtin_bit_cast(u64, wide(expected) * wide(word)));
      }
  }
};

KERNEL(open_elements, PickParams, BLOCK_THREADS) {
  begin_kernel();
  p.for_each([&](u32, u32, u32 target, u32) { p.pending[target] = Pending{p}.word(p.table[target], 0); });
}

KERNEL(combine_elements, PickParams, BLOCK_THREADS) {
  begin_kernel();
  p.for_each([&](u32, u32, u32 target, u32 entry) { Pending{p}.add(p.pending + target, Pending{p}.word(p.entries[entry], entry + 1)); });
}

KERNEL(close_elements, PickParams, BLOCK_THREADS) {
  begin_kernel();
  p.for_each([&](u32, u32, u32 target, u32) { p.table[target] = Pending{p}.bits(p.pending[target]); });
}
