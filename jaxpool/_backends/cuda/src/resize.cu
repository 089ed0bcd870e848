// Resizes the middle axis of (kBatch, kSize, kChannels) to kOutputs. A thread makes kLanes
// neighbouring channels of one output, in kRows images, which share its taps.
#include "rows.cuh"

struct alignas(8) Tap {
  int source;
  float weight;
};

template <class Type, int Height>
using Pixel = Row<Type, Height, 1, 1, 1, 0, 1>;

KERNEL(const void* __restrict__ x, const void* __restrict__ table, void* __restrict__ y) {
  constexpr unsigned kVectors = kPlanar ? 1 : kChannels / kLanes;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const int output = thread / kVectors % kOutputs, first = thread / kVectors / kOutputs * kRows;
  if (first >= kBatch) return;
  const int channel = thread % kVectors * kLanes;
  float sums[kRows][kLanes] = {};
  UNROLLED for (int t = 0; t < kTaps; ++t) {
    const Tap tap = static_cast<const Tap*>(table)[t * kOutputs + output];
    UNROLLED for (int row = 0; row < kRows; ++row) {
      // A tap with no weight is not read, so it spreads no NaN.
      const auto pixel =
          Pixel<Element, kSize>::load(x, {first + row, channel}, tap.source, tap.weight != 0);
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
        sums[row][lane] += tap.weight * pixel.number(0, lane);
      }
    }
  }
  UNROLLED for (int row = 0; row < kRows; ++row) {
    Pixel<Result, kOutputs>::store_numbers(y, {first + row, channel}, output,
                                           [&](int, int lane) { return sums[row][lane]; });
  }
}
