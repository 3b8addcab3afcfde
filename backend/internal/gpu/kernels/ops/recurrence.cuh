// How a batch's tokens are divided for the recurrent ops. The division is made on
// the device, once a run, and serves every layer.
//
// The tokens that write one slot are a Stretch. The gated delta rule takes a short
// one token by token, and a long one in chunks.
#pragma once
#include "port.cuh"

constexpr int CHUNK = 32;  // tokens

struct __align__(16) Stretch {
  static constexpr i32 FRESH = -1;

  i32 first, count;  // tokens; none if a slot is out of range
  i32 from, to;      // slots
};

struct Chunk { i32 first, count; };

struct Division {
  struct Counts { i32 stretches, long_stretches, chunks; };

  Counts* counts;
  Stretch* of_token;
  Stretch* stretches;  // the long ones first
  i32* first_chunks;   // of each long one
  Chunk* chunks;
};

// A recurrent op's state.
struct Slots {
  float* data;
  i64 size;  // of a slot

  DEVICE float* operator[](i32 slot) const { return data + slot * size; }
};
