// The element-wise functions of one F32. Go defines a FUNC_ constant for each.

inline float logistic(float x) { return 1.0f / (1.0f + exp(-x)); }

// The normal distribution's probability below x. The library has no erf, so this
// is formula 7.1.26 of Abramowitz and Stegun, which is good to 1.5e-7.
inline float normal_below(float x) {
  float z = fabs(x) * 0.70710678f, t = 1.0f / (1.0f + 0.3275911f * z);
  float tail = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  tail *= 0.5f * exp(-z * z);
  return x < 0.0f ? tail : 1.0f - tail;
}

// Near 0 that formula loses digits, and the Taylor series is short.
inline float error_function(float x) {
  float square = x * x, series = 1.0f + square * (-1.0f / 3.0f + square * (0.1f - square / 42.0f));
  return fabs(x) < 0.25f ? 1.12837917f * x * series : 2.0f * normal_below(1.41421356f * x) - 1.0f;
}

inline float apply_unary(int func, float x) {
  switch (func) {
    case FUNC_Neg: return -x;
    case FUNC_Abs: return fabs(x);
    case FUNC_Exp: return exp(x);
    case FUNC_Log: return log(x);
    case FUNC_Sqrt: return sqrt(x);
    case FUNC_Sin: return sin(x);
    case FUNC_Cos: return cos(x);
    case FUNC_Tanh: return 2.0f * logistic(2.0f * x) - 1.0f;  // some GPUs' tanh overflows to NaN
    case FUNC_Sigmoid: return logistic(x);
    case FUNC_ReLU: return greater(x, 0.0f);
    case FUNC_SiLU: return x * logistic(x);
    case FUNC_GELU: return x * normal_below(x);
    case FUNC_GELUTanh: return x * logistic(1.59576912f * (x + 0.044715f * x * x * x));
    case FUNC_Softplus: return greater(x, 0.0f) + log(1.0f + exp(-fabs(x)));
    case FUNC_Erf: return error_function(x);
    case FUNC_Floor: return floor(x);
    case FUNC_Ceil: return ceil(x);
    case FUNC_Round: return rint(x);
    case FUNC_Atan: return atan(x);
    default: return x;
  }
}
