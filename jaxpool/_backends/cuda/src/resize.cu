// Resizes the middle axis of (kBatch, size, kChannels). A thread makes kLanes neighbouring channels
// of one output, in kRows images.
#include "bands.cuh"

KERNEL(const void* __restrict__ x, const void* __restrict__ table, void* __restrict__ y) {
  constexpr unsigned kVectors = kChannels / kLanes;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const int output = thread / kVectors % Along::kOutputs, channel = thread % kVectors * kLanes;
  const int image = thread / kVectors / Along::kOutputs * kRows;
  if (image >= kBatch) return;
  weigh<Along, Element, Result, kLanes, kChannels, kRows>(
      static_cast<const Quad*>(table) + output, x,
      [&](int n) { return (image + n) * Along::kSize * kChannels + channel; }, y,
      [&](int n) { return ((image + n) * Along::kOutputs + output) * kChannels + channel; });
}
