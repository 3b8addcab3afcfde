// An LSTM or a GRU. A threadgroup takes one sequence of the batch, and a thread some
// of its hidden units. Each step reads the hidden state that the step before stored.
struct Recurrent { int steps, batch, size, gates, reverse; };

kernel void run_rnn(constant Recurrent& p [[buffer(0)]], device const float* inputs [[buffer(1)]], device const float* weights [[buffer(2)]],
                    device const float* bias [[buffer(3)]], device const float* first_hidden [[buffer(4)]],
                    device const float* first_cell [[buffer(5)]], device float* out [[buffer(6)]], device float* last_hidden [[buffer(7)]],
                    device float* cell [[buffer(8)]], POSITION) {
  bool lstm = p.gates == 4;
  int own = int(group.x) * p.size;
  device const float* hidden = first_hidden + own;
  for (int j = int(member); j < p.size && lstm; j += THREADS) cell[own + j] = first_cell[own + j];
  for (int step = 0; step < p.steps; step++) {
    int row = (p.reverse != 0 ? p.steps - 1 - step : step) * p.batch * p.size + own;
    for (int j = int(member); j < p.size; j += THREADS) {
      float4 x = float4(0.0f), h = float4(0.0f);
      for (int g = 0; g < p.gates; g++) {
        x[g] = inputs[row * p.gates + g * p.size + j];
        h[g] = bias[g * p.size + j];
      }
      for (int k = 0; k < p.size; k++)
        for (int g = 0; g < p.gates; g++) h[g] += hidden[k] * weights[(k * p.gates + g) * p.size + j];
      float4 sum = x + h;
      if (lstm) {
        cell[own + j] = logistic(sum.y) * cell[own + j] + logistic(sum.x) * apply_unary(FUNC_Tanh, sum.z);
        out[row + j] = logistic(sum.w) * apply_unary(FUNC_Tanh, cell[own + j]);
      } else {
        float next = apply_unary(FUNC_Tanh, x.z + logistic(sum.x) * h.z);
        out[row + j] = next + logistic(sum.y) * (hidden[j] - next);
      }
    }
    threadgroup_barrier(mem_flags::mem_device);
    hidden = out + row;
  }
  for (int j = int(member); j < p.size; j += THREADS) last_hidden[own + j] = hidden[j];
}
