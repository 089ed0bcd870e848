// Kernels whose results are weighted sums of the pixels that tables name. Channels are last.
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

  Terms operator[](Index o) const {
    const Index later = skipped && o > head ? std::min(quotient(o - head, period), skipped) : 0;
    const int32_t* at = starts + o - later * period;
    return {sources + at[0], weights + at[0], at[1] - at[0], later * shift};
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

}  // namespace jaxpool
