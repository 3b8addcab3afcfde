// A run of element-wise functions. Every thread follows the same steps, so the
// switches do not diverge. Values travel as bits, whatever their type.
constant constexpr int CHAIN_INPUTS = 4;
constant constexpr int CHAIN_STEPS = 12;

struct ChainStep { int func, integers, args[3]; };

struct Chain {
  int count, rank, inputs, length;
  int sizes[MAX_RANK], strides[CHAIN_INPUTS][MAX_RANK];
  ChainStep steps[CHAIN_STEPS];
};

// The mixing of op.UniformAt.
inline uint scramble(uint h) {
  h = (h ^ h >> 16) * 0x85ebca6bu;
  h = (h ^ h >> 13) * 0xc2b2ae35u;
  return h ^ h >> 16;
}

inline uint apply_to_integers(int func, uint a, uint b) {
  switch (func) {
    case FUNC_Add: return a + b;
    case FUNC_Sub: return a - b;
    case FUNC_Mul: return a * b;
    case FUNC_Min: return int(a) < int(b) ? a : b;
    case FUNC_Max: return int(a) < int(b) ? b : a;
    case FUNC_Equal: return uint(a == b);
    case FUNC_NotEqual: return uint(a != b);
    case FUNC_Less: return uint(int(a) < int(b));
    case FUNC_LessEqual: return uint(int(a) <= int(b));
    case FUNC_Neg: return 0u - a;
    case FUNC_Abs: return int(a) < 0 ? 0u - a : a;
    case FUNC_ToF32: return as_type<uint>(float(int(a)));
    case FUNC_Rem: return b == 0u || int(b) == -1 ? 0u : uint(int(a) % int(b));
    case FUNC_Quotient: return b == 0u ? 0u : int(b) == -1 ? 0u - a : uint(int(a) / int(b));
    case FUNC_Uniform: return as_type<uint>(float(scramble(scramble(b + 0x9e3779b9u) ^ scramble(a)) >> 8) / 16777216.0f);
    default: return a;
  }
}

inline uint apply_to_floats(int func, float a, float b) {
  switch (func) {
    case FUNC_Add: return as_type<uint>(a + b);
    case FUNC_Sub: return as_type<uint>(a - b);
    case FUNC_Mul: return as_type<uint>(a * b);
    case FUNC_Div: return as_type<uint>(a / b);
    case FUNC_Pow: return as_type<uint>(pow(a, b));
    case FUNC_Rem: return as_type<uint>(fmod(a, b));
    case FUNC_Min: return as_type<uint>(lesser(a, b));
    case FUNC_Max: return as_type<uint>(greater(a, b));
    case FUNC_Equal: return uint(a == b);
    case FUNC_NotEqual: return uint(a != b);
    case FUNC_Less: return uint(a < b);
    case FUNC_LessEqual: return uint(a <= b);
    case FUNC_ToI32: return isnan(a) ? 0u : a >= 2147483648.0f ? 0x7fffffffu : uint(int(fmax(a, -2147483648.0f)));
    default: return as_type<uint>(apply_unary(func, a));
  }
}

inline uint apply_to_bits(int func, int integers, uint a, uint b) {
  return integers != 0 ? apply_to_integers(func, a, b) : apply_to_floats(func, as_type<float>(a), as_type<float>(b));
}

kernel void run_chain(constant Chain& p [[buffer(0)]], device uint* out [[buffer(1)]], device const uint* in0 [[buffer(2)]],
                      device const uint* in1 [[buffer(3)]], device const uint* in2 [[buffer(4)]],
                      device const uint* in3 [[buffer(5)]], POSITION) {
  int e = element_of(group, member);
  if (e >= p.count) return;
  uint values[CHAIN_INPUTS + CHAIN_STEPS];
  for (int i = 0; i < p.inputs; i++)
    values[i] = (i == 0 ? in0 : i == 1 ? in1 : i == 2 ? in2 : in3)[walk(e, p.rank, p.sizes, p.strides[i])];
  for (int i = 0; i < p.length; i++) {
    constant ChainStep& s = p.steps[i];
    uint a = values[s.args[0]], b = values[s.args[1]];
    values[p.inputs + i] = s.func == FUNC_Where ? (a != 0u ? b : values[s.args[2]]) : apply_to_bits(s.func, s.integers, a, b);
  }
  out[e] = values[p.inputs + p.length - 1];
}
