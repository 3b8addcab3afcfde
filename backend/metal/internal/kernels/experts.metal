// Products with a stack of experts' weights, compiled for each type with weights.metal.
//
// A mixture takes three: up leaves a row of hidden values for each choice, gate joins
// that row, and down turns it into a row of results.
struct ExpertProduct {
  Choices choices;
  int outputs, columns, row_bytes;
  int sharing;       // consecutive choices that read one row
  int x_at, out_at;  // in words
  int has_shift;
  int gating;  // a GATE_ constant, or -1 to store the product as it is
};

inline float join_gate(int gating, float g, float u) {
  if (gating != GATE_CLAMPED) return apply_unary(gating == GATE_SILU ? FUNC_SiLU : gating == GATE_RELU ? FUNC_ReLU : FUNC_GELUTanh, g) * u;
  g = lesser(g, CLAMPED_LIMIT);
  return g * logistic(CLAMPED_SLOPE * g) * (lesser(greater(u, -CLAMPED_LIMIT), CLAMPED_LIMIT) + 1.0f);
}

inline device const uchar* weight_of(constant ExpertProduct& p, device const uchar* stack, int expert) {
  return stack + ulong(expert) * ulong(p.outputs) * ulong(p.row_bytes);
}

inline device const float* input_of(constant ExpertProduct& p, device const float* x, int choice) {
  return x + p.x_at + choice / p.sharing * p.columns;
}

inline void store_choice(constant ExpertProduct& p, float sum, int choice, int expert, int output, device const float* shift,
                         device float* scratch) {
  int i = p.out_at + choice * p.outputs + output;
  if (p.has_shift != 0) sum += shift[expert * p.outputs + output];
  scratch[i] = p.gating < 0 ? sum : join_gate(p.gating, sum, scratch[i]);
}

// For few choices of each expert: a threadgroup has some rows for one choice.
kernel void multiply_choice(constant ExpertProduct& p [[buffer(0)]], device const float* x [[buffer(1)]],
                            device const uchar* stack [[buffer(2)]], device const float* shift [[buffer(3)]],
                            device const int* chosen [[buffer(4)]], device float* scratch [[buffer(5)]],
                            device int* fault [[buffer(6)]], POSITION) {
  int choice = int(group.x), expert = checked_index(chosen[choice], p.choices.experts, fault);
  int first = first_vector_row(group, member), lane = int(member) % LANES;
  float4 sums = sum_vector(input_of(p, x, choice), weight_of(p, stack, expert), first, p.outputs, p.columns, p.row_bytes, lane);
  if (lane < VECTOR_ROWS && first + lane < p.outputs) store_choice(p, sums[lane], choice, expert, first + lane, shift, scratch);
}

// For many: a threadgroup has a tile of rows for one Bucket.
kernel void multiply_bucket(constant ExpertProduct& p [[buffer(0)]], device const float* x [[buffer(1)]],
                          device const uchar* stack [[buffer(2)]], device const float* shift [[buffer(3)]],
                          device const int* lists [[buffer(4)]], device float* scratch [[buffer(5)]], POSITION) {
  threadgroup float a[TILE_M * TILE_K];
  threadgroup float b[TILE_K * TILE_N];
  Bucket bucket = ((device const Bucket*)(lists + p.choices.buckets_at))[group.x];
  if (bucket.count <= 0) return;
  device const int* order = lists + p.choices.order_at + bucket.first;
  int own = int(member), output = int(group.y) * TILE_N + own % TILE_N;
  device const uchar* row = weight_of(p, stack, bucket.expert) + ulong(min(output, p.outputs - 1)) * ulong(p.row_bytes);
  sum_tile(input_of(p, x, order[min(own / 4, bucket.count - 1)]), row, p.columns, a, b, member);
  for (int i = own; i < bucket.count * TILE_N && output < p.outputs; i += TILE_THREADS)
    store_choice(p, b[i], order[i / TILE_N], bucket.expert, output, shift, scratch);
}
