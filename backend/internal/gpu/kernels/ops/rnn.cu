// LSTM and GRU, as op.RNN has them. A block takes one sequence of the batch through every step.
#include "ops/block.cuh"
#include "ops/fours.cuh"
#include "ops/indexing.cuh"

struct RnnParams {
  const float* gates;    // the input's part: [steps][batch][width]
  const float* weights;  // [size][width]
  const float* bias;
  float* out;
  float* hidden;     // [batch][size], which holds the first state already
  float* cell;       // likewise, or null for a GRU
  float* recurrent;  // [batch][parts][width]: the hidden state's part in the gates
  Count steps;
  u32 batch, size, width;
  u32 parts;  // into which the hidden state is cut, so that a narrow layer uses the whole block
  i32 reverse;
};

KERNEL(rnn, RnnParams, MAX_THREADS) {
  begin_kernel();
  const u32 steps = p.steps.get(), size = p.size;
  for (u32 b = blockIdx.x; b < p.batch; b += gridDim.x) {
    float *hidden = p.hidden + b * size, *recurrent = p.recurrent + u64(b) * p.parts * p.width;
    for (u32 step = 0; step < steps; step++) {
      with_length(p.width, [&](int width) {
        for (u32 i = threadIdx.x, fours = ceil_div(width, 4); i < p.parts * fours; i += blockDim.x) {
          const u32 part = i / fours, column = i % fours * 4;
          float4 sum = part == 0 ? load_four(p.bias, column, width) : float4{};
#pragma unroll 8
          for (u32 j = part; j < size; j += p.parts) sum = load_four(p.weights + j * width, column, width) * hidden[j] + sum;
          store_four(recurrent + part * width, column, width, sum);
        }
      });
      __syncthreads();
      const u32 row = (p.reverse ? steps - 1 - step : step) * p.batch + b;
      for (u32 j = threadIdx.x; j < size; j += blockDim.x) {
        const auto x = [&](u32 gate) { return p.gates[row * p.width + gate * size + j]; };
        const auto h = [&](u32 gate) {
          float sum = 0;
          for (u32 part = 0; part < p.parts; part++) sum += recurrent[part * p.width + gate * size + j];
          return sum;
        };
        const float first = sigmoid(x(0) + h(0)), second = sigmoid(x(1) + h(1));
        if (p.cell) {
          float& cell = p.cell[b * size + j];
          cell = second * cell + first * tanhf(x(2) + h(2));
          hidden[j] = sigmoid(x(3) + h(3)) * tanhf(cell);
        } else {
          const float candidate = tanhf(x(2) + first * h(2));
          hidden[j] = candidate + second * (hidden[j] - candidate);
        }
        p.out[row * size + j] = hidden[j];
      }
      __syncthreads();
    }
  }
}
