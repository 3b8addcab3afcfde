// Products with a matrix for each head, compiled for each type with weights.metal. group.z is the head.
struct HeadProduct { int tokens, heads, outputs, columns, row_bytes; };

inline device const uchar* row_of_head(constant HeadProduct& p, device const uchar* stack, uint3 group, int row) {
  return stack + ulong(int(group.z) * p.outputs + row) * ulong(p.row_bytes);
}

kernel void multiply_head_vector(constant HeadProduct& p [[buffer(0)]], device const float* x [[buffer(1)]],
                                 device const uchar* stack [[buffer(2)]], device float* out [[buffer(3)]], POSITION) {
  int row = int(group.x) * p.heads + int(group.z), lane = int(member) % LANES, first = first_vector_row(group, member);
  float4 sums = sum_vector(x + row * p.columns, row_of_head(p, stack, group, 0), first, p.outputs, p.columns, p.row_bytes, lane);
  if (lane < VECTOR_ROWS && first + lane < p.outputs) out[row * p.outputs + first + lane] = sums[lane];
}

kernel void multiply_head_tiles(constant HeadProduct& p [[buffer(0)]], device const float* x [[buffer(1)]],
                                device const uchar* stack [[buffer(2)]], device float* out [[buffer(3)]], POSITION) {
  threadgroup float a[TILE_M * TILE_K];
  threadgroup float b[TILE_K * TILE_N];
  int first = int(group.x) * TILE_M, head = int(group.z), own = int(member), output = int(group.y) * TILE_N + own % TILE_N;
  device const float* token = x + (min(first + own / 4, p.tokens - 1) * p.heads + head) * p.columns;
  sum_tile(token, row_of_head(p, stack, group, min(output, p.outputs - 1)), p.columns, a, b, member);
  for (int i = own; i < TILE_M * TILE_N; i += TILE_THREADS)
    if (first + i / TILE_N < p.tokens && output < p.outputs) out[((first + i / TILE_N) * p.heads + head) * p.outputs + output] = b[i];
}
