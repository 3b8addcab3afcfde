// How the blocks of gemm.cu share the work, which follows from the true number of tokens.
//
// Blocks take whole patches for as long as there is one for each. The slabs of the
// remaining patches are then dealt out in equal runs, to a given number of blocks for
// each patch. If there are not so many, all blocks get a run, which may straddle two patches.
#pragma once
#include "port.cuh"

// Some of a patch's slabs.
struct Segment {
  int patch, first, end;
  bool second;  // of the two in a run that straddles

  DEVICE bool is_part(int slabs) const { return end - first < slabs; }
};

// The blocks that work on a patch, which are consecutive.
struct Sharers {
  int first, last;
  bool straddled;  // the patch is the second in the run of the first
};

struct Schedule {
  // length and rest count grains of slabs: those of a patch, and those to be dealt out.
  u32 blocks, grain, length, remaining, whole, rest, sharers;
  u32 rounds, begin, end;  // this block's whole patches, and its run

  DEVICE Schedule(u32 blocks, u32 patches, u32 slabs, u32 grain, u32 ways) : blocks(blocks), grain(grain), length(slabs / grain) {
    remaining = patches % blocks;
    whole = patches - remaining, rest = remaining * length, sharers = min(remaining * ways, blocks);
    rounds = patches / blocks, begin = end = 0;
    if (blockIdx.x < sharers) begin = run_start(blockIdx.x), end = run_start(blockIdx.x + 1);
  }

  // Gives this block's segment of the given number, or reports that there is none.
  DEVICE bool segment(u32 number, Segment& s) const {
    if (number < rounds) return s = {int(number * blocks + blockIdx.x), 0, int(length * grain), false}, true;
    const u32 patch = begin / length + (number - rounds), origin = patch * length;
    s = {int(whole + patch), int((max(begin, origin) - origin) * grain), int(min(end - origin, length) * grain), number > rounds};
    return origin < end;
  }

  // The patch is one of those that remain.
  DEVICE Sharers sharers_of(int patch) const {
    const u32 origin = (patch - whole) * length;
    const int first = owner(origin);
    return {first, int(owner(origin + length - 1)), run_start(first) < origin};
  }

 private:
  DEVICE u32 run_start(u32 block) const { return u64(block) * rest / sharers; }
  DEVICE u32 owner(u32 at) const { return (u64(at + 1) * sharers - 1) / rest; }
};
