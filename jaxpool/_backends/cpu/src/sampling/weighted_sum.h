// The loop that resizing and boxes share.
#pragma once

#include "sampling/sampling.h"
#include "simd/prefetch.h"

namespace jaxpool {

constexpr Index kAhead = 512;

template <int Vectors>
JAXPOOL_INLINE void sum_vectors(const Terms& terms, const float* from, Index step, float* to) {
  Floats sums[Vectors];
  // Adding to -0 changes no value, so a copy is exact.
  unroll<Vectors>([&](auto v) JAXPOOL_INLINED { sums[v] = -Floats{}; });
  for (Index n = 0; n < terms.count; ++n) {
    const float* source = from + (terms.sources[n] + terms.shift) * step;
    const Floats weight = splat(terms.weights[n]);
    unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
      if (v * kLanes % kLine == 0) prefetch(source, kAhead + v * kLanes);
      sums[v] += weight * load(source + v * kLanes);
    });
  }
  unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
    if (v * kLanes % kLine == 0) prefetch(to, kAhead + v * kLanes);
    store(to + v * kLanes, sums[v]);
  });
}

// Pixels have `count` floats, and lie `step` apart.
JAXPOOL_INLINE void weighted_sum(const Terms& terms, const float* from, Index step, float* to,
                                 Index count) {
  if (terms.count == 0) return void(std::fill_n(to, count, 0.f));
  if (count < kLanes) {
    for (Index c = 0; c < count; ++c) {
      float sum = -0.f;
      for (Index n = 0; n < terms.count; ++n)
        sum += terms.weights[n] * from[(terms.sources[n] + terms.shift) * step + c];
      to[c] = sum;
    }
    return;
  }
  Index c = 0;
  for (; c + 4 * kLanes <= count; c += 4 * kLanes) sum_vectors<4>(terms, from + c, step, to + c);
  // The last vector overlaps the one before.
  for (; c < count; c += kLanes) {
    const Index at = std::min(c, count - kLanes);
    sum_vectors<1>(terms, from + at, step, to + at);
  }
}

}  // namespace jaxpool
