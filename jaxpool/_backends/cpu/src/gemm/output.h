// Where a convolution's results go, and what is done to them while they are in registers.
#pragma once

#include "simd/simd.h"

namespace jaxpool {

// (x - shift) * scale + bias + residual, clamped: a bias or a trained batch norm, a skip connection
// and a ReLU. The first three are per column. Any of the arrays may be missing.
struct Affine {
  const float *shift, *scale, *bias;
  const float *residual, *result;  // laid out alike
  float low, high;
  // With a gate, as in hard swish, that sum x becomes clamp(x + offset) * before * x * after.
  bool has_gate = false;
  float offset = 0, before = 1, after = 1;

  // For the vector of columns from `column` on: a function of a sum and its place.
  template <bool Gated, class Some>
  JAXPOOL_INLINE auto vector(Index column, const Some& lanes) const {
    // The defaults change no bit.
    auto read = [&](const float* array, float otherwise) JAXPOOL_INLINED {
      return array ? lanes.load(array + column) : splat(otherwise);
    };
    return [lanes, shift = read(shift, 0), scale = read(scale, 1), bias = read(bias, -0.f),
            low = splat(low), high = splat(high), residual = residual, result = result,
            offset = splat(offset), before = splat(before),
            after = splat(after)](Floats x, const float* to) JAXPOOL_INLINED {
      x = (x - shift) * scale + bias;
      if (residual) x += lanes.load(residual + (to - result));
      // In this order, they keep a NaN.
      const Floats clamped = minimum(high, maximum(low, Gated ? x + offset : x));
      return Gated ? clamped * before * x * after : clamped;
    };
  }

  // Calls `use` with the `vector` that suits it, so that no loop asks about the gate.
  template <class Use>
  JAXPOOL_INLINE void with_vectors(Use&& use) const {
    if (has_gate)
      return use([this](auto... at) JAXPOOL_INLINED { return this->vector<true>(at...); });
    use([this](auto... at) JAXPOOL_INLINED { return this->vector<false>(at...); });
  }
};

// Row m starts at m * row_step, or at `offsets[m]` if there are offsets. An `affine` applies from
// its `column` on.
struct Output {
  float* data;
  Index row_step = 0;
  const Index* offsets = nullptr;
  const Affine* affine = nullptr;
  Index column = 0;

  // The same array from `start` on, in other rows.
  Output from(Index start, Index step = 0, const Index* rows = nullptr) const {
    return {data + start, step, rows, affine, column};
  }

  Index offset(Index m, Index rows) const {
    return offsets ? offsets[std::min(m, rows - 1)] : m * row_step;
  }
};

}  // namespace jaxpool
