// Cache lines, and fetching what comes next while the processor is busy with arithmetic.
#pragma once

#include "simd/simd.h"

namespace jaxpool {

constexpr Index kLine = 16;  // floats

// At least `floats`. Rows an odd number of cache lines apart do not compete for a set.
inline Index odd_lines(Index floats) { return (ceil_div(floats, kLine) | 1) * kLine; }

// Into the cache of that level. The address need not lie in any array.
template <int Level = 2>
JAXPOOL_INLINE void prefetch(const float* array, Index offset) {
  __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(array) + uintptr_t(offset) * 4), 0,
                     4 - Level);
}

// Rows of a matrix, fetched a few cache lines at each of a known number of turns. In a burst,
// prefetches would wait for each other as loads do.
class Lookahead {
 public:
  Lookahead() : Lookahead(nullptr, 0, 0, 0, 0) {}
  Lookahead(const float* array, Index offset, Index row_step, Index rows, Index floats)
      : array_(array),
        row_(offset),
        row_step_(row_step),
        floats_(floats),
        lines_(rows * ceil_div(floats, kLine)) {}

  void pace(Index turns) {
    per_turn_ = lines_ ? std::min(ceil_div(lines_, turns), kMostPerTurn) : 0;
  }

  bool is_done() const { return lines_ == 0; }

  JAXPOOL_INLINE void turn() {
    for (Index n = std::min(per_turn_, lines_); n > 0; --n, --lines_) {
      prefetch(array_, row_ + column_);
      if ((column_ += kLine) >= floats_) column_ = 0, row_ += row_step_;
    }
  }

 private:
  static constexpr Index kMostPerTurn = 40;

  const float* array_;
  Index row_, row_step_, floats_, lines_, column_ = 0, per_turn_ = 0;
};

}  // namespace jaxpool
