// The loop that resizing and boxes share.
#pragma once

#include "sampling/sampling.h"
#include "simd/prefetch.h"

namespace jaxpool {

constexpr Index kAhead = 1024;

template <int Vectors>
JAXPOOL_INLINE void sum_vectors(const Terms& terms, Index fresh, const float* from, Index step,
                                float* to) {
  Floats sums[Vectors];
  // Adding to -0 changes no value, so a copy is exact.
  unroll<Vectors>([&](auto v) JAXPOOL_INLINED { sums[v] = -Floats{}; });
  for (Index n = 0; n < terms.count; ++n) {
    const float* source = from + (terms.sources[n] + terms.shift) * step;
    const Floats weight = splat(terms.weights[n]);
    unroll<Vectors>([&](auto v) JAXPOOL_INLINED { sums[v] += weight * load(source + v * kLanes); });
    if (n + fresh < terms.count) continue;
    for (Index at = 0; at < Vectors * kLanes; at += kLine) prefetch<1>(source, 2 * kAhead + at);
  }
  unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
    if (v * kLanes % kLine == 0) prefetch<1>(to, kAhead + v * kLanes);
    store(to + v * kLanes, sums[v]);
  });
}

// Pixels have `count` floats, and lie `step` apart. Only the last `fresh` terms may be far from the
// cache, so only what follows those is fetched.
JAXPOOL_INLINE void weighted_sum(const Terms& terms, Index fresh, const float* from, Index step,
                                 float* to, Index count) {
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
  for (; c + 4 * kLanes <= count; c += 4 * kLanes)
    sum_vectors<4>(terms, fresh, from + c, step, to + c);
  // The last vector overlaps the one before.
  for (; c < count; c += kLanes) {
    const Index at = std::min(c, count - kLanes);
    sum_vectors<1>(terms, fresh, from + at, step, to + at);
  }
}

}  // namespace jaxpool
