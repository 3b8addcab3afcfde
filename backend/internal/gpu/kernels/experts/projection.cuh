// An expert's work is two projections: the gate and up products with the gating that joins
// them, and the down product. Each gives a row of F32 for every assignment.
#pragma once
#include "matrix/product.cuh"

// Every op.Gating is g × sigmoid(g × (slope + cubic × g²)) × (u + offset), with g and |u|
// at most limit. ReLU has a slope so steep that the sigmoid is a step.
struct Gating {
  float slope, cubic, offset, limit;

  DEVICE float join(float g, float u) const {
    g = strict_min(g, limit), u = strict_min(strict_max(u, -limit), limit);
    return g * sigmoid(g * (slope + cubic * g * g)) * (u + offset);
  }
};

// What a launch multiplies by. A gate and an up weight of different types take one each.
enum class Sides : i32 {
  PLAIN,  // the down weight, or the gate alone
  BOTH,   // the gate and the up weight
  UP,     // the up weight, with the gate's results in out
  TWICE,  // one weight that is both
};

// A weight has the rows of one expert after another, so an expert's may begin inside a tile.
struct Projection {
  Weight weights[2];       // F32 ones are as in the file, at spans
  const float* biases[2];  // or null
  float* out;              // [assignments][rows]
  Gating gating;
  Sides sides;
  i32 rows, columns;  // of one expert
  i32 k_tiles;        // in a tile

  DEVICE bool both() const { return sides == Sides::BOTH; }
  DEVICE float bias(int side, int expert, int row) const { return biases[side] ? biases[side][expert * rows + row] : 0; }
};
