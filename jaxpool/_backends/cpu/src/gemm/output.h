// Where a convolution's results go, and what is done to them while they are in registers.
#pragma once

#include "simd/simd.h"

namespace jaxpool {

// (x - shift) * scale + bias + residual, clamped: a bias or a trained batch norm, a skip connection
// and a ReLU. The first three are per column, with a vector to spare.
struct Affine {
  const float *shift, *scale, *bias;
  const float *residual, *result;  // laid out alike; there may be no residual
  float low, high;

  // For one vector of columns.
  class Vector {
   public:
    JAXPOOL_INLINE Vector(const Affine& a, Index column)
        : shift_(load(a.shift + column)),
          scale_(load(a.scale + column)),
          bias_(load(a.bias + column)),
          low_(splat(a.low)),
          high_(splat(a.high)),
          residual_(a.residual),
          result_(a.result) {}

    // `to` is where it will be stored.
    template <class Some>
    JAXPOOL_INLINE Floats operator()(Floats x, const Some& lanes, const float* to) const {
      x = (x - shift_) * scale_ + bias_;
      if (residual_) x += lanes.load(residual_ + (to - result_));
      return minimum(high_, maximum(low_, x));  // in this order, they keep a NaN
    }

   private:
    Floats shift_, scale_, bias_, low_, high_;
    const float *residual_, *result_;
  };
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
