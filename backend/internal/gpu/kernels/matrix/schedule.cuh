// How the blocks of gemm.cu share the work, which follows from the true number of tokens.
//
// Blocks take whole patches for as long as there is one for each. The slabs of the
// remaining patches are then dealt out in equal runs, so that no multiprocessor idles,
// and a run may straddle two patches.
#pragma once
#include "port.cuh"

// Some of a patch's slabs.
struct Segment {
  int patch, first, end;
  bool second;  // of the two in a run that straddles
};

struct Schedule {
  // Storing a part of a patch and adding it up costs about as much as this many slabs.
  static constexpr int SPLIT_COST = 4;

  // length and rest count grains of slabs: those of a patch, and those to be dealt out.
  u32 blocks, grain, length, whole, rest, sharers;

  DEVICE Schedule(u32 blocks, u32 patches, u32 slabs, u32 grain, bool may_split) : blocks(blocks), grain(grain), length(slabs / grain) {
    const u32 remaining = patches % blocks, cost = SPLIT_COST / grain;
    whole = patches - remaining, rest = remaining * length, sharers = remaining;
    if (remaining == 0 || !may_split) return;
    // Runs that divide a patch evenly straddle nothing, so they are worth some idleness.
    const u32 ways = max(min(blocks / remaining, 2 * length / cost), 1u), run = ceil_div(rest, blocks);
    const bool even = run < cost || ceil_div(length, ways) <= run + cost * (ways == 1 ? 2 : 1);
    sharers = even ? remaining * ways : blocks;
  }

  // Gives this block's segment of the given number, or reports that there is none.
  DEVICE bool segment(u32 number, Segment& s) const {
    const u32 rounds = whole / blocks;
    if (number < rounds) return s = {int(number * blocks + blockIdx.x), 0, int(length * grain), false}, true;
    if (blockIdx.x >= sharers) return false;
    const u32 begin = run_start(blockIdx.x), end = run_start(blockIdx.x + 1);
    const u32 patch = begin / length + (number - rounds), origin = patch * length;
    s = {int(whole + patch), int((max(begin, origin) - origin) * grain), int(min(end - origin, length) * grain), number > rounds};
    return origin < end;
  }

  // The rest is for the patches from `whole` on. The blocks that work on one are consecutive.
  DEVICE bool is_split(int patch) const { return (patch - whole) * length < rest && first_block(patch) < last_block(patch); }
  DEVICE int first_block(int patch) const { return owner((patch - whole) * length); }
  DEVICE int last_block(int patch) const { return owner((patch - whole + 1) * length - 1); }

  // Whether the patch is the second in the run of its first block.
  DEVICE bool straddled(int patch) const { return run_start(first_block(patch)) < (patch - whole) * length; }

 private:
  DEVICE u32 run_start(u32 block) const { return u64(block) * rest / sharers; }
  DEVICE u32 owner(u32 at) const { return (u64(at + 1) * sharers - 1) / rest; }
};
