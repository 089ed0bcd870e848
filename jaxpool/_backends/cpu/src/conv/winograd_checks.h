// Where Winograd's transform may stand in for direct sums.
//
// Its rounding errors go with the largest values of a whole tile, and those of a direct sum with
// the products of one window. These checks estimate both. Comparisons fail on NaN.
#pragma once

#include "conv/weights.h"
#include "conv/winograd_tiles.h"

namespace jaxpool::winograd {

// What one group's weights ask of the data.
struct Demand {
  // How strongly each source channel is weighted, filled up with zeros to whole vectors.
  std::vector<float> scales;
  // The scaled magnitudes of a window must add up to this multiple of its tile's largest. It is
  // infinite if a weight is zero or all are whole, since direct sums are then exact in places.
  float least_window;
};

Demand demand_of(const Workers&, const Weights&, Index group);

// Whether each tile is accurate enough, for an image with `pixel_step` floats from pixel to pixel.
std::vector<uint8_t> accurate_tiles(const Workers&, const TileGrid&, const Demand&,
                                    const float* image, Index channels, Index pixel_step);

// The least squared norm at which a weight gradient of one group is accurate. It is infinite if a
// tap has too small a share of the products.
double least_squared_norm(const Workers&, const TileGrid&, const float* input, Index inputs,
                          const float* gradient, Index outputs, Index groups);

// Whether all are whole numbers, or such fractions as 1/16 that direct sums add as exactly.
bool are_whole(const float* values, Index count);

}  // namespace jaxpool::winograd
