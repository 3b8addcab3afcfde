// Mamba-2, token by token, with the layout and the threads of the delta rule in recurrent.metal.
struct SelectiveScan {
  int tokens, slots, turns;
  int heads, groups, state_size, head_size;
};

constant constexpr int SCAN_ROWS = 8;  // on a lane

kernel void step_scan(constant SelectiveScan& p [[buffer(0)]], device float* state [[buffer(1)]], device const float* x [[buffer(2)]],
                      device const float* gates [[buffer(3)]], device const float* bc [[buffer(4)]], device const float* steps [[buffer(5)]],
                      device const float* a [[buffer(6)]], device const float* d [[buffer(7)]], device const int* from [[buffer(8)]],
                      device const int* to [[buffer(9)]], device float* out [[buffer(10)]], device int* fault [[buffer(11)]], POSITION) {
  int lane = int(member) % LANES, head = int(group.y), column = (int(group.x) * DELTA_THREADS + int(member)) / LANES * 4;
  int columns = min(p.head_size - column, 4), apart = p.groups * p.state_size;
  ulong slot_size = ulong(p.heads * p.head_size * p.state_size);
  state += (head * p.head_size + column) * p.state_size + lane;
  bc += head / (p.heads / p.groups) * p.state_size + lane;

  for (int first = 0, end = 0, segment = 0; first < p.tokens && columns > 0; first = end, segment++) {
    bool valid = true;
    for (; end < p.tokens && to[end] == to[first]; end++) valid = has_slots(from[end], to[end], p.slots, fault) && valid;
    if (!valid || segment % p.turns != int(group.z)) continue;

    float4 held[SCAN_ROWS];
    UNROLL for (int r = 0; r < SCAN_ROWS; r++)
      for (int c = 0; c < 4; c++)
        if (from[first] == FRESH || c >= columns || r * LANES + lane >= p.state_size) held[r][c] = 0.0f;
        else held[r][c] = state[ulong(from[first]) * slot_size + ulong(c * p.state_size + r * LANES)];

    for (int token = first; token < end; token++) {
      int at = (token * p.heads + head) * p.head_size + column;
      float delta = apply_unary(FUNC_Softplus, steps[token * p.heads + head]), decay = exp(delta * a[head]);
      float4 inputs = float4(0.0f), found = float4(0.0f);
      for (int c = 0; c < 4; c++) inputs[c] = c < columns ? x[at + c] : 0.0f;
      UNROLL for (int r = 0; r < SCAN_ROWS; r++)
        if (r * LANES + lane < p.state_size) {
          held[r] = held[r] * decay + inputs * (delta * bc[2 * token * apart + r * LANES]);
          found += held[r] * bc[(2 * token + 1) * apart + r * LANES];
        }
      found = simd_sum(found) + inputs * d[head];
      if (lane < columns) out[at + lane] = found[lane] * apply_unary(FUNC_SiLU, gates[at + lane]);
    }

    UNROLL for (int r = 0; r < SCAN_ROWS; r++)
      for (int c = 0; c < 4; c++)
        if (c < columns && r * LANES + lane < p.state_size) state[ulong(to[first]) * slot_size + ulong(c * p.state_size + r * LANES)] = held[r][c];
  }
}
