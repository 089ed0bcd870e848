// Maxima and minima of windows.
#include "extreme.cuh"

KERNEL(const void* __restrict__ x, void* __restrict__ y) {
  Extreme<false> extreme{x, y};
  if (find_place(extreme.at)) reduce_strip(extreme.at, extreme);
}
