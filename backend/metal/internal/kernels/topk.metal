// TopK. A threadgroup takes one row.

// For a few: each pass finds the best of the elements that rank after the last one found.
kernel void keep_greatest(constant Rows& p [[buffer(0)]], device const float* x [[buffer(1)]], device float* values [[buffer(2)]],
                          device int* indices [[buffer(3)]], POSITION) {
  threadgroup int parts[2 * PARTS];
  x += int(group.x) * p.size;
  Best last = Best{0xffffffffu, -1};
  for (int rank = 0; rank < p.keep; rank++) {
    Best best = Best{0u, 0};
    for (int i = int(member); i < p.size; i += THREADS) {
      uint order = order_of(x[i]);
      if (order < last.order || (order == last.order && i > last.index)) best = better(best, Best{order, i});
    }
    last = group_best(best, parts, member);
    if (member == 0) {
      values[int(group.x) * p.keep + rank] = x[last.index];
      indices[int(group.x) * p.keep + rank] = last.index;
    }
  }
}

// For more: finds the least order that is kept, and lists the elements that are, unsorted.
// Each SIMD-group lists a part of the row, so that of equals the first are kept.
kernel void select_greatest(constant Rows& p [[buffer(0)]], device const float* x [[buffer(1)]], device Best* kept [[buffer(2)]], POSITION) {
  threadgroup float parts[PARTS];
  threadgroup int counts[2 * PARTS];
  x += int(group.x) * p.size;
  kept += int(group.x) * p.keep;
  uint least = floor_reaching(x, p.size, Weighing{0.0f, 1.0f, 0u, 0.0f}, true, float(p.keep), parts, member);

  int lane = int(member) % LANES, part = int(member) / LANES, length = covering(p.size, PARTS), end = min((part + 1) * length, p.size);
  int above = 0, equal = 0;
  for (int i = part * length + lane; i < end; i += LANES) {
    above += int(order_of(x[i]) > least);
    equal += int(order_of(x[i]) == least);
  }
  above = simd_sum(above), equal = simd_sum(equal);
  if (lane < 2) counts[lane * PARTS + part] = lane == 0 ? above : equal;
  threadgroup_barrier(mem_flags::mem_threadgroup);

  // From here on they are the next places in the list, where equals follow all that are above.
  above = equal = 0;
  for (int i = 0; i < PARTS; i++) {
    above += i < part ? counts[i] : 0;
    equal += counts[i] + (i < part ? counts[PARTS + i] : 0);
  }
  for (int first = part * length; first < end; first += LANES) {
    uint order = first + lane < end ? order_of(x[first + lane]) : 0u;
    int ranks = simd_prefix_inclusive_sum(order > least ? 1 : order == least ? 256 : 0);  // a byte for each kind
    int place = order > least ? above + ranks % 256 - 1 : equal + ranks / 256 - 1;
    if (order >= least && place < p.keep) kept[place] = Best{order, first + lane};
    ranks = simd_shuffle(ranks, ushort(LANES - 1));
    above += ranks % 256, equal += ranks / 256;
  }
}

// A thread stores one element of a row's list, after as many as are better.
kernel void rank_greatest(constant Rows& p [[buffer(0)]], device const float* x [[buffer(1)]], device float* values [[buffer(2)]],
                          device int* indices [[buffer(3)]], device const Best* kept [[buffer(4)]], POSITION) {
  int first = int(group.x) * p.keep, place = int(group.y) * THREADS + int(member), rank = first;
  if (place >= p.keep) return;
  Best own = kept[first + place];
  for (int i = 0; i < p.keep; i++) rank += int(better(own, kept[first + i]).index != own.index);
  values[rank] = x[int(group.x) * p.size + own.index];
  indices[rank] = own.index;
}
