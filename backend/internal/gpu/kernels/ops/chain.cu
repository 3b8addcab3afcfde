// Runs of element-wise functions, interpreted in one pass over memory.
#include "ops/functions.cuh"
#include "ops/indexing.cuh"

constexpr int MAX_STEPS = 8;
constexpr int ELEMENTS = 4;  // of a thread, so that several loads are in flight

struct ChainStep {
  Func func;
  i32 integer;  // whether the last argument is an I32
  i32 args[3];  // inputs are numbered first, and then the results of steps
};

struct ChainParams {
  const u32* inputs[Walk::OPERANDS];
  u32* out;
  Count elements;
  Walk walk;
  i32 input_count, step_count;
  ChainStep steps[MAX_STEPS];
};

template <class T>
DEVICE u32 compare(Func f, T a, T b) {
  return f == Func::Equal ? a == b : f == Func::NotEqual ? a != b : f == Func::Less ? a < b : a <= b;
}

// Unsigned arithmetic wraps as I32 must.
DEVICE u32 apply_integer(Func f, u32 a, u32 b) {
  switch (f) {
    case Func::Add: return a + b;
    case Func::Sub: return a - b;
    case Func::Mul: return a * b;
    case Func::Min: return min(i32(a), i32(b));
    case Func::Max: return max(i32(a), i32(b));
    case Func::Neg: return -a;
    case Func::Abs: return i32(a) < 0 ? -a : a;
    case Func::ToF32: return __float_as_uint(float(i32(a)));
    default: return a;
  }
}

DEVICE float apply_float(Func f, float a, float b) {
  switch (f) {
    case Func::Add: return a + b;
    case Func::Sub: return a - b;
    case Func::Mul: return a * b;
    case Func::Div: return a / b;
    case Func::Pow: return powf(a, b);
    case Func::Min: return strict_min(a, b);
    case Func::Max: return strict_max(a, b);
    case Func::Neg: return -a;
    case Func::Abs: return fabsf(a);
    case Func::Exp: return expf(a);
    case Func::Log: return logf(a);
    case Func::Sqrt: return sqrtf(a);
    case Func::Sin: return sinf(a);
    case Func::Cos: return cosf(a);
    case Func::Softplus: return softplus(a);
    default: return activate(f, a);
  }
}

DEVICE u32 apply(Func f, bool integer, u32 a, u32 b, u32 c) {
  const float x = __uint_as_float(a), y = __uint_as_float(b);
  if (f == Func::Where) return a ? b : c;
  if (f == Func::ToI32) return __float2int_rz(x);
  if (Func::Equal <= f && f <= Func::LessEqual) return integer ? compare(f, i32(a), i32(b)) : compare(f, x, y);
  return integer ? apply_integer(f, a, b) : __float_as_uint(apply_float(f, x, y));
}

// Steps pick their arguments by number, which registers do not allow, so values
// live in shared memory as [value][element][thread]. No thread reads another's.
KERNEL(chain, ChainParams, BLOCK_THREADS) {
  begin_kernel();
  constexpr int TILE = ELEMENTS * BLOCK_THREADS;
  u32* values = dynamic_shared<u32>() + threadIdx.x;
  const u32 count = p.elements.get();
  for (u32 first = blockIdx.x * TILE + threadIdx.x; first < count; first += gridDim.x * TILE) {
    u32 loaded[ELEMENTS][Walk::OPERANDS];
#pragma unroll
    for (int e = 0; e < ELEMENTS; e++) {
      const Walk::Offsets offsets = p.walk.offsets(min(first + e * BLOCK_THREADS, count - 1));
#pragma unroll
      for (int i = 0; i < Walk::OPERANDS; i++)
        if (i < p.input_count) loaded[e][i] = p.inputs[i][offsets.of[i]];
    }
#pragma unroll
    for (int e = 0; e < ELEMENTS; e++)
#pragma unroll
      for (int i = 0; i < Walk::OPERANDS; i++)
        if (i < p.input_count) values[i * TILE + e * BLOCK_THREADS] = loaded[e][i];

#pragma unroll 1
    for (int e = 0; e < TILE && first + e < count; e += BLOCK_THREADS) {
      u32 result = 0;
#pragma unroll 1
      for (int s = 0; s < p.step_count; s++) {
        const ChainStep& step = p.steps[s];
        const auto arg = [&](int i) { return values[step.args[i] * TILE + e]; };
        values[(p.input_count + s) * TILE + e] = result = apply(step.func, step.integer, arg(0), arg(1), arg(2));
      }
      p.out[first + e] = result;
    }
  }
}
