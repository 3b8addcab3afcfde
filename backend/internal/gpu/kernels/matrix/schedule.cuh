// The stream-K schedule of gemm.cu, which follows from the true number of tokens.
//
// Blocks take whole output tiles for as long as there is one for each. The K tiles of the
// remaining output tiles are then dealt out in equal runs, to a given number of blocks for
// each output tile. If there are not so many, all blocks get a run, which may straddle two output tiles.
#pragma once
#include "port.cuh"

// Some of an output tile's K tiles.
struct Segment {
  int out_tile, first, end;
  bool second;  // of the two in a run that straddles

  DEVICE bool is_part(int k_tiles) const { return end - first < k_tiles; }
};

// The blocks that work on an output tile, which are consecutive.
struct Sharers {
  int first, last;
  bool straddled;  // the output tile is the second in the run of the first
};

struct Schedule {
  // length and rest count grains of K tiles: those of an output tile, and those to be dealt out.
  u32 blocks, grain, length, remaining, whole, rest, sharers;
  u32 rounds, begin, end;  // this block's whole output tiles, and its run

  DEVICE Schedule(u32 blocks, u32 out_tiles, u32 k_tiles, u32 grain, u32 ways) : blocks(blocks), grain(grain), length(k_tiles / grain) {
    remaining = out_tiles % blocks;
    whole = out_tiles - remaining, rest = remaining * length, sharers = min(remaining * ways, blocks);
    rounds = out_tiles / blocks, begin = end = 0;
    if (blockIdx.x < sharers) begin = run_start(blockIdx.x), end = run_start(blockIdx.x + 1);
  }

  // Gives this block's segment of the given number, or reports that there is none.
  DEVICE bool segment(u32 number, Segment& s) const {
    if (number < rounds) return s = {int(number * blocks + blockIdx.x), 0, int(length * grain), false}, true;
    const u32 out_tile = begin / length + (number - rounds), origin = out_tile * length;
    s = {int(whole + out_tile), int((max(begin, origin) - origin) * grain), int(min(end - origin, length) * grain), number > rounds};
    return origin < end;
  }

  // The output tile is one of those that remain.
  DEVICE Sharers sharers_of(int out_tile) const {
    const u32 origin = (out_tile - whole) * length;
    const int first = owner(origin);
    return {first, int(owner(origin + length - 1)), run_start(first) < origin};
  }

 private:
  DEVICE u32 run_start(u32 block) const { return u64(block) * rest / sharers; }
  DEVICE u32 owner(u32 at) const { return (u64(at + 1) * sharers - 1) / rest; }
};
