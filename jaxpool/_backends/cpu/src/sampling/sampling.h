// Kernels whose results are weighted sums of scattered pixels. Channels are last by default.
#pragma once

#include "runtime/workers.h"

namespace jaxpool {

// A weighted sum of the pixels `sources[n] + shift`.
struct Terms {
  const int32_t* sources;
  const float* weights;
  Index count, shift;
};

// A sparse matrix in compressed rows. Its `period` rows from `head` on come `skipped` more times,
// each `shift` sources further on. Without `starts` it is the identity.
struct Taps {
  Index size = 1, outputs = 1, head = 0, period = 1, shift = 1, skipped = 0;
  const int32_t *starts = nullptr, *sources = nullptr;
  const float* weights = nullptr;

  // About how many sources an output has that the one before has not.
  Index pace() const { return ceil_div(size, outputs); }

  template <class Visit>
  void for_each(Range some, Visit&& visit) const {
    Index later =
        skipped && some.begin > head ? std::min(quotient(some.begin - head, period), skipped) : 0;
    Index row = some.begin - later * period;
    for (Index o = some.begin; o < some.end; ++o) {
      visit(Terms{sources + starts[row], weights + starts[row], starts[row + 1] - starts[row],
                  later * shift});
      if (++row == head + period && later < skipped) row = head, ++later;
    }
  }
};

struct Resizing {
  Index batch, channels;
  Taps y, x;
};

void resize(const Workers&, const Resizing&, const float* from, float* to);

// Along one axis, each of a box's `bins` has `taps` indices and weights. A tap is unused if its
// index is out of range, and reads nothing if its weight is 0.
struct BoxAxis {
  Index size, bins, taps;
  const int32_t* indices = nullptr;
  const float* weights = nullptr;
};

// Each image has `count` boxes.
struct Boxes {
  Index batch, count, channels;
  std::array<BoxAxis, 2> axes;
};

void read_boxes(const Workers&, const Boxes&, const float* image, float* bins);
void add_to_boxes(const Workers&, const Boxes&, const float* bins, float* image);
void box_weight_gradient(const Workers&, const Boxes&, Index along, const float* image,
                         const float* bins, float* weights);

enum class GridPadding { kZeros, kBorder, kReflection };

// Each image has `points` of `count` coordinates, the last axis's first. `sizes` are in that order.
// `taps` along an axis are 1 for the nearest pixel, 2 for a line, and for images 4 for a cubic.
struct Grid {
  Index batch, points, channels, count, taps;
  std::array<Index, 3> sizes;
  GridPadding padding;
  bool align_corners, planes;
  const float* coordinates;

  Index pixels() const { return sizes[0] * sizes[1] * sizes[2]; }
};

void sample_grid(const Workers&, const Grid&, const float* image, float* samples);
void spread_grid(const Workers&, const Grid&, const float* samples, float* image);
void grid_gradient(const Workers&, const Grid&, const float* image, const float* samples,
                   float* gradient);

}  // namespace jaxpool
