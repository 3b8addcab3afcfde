// The element-wise functions that other kernels fuse.
#pragma once
#include "ops/func.cuh"

// Unlike fmaxf and fminf, these give NaN if either operand is.
DEVICE float strict_max(float a, float b) { return a > b || a != a ? a : b; }
DEVICE float strict_min(float a, float b) { return a < b || a != a ? a : b; }

DEVICE float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
DEVICE float softplus(float x) { return strict_max(x, 0) + log1pf(expf(-fabsf(x))); }

// Applies Identity or one of ops.Activations.
DEVICE float activate(Func f, float x) {
  constexpr float SQRT_HALF = 0.70710678f, SQRT_8_OVER_PI = 1.59576912f;
  switch (f) {
    case Func::Tanh: return tanhf(x);
    case Func::Sigmoid: return sigmoid(x);
    case Func::ReLU: return strict_max(x, 0);
    case Func::SiLU: return x * sigmoid(x);
    case Func::GELU: return x / 2 * erfcf(-x * SQRT_HALF);
    case Func::GELUTanh: return x * sigmoid(SQRT_8_OVER_PI * (x + 0.044715f * x * x * x));
    default: return x;
  }
}
