// Values in F16 that keep F32's range, through a power of two for each row or image.
#pragma once
#include "port.cuh"

// The reciprocal of a power of two.
DEVICE float invert_power(float power) { return __uint_as_float(0x7f000000 - __float_as_uint(power)); }

// The power of two that divides a magnitude into [2^14, 2^15), near the top of F16.
DEVICE float power_for(float magnitude) {
  return __uint_as_float(max(__float_as_uint(magnitude) >> 23, 15u) - 14 << 23);
}

// What rounding two numbers to F16 leaves of them.
DEVICE u32 low_halves(float a, float b) {
  const float2 high = unpack_f16(pack_f16(a, b));
  return pack_f16(fabsf(a) <= F16_MAX ? a - high.x : 0, fabsf(b) <= F16_MAX ? b - high.y : 0);
}

struct alignas(8) Range {
  float scale;  // an element is its half times this power of two
  float peak;   // no finite element is greater in magnitude
};

// A matrix, or images with their channels last. A matrix counts as images of one pixel.
//
// For F32's accuracy a value can be split into the nearest half and the rest. Each eight channels
// then take three pieces of 16 bytes, high, low and high, which meet a weight's high, high and low.
struct Scaled {
  f16* data;      // [images][pixels][pitch], or null
  Range* ranges;  // [images][stride]
  u32 pitch;      // a multiple of 8. What lies past the channels is finite
  u32 stride;     // 0 if all images have one range

  DEVICE Range& range(u32 image) const { return ranges[image * stride]; }
  DEVICE uint2* four(u32 row, u32 channel) const { return reinterpret_cast<uint2*>(data + (u64(row) * pitch + channel)); }

  // Takes four channels that have been divided by their scale.
  DEVICE void store(u32 row, u32 channel, float4 v, bool split = false) const {
    const uint2 high = make_uint2(pack_f16(v.x, v.y), pack_f16(v.z, v.w));
    if (!split) return void(*four(row, channel) = high);
    uint2* at = four(row, channel / 8 * 24 + channel % 8);
    at[0] = at[4] = high, at[2] = make_uint2(low_halves(v.x, v.y), low_halves(v.z, v.w));
  }
};
