// Merges the records that decode_run.cuh leaves for a split run. On the last of its blocks that
// would take longer than the attention, so here each piece's block takes a share of the rows.
#include "ops/merge.cuh"

constexpr int MERGE_WAVES = 4;

template <int Size>
DEVICE void merge_runs(const FlashParams& p) {
  release_next();
  for (const Piece* next = p.schedule.pieces + blockIdx.y; next->parts > 0; next += gridDim.y) {
    const Piece piece = *next;
    if (piece.count == 1 || piece.parts == 1) continue;
    const Rows rows = {piece, p.squad()};
    await_inputs();
#pragma unroll 1
    for (int row = piece.part + wave_index() * piece.parts; row < rows.count; row += MERGE_WAVES * piece.parts) {
      const Record<Size>* records = reinterpret_cast<const Record<Size>*>(p.partials) + first_partial(p, piece, row);
      const float unit = records->unit;
      Mixture<Size> m;
#pragma unroll 1
      for (int done = 0; done < piece.parts; done += MERGE_BATCH<Size>)
        m.template add<MERGE_BATCH<Size>>(piece.parts - done, unit, [&](int i) -> auto& { return records[done + i]; });
      write_head(p, rows.token(row), rows.head(row), unit, m);
    }
  }
  if (blockIdx.y == 0) await_inputs();
}

KERNEL(merge_runs_64, FlashParams, MERGE_WAVES * WAVE) { merge_runs<64>(p); }
KERNEL(merge_runs_96, FlashParams, MERGE_WAVES * WAVE) { merge_runs<96>(p); }
KERNEL(merge_runs_128, FlashParams, MERGE_WAVES * WAVE) { merge_runs<128>(p); }
KERNEL(merge_runs_256, FlashParams, MERGE_WAVES * WAVE) { merge_runs<256>(p); }
