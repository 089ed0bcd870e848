// Where a convolution's results go.
#pragma once

#include "simd/simd.h"

namespace jaxpool {

// Row m starts at m * row_step, or at `offsets[m]` if there are offsets.
struct Output {
  float* data;
  Index row_step = 0;
  const Index* offsets = nullptr;

  // The same array from `start` on, in other rows.
  Output from(Index start, Index step = 0, const Index* rows = nullptr) const {
    return {data + start, step, rows};
  }

  Index offset(Index m, Index rows) const {
    return offsets ? offsets[std::min(m, rows - 1)] : m * row_step;
  }

  JAXPOOL_INLINE void store(const Lanes& lanes, Index at, Floats v) const {
    lanes.store(data + at, v);
  }
};

}  // namespace jaxpool
