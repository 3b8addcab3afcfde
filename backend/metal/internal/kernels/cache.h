// The layout of the KV cache.
struct Heads { int heads, kv_heads, size; float scale; };

constant constexpr int CACHE_BLOCK = 32;

// A page of a cache holds, for each KV head, the keys [size][32] and then the
// values [32][size], so that neighbouring lanes read neighbouring elements of both.
// With Q8_0 those are codes, the size is padded to whole blocks, and the scales of
// the keys and then of the values follow.
struct Paging {
  Heads heads;
  int tokens, sequences, table_width, pages, window;
  int has_sinks, has_ahead;
  int blocks;     // in a head, or 0 for F16
  float softcap;  // or 0
};

inline device const int* pages_of(constant Paging& p, device const int* table, int sequence, device int* fault) {
  return table + checked_index(sequence, p.sequences, fault) * p.table_width;
}

// In halves.
inline ulong start_of_head(constant Paging& p, int page, int kv_head, device int* fault) {
  int slot_halves = p.blocks > 0 ? p.blocks * (CACHE_BLOCK + 2) : 2 * p.heads.size;
  return ulong(checked_index(page, p.pages, fault) * p.heads.kv_heads + kv_head) * ulong(LANES * slot_halves);
}
