// The dot product of four floats.
#pragma once
#include "ops/fours.cuh"

DEVICE float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + (a.z * b.z + a.w * b.w); }
