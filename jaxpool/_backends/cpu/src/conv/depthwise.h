// The usual depthwise windows, which slide along several rows at once.
#pragma once

#include "kernels.h"
#include "passes/epilogue.h"

namespace jaxpool::depthwise {

// Squares of 3, 5 or 7 neighbouring taps, at stride 1 or 2.
bool slides(const ImageMap&);

// How many rows of targets share their sources' loads.
Index rows_at_once(const ImageMap&);

// Channel c of an image's pixel n is at `data[origin + n * step + c]`.
struct Sources {
  const float* data;
  Index origin, step;
  bool are_cached;
};

// Computes some `channels` of some `rows` of one image of a result that has `columns` channels.
void slide(const ImageMap&, Sources, const float* weights, float* to, Index columns, Index image,
           Range rows, Range channels, EpilogueJob&);

// All of it.
void convolve(const Workers&, const Convolution&, const ImageMap&, const float* from,
              const float* weights, float* to);

}  // namespace jaxpool::depthwise
