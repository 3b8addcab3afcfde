// Runs of element-wise functions, interpreted in one pass over memory.
#include "ops/functions.cuh"
#include "ops/indexing.cuh"

constexpr int MAX_STEPS = 8;
constexpr int ELEMENTS = 4;  // of a thread, which share the cost of interpreting a step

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
  i32 adjacent;  // a thread's elements are neighbours along the innermost axis, which operands follow or are broadcast along
  i32 input_count, step_count;
  ChainStep steps[MAX_STEPS];
};

// As op.UniformAt.
DEVICE float uniform_at(u32 seed, u32 counter) {
  const auto mix = [](u32 h) {
    h = (h ^ h >> 16) * 0x85ebca6b;
    h = (h ^ h >> 13) * 0xc2b2ae35;
    return h ^ h >> 16;
  };
  return (mix(mix(counter + 0x9e3779b9) ^ mix(seed)) >> 8) * 0x1p-24f;
}

// These take too much code to have a copy for each element.
__device__ __noinline__ float apply_long(Func f, float a, float b) {
  switch (f) {
    case Func::Pow: return powf(a, b);
    case Func::Sin: return sinf(a);
    case Func::Cos: return cosf(a);
    case Func::Atan: return atanf(a);
    case Func::Rem: return fmodf(a, b);
    default: return softplus(a);
  }
}

// Applies a function to elements of type T. Its result is a float, or else counts as an I32.
template <class T, class F>
DEVICE uint4 each(uint4 a, uint4 b, F f) {
  const auto one = [&](u32 x, u32 y) { return __builtin_bit_cast(u32, +f(__builtin_bit_cast(T, x), __builtin_bit_cast(T, y))); };
  return make_uint4(one(a.x, b.x), one(a.y, b.y), one(a.z, b.z), one(a.w, b.w));
}

#define CASE(func, T, result) case Func::func: return each<T>(x, y, [](T a, T b) { return result; })
#define COMPARISONS(T) CASE(Equal, T, a == b); CASE(NotEqual, T, a != b); CASE(Less, T, a < b); CASE(LessEqual, T, a <= b)
#define ACTIVATION(func) CASE(func, float, activate(Func::func, a))

// Unsigned arithmetic wraps as I32 must.
DEVICE uint4 apply_integer(Func f, uint4 x, uint4 y) {
  switch (f) {
    CASE(Add, u32, a + b);
    CASE(Sub, u32, a - b);
    CASE(Mul, u32, a * b);
    CASE(Min, i32, min(a, b));
    CASE(Max, i32, max(a, b));
    CASE(Neg, u32, -a);
    CASE(Abs, u32, i32(a) < 0 ? -a : a);
    CASE(ToF32, i32, float(a));
    CASE(Rem, i32, b == 0 || b == -1 ? 0 : a % b);
    CASE(Quotient, i32, b == 0 ? 0 : b == -1 ? i32(-u32(a)) : a / b);
    CASE(Uniform, u32, uniform_at(a, b));
    COMPARISONS(i32);
    default: return x;
  }
}

DEVICE uint4 apply_float(Func f, uint4 x, uint4 y) {
  switch (f) {
    CASE(Identity, float, a);
    CASE(Add, float, a + b);
    CASE(Sub, float, a - b);
    CASE(Mul, float, a * b);
    CASE(Div, float, a / b);
    CASE(Min, float, strict_min(a, b));
    CASE(Max, float, strict_max(a, b));
    CASE(Neg, float, -a);
    CASE(Abs, float, fabsf(a));
    CASE(Exp, float, expf(a));
    CASE(Log, float, logf(a));
    CASE(Sqrt, float, sqrtf(a));
    CASE(ToI32, float, __float2int_rz(a));
    CASE(Erf, float, erff(a));
    CASE(Floor, float, floorf(a));
    CASE(Ceil, float, ceilf(a));
    CASE(Round, float, rintf(a));
    COMPARISONS(float);
    ACTIVATION(Tanh); ACTIVATION(Sigmoid); ACTIVATION(ReLU); ACTIVATION(SiLU); ACTIVATION(GELU); ACTIVATION(GELUTanh);
    default: return each<float>(x, y, [f](float a, float b) { return apply_long(f, a, b); });
  }
}

// Steps pick their arguments by number, which registers do not allow, so values
// live in shared memory as [value][thread]. No thread reads another's.
KERNEL(chain, ChainParams, BLOCK_THREADS) {
  begin_kernel();
  constexpr int TILE = ELEMENTS * BLOCK_THREADS;
  uint4* values = dynamic_shared<uint4>() + threadIdx.x;
  const u32 count = p.elements.get();
  for (u32 first = blockIdx.x * TILE + threadIdx.x * (p.adjacent ? ELEMENTS : 1); first < count; first += gridDim.x * TILE) {
    uint4 loaded[Walk::OPERANDS];
#pragma unroll
    for (int e = 0; e < ELEMENTS && (e == 0 || !p.adjacent); e++) {
      const Walk::Offsets offsets = p.walk.offsets(min(first + e * BLOCK_THREADS, count - 1));
#pragma unroll
      for (int i = 0; i < Walk::OPERANDS && i < p.input_count; i++) {
        const u32* from = p.inputs[i] + offsets.of[i];
        if (e == 0 && p.adjacent && p.walk.strides[0][i]) loaded[i] = *reinterpret_cast<const uint4*>(from);
        else (&loaded[i].x)[e] = *from;
      }
    }
#pragma unroll
    for (int i = 0; i < Walk::OPERANDS && i < p.input_count; i++) {
      const u32 x = loaded[i].x;
      values[i * BLOCK_THREADS] = p.adjacent && !p.walk.strides[0][i] ? make_uint4(x, x, x, x) : loaded[i];
    }

    uint4 result = {};
#pragma unroll 1
    for (int s = 0; s < p.step_count; s++) {
      const ChainStep& step = p.steps[s];
      const uint4 a = values[step.args[0] * BLOCK_THREADS], b = values[step.args[1] * BLOCK_THREADS];
      if (step.func == Func::Where) {
        const uint4 c = values[step.args[2] * BLOCK_THREADS];
        result = make_uint4(a.x ? b.x : c.x, a.y ? b.y : c.y, a.z ? b.z : c.z, a.w ? b.w : c.w);
      } else {
        result = step.integer ? apply_integer(step.func, a, b) : apply_float(step.func, a, b);
      }
      if (s + 1 < p.step_count) values[(p.input_count + s) * BLOCK_THREADS] = result;
    }

    if (p.adjacent) *reinterpret_cast<uint4*>(p.out + first) = result;
#pragma unroll
    for (int e = 0; e < ELEMENTS; e++)
      if (!p.adjacent && first + e * BLOCK_THREADS < count) p.out[first + e * BLOCK_THREADS] = (&result.x)[e];
  }
}
