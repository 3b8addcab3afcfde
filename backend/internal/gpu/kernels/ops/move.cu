// Ops that move four-byte elements without looking at them.
#include "ops/block.cuh"
#include "ops/indexing.cuh"

struct CopyParams {
  const u32* from;
  u32* to;
  Count elements;
  Walk walk;  // of from, and then of to
};

KERNEL(copy_strided, CopyParams, BLOCK_THREADS) {
  begin_kernel();
  for (u32 i : grid_range(p.elements.get())) {
    const Walk::Offsets offsets = p.walk.offsets(i);
    p.to[offsets.of[1]] = p.from[offsets.of[0]];
  }
}

// Pairs a table [outer][size][inner] with entries [outer][picks][inner].
struct PickParams {
  u32* table;
  u32* entries;
  const i32* picks;
  i32* winners;  // for each index that is scattered to, the last pick that names it
  Count entry_elements, pick_count, size;
  Divisor inner;
  Fault fault;

  // Calls visit(pick's number, index, element of the table, element of the entries).
  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    const u32 count = pick_count.get(), limit = size.get();
    for (u32 i : grid_range(entry_elements.get())) {
      u32 entry = i;
      const u32 column = inner.peel(entry), pick = entry % count, index = picks[pick];
      if (index < limit) visit(pick, index, table[(entry / count * limit + index) * inner.value + column], entries[i]);
      else fault.raise();
    }
  }
};

KERNEL(gather, PickParams, BLOCK_THREADS) {
  begin_kernel();
  p.for_each([](u32, u32, const u32& source, u32& entry) { entry = source; });
}

// One block settles which of several equal indices a scatter keeps.
KERNEL(elect_picks, PickParams, MAX_THREADS) {
  begin_kernel();
  const u32 limit = p.size.get();
  for (u32 pick : grid_range(p.pick_count.get()))
    if (u32(p.picks[pick]) < limit) p.winners[p.picks[pick]] = 0;
  __syncthreads();
  for (u32 pick : grid_range(p.pick_count.get()))
    if (u32(p.picks[pick]) < limit) atomicMax(&p.winners[p.picks[pick]], i32(pick));
}

KERNEL(scatter, PickParams, BLOCK_THREADS) {
  begin_kernel();
  p.for_each([&](u32 pick, u32 index, u32& target, const u32& entry) {
    if (p.winners[index] == i32(pick)) target = entry;
  });
}
