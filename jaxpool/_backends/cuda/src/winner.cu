// Maxima and minima of windows, and the first real tap that holds each.
#include "extreme.cuh"

template <int Height, int Width>
long long index_of(const Place& at, int row, int column, int lane) {
  long long image = at.image + (kPlanar ? lane : 0);
  return ((image * Height + row) * Width + column) * kChannels + at.channel + (kPlanar ? 0 : lane);
}

inline float read(const void* array, long long index) {
  return Element::widened(static_cast<const Memory<Element::kBytes>*>(array)[index].words[0], 0);
}

// Of a window whose result is NaN or the worst number, the first NaN or the first real tap.
inline int first_holder(const void* x, const Place& at, int row, int column, int lane, bool nan) {
#pragma unroll 1
  for (int tap = 0; tap < Down::kWindow * Across::kWindow; ++tap) {
    int down = Down::input(row, tap / Across::kWindow);
    int across = Across::input(column, tap % Across::kWindow);
    if (!within(down, Down::kSize) || !within(across, Across::kSize)) continue;
    float value = read(x, index_of<Down::kSize, Across::kSize>(at, down, across, lane));
    if (!nan || value != value) return tap;
  }
  return 0;
}

// Such results are rare, so the main loop ignores them and this goes over its strip again.
inline void correct_taps(const void* x, const void* y, unsigned char* taps, const Place& at) {
#pragma unroll 1
  for (int n = 0; n < kSteps * kTile * kLanes; ++n) {
    int row = at.step + n / (kTile * kLanes), column = at.tile * kTile + n / kLanes % kTile;
    if (row >= Down::kOutputs || column >= Across::kOutputs) continue;
    long long index = index_of<Down::kOutputs, Across::kOutputs>(at, row, column, n % kLanes);
    float best = read(y, index);
    if (best != best || best == Element::widened(Rule::kWorst, 0)) {
      taps[index] = first_holder(x, at, row, column, n % kLanes, best != best);
    }
  }
}

KERNEL(const void* __restrict__ x, void* __restrict__ y, void* __restrict__ taps) {
  Extreme<true> extreme{x, y, taps};
  if (!find_place(extreme.at)) return;
  reduce_strip(extreme.at, extreme);
  if (extreme.doubtful) correct_taps(x, y, static_cast<unsigned char*>(taps), extreme.at);
}
