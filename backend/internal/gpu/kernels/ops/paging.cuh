// Where a batch's tokens are in a cache.
#pragma once
#include "ops/cache.cuh"

// How many positions a token sees after its own, given op.LookaheadAttention's operand or null.
DEVICE i32 seen_ahead(const i32* ahead, int token) { return ahead ? ahead[token] : 0; }

struct Paging {
  const i32* sequences;  // of each token
  const i32* positions;
  const i32* table;      // [sequence_count][table_width] pages
  Count tokens, sequence_count;
  i32 table_width, page_count;
  Fault fault;

  DEVICE bool in_table(i32 sequence, i32 position) const {
    return u32(sequence) < sequence_count.get() && position >= 0 && position / PAGE_TOKENS < table_width;
  }

  // Whether the positions that a token sees after its own are in the table too.
  DEVICE bool in_table(i32 sequence, i32 position, i32 ahead) const {
    return in_table(sequence, position) && ahead >= 0 && (u32(position) + ahead) / PAGE_TOKENS < table_width;
  }

  // The table's entry for a position that is in it. The entry itself may be anything.
  DEVICE i32 entry(i32 sequence, u32 position) const { return table[sequence * table_width + position / PAGE_TOKENS]; }

  // The slot that is safe to read for a position, given its entry.
  DEVICE u32 slot(i32 entry, u32 position) const {
    return checked_index(entry, page_count, fault) * PAGE_TOKENS + position % PAGE_TOKENS;
  }
};
