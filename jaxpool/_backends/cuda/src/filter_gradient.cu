// The kernel gradient of a depthwise convolution, as kParts float32 sums of (taps, kFilters).
//
// A block has kGroup vectors of channels, and a crew of threads for each that share out its strips.
// Every sum is made in a fixed order, so results repeat exactly.
#include "sliding.cuh"

static_assert(!kPlanar || kLanes == 1, "a thread has one plane's sums");
constexpr int kFilterVectors = kFilters / kLanes;
constexpr int kCrew = kThreads / kGroup, kGroups = ceil_div(kFilterVectors, kGroup);
constexpr unsigned kFilterStrips = kStripCount / (kPlanar ? kFilters : 1);
using Sums = Numbers<Across::kWindow>;

inline Place place_for_filter(unsigned strip, int vector) {
  Place at = place_of(strip, kPlanar ? 0 : vector);
  if (kPlanar) at.image = at.image * kFilters + vector;
  return at;
}

struct Loaded {
  SourceRow<Element> inputs[kSourceRows];
  TargetRow<Element> gradients;
};

inline void add_products(Sums& sums, const Numbers<kSources>& inputs,
                         const Numbers<kTile>& gradients, const Place& at) {
  UNROLLED for (int column = 0; column < kTile; ++column) {
    // A zero in place of an absent output would turn an infinite input into NaN.
    if (!TargetRow<Element>::has_column(at, column)) continue;
    UNROLLED for (int tap = 0; tap < Across::kWindow; ++tap) {
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
        float input = inputs.at[source_column(column, tap)][lane];
        sums.at[tap][lane] += input * gradients.at[column][lane];
      }
    }
  }
}

inline void add_strip(Sums (&sums)[Down::kWindow], const void* x, const void* g, const Place& at) {
  int rows = lesser(kSteps, Down::kOutputs - at.step);
  Numbers<kTile> live[kLiveRows];
  auto load = [&](int step, bool wanted) {
    Loaded loaded;
    UNROLLED for (int n = 0; n < kSourceRows; ++n) {
      loaded.inputs[n] = SourceRow<Element>::load(x, at, source_row(step, n), wanted);
    }
    int newest = step + kWarmUp;
    loaded.gradients = TargetRow<Element>::load(g, at, newest, newest - at.step < kSteps);
    return loaded;
  };
  slide(at, load, [&](int step, bool, const Loaded& loaded) {
    UNROLLED for (int n = 0; n < kWarmUp; ++n) live[n] = live[n + 1];
    live[kWarmUp] = Numbers<kTile>::of(loaded.gradients);
    UNROLLED for (int source = 0; source < kSourceRows; ++source) {
      if (kSkipsPadding && !within(source_row(step, source), Down::kSize)) continue;
      auto inputs = Numbers<kSources>::of(loaded.inputs[source]);
      UNROLLED for (int n = 0; n < kLiveRows; ++n) {
        int tap = tap_between(source, n);
        if (tap >= 0 && within(step + n - at.step, rows)) {
          add_products(sums[tap], inputs, live[n], at);
        }
      }
    }
  });
}

KERNEL(const void* __restrict__ x, const void* __restrict__ g, float* __restrict__ parts) {
  int part = blockIdx.x / kGroups, first = blockIdx.x % kGroups * kGroup;
  int member = threadIdx.x / kGroup, vector = first + threadIdx.x % kGroup;
  Sums sums[Down::kWindow];
  if (vector < kFilterVectors) {
#pragma unroll 1
    for (unsigned strip = part * kCrew + member; strip < kFilterStrips; strip += kParts * kCrew) {
      add_strip(sums, x, g, place_for_filter(strip, vector));
    }
  }

  constexpr int kWidth = kGroup * kLanes;
  __shared__ float shared[kCrew][Across::kWindow][kWidth];
  UNROLLED for (int row = 0; row < Down::kWindow; ++row) {
    UNROLLED for (int tap = 0; tap < Across::kWindow; ++tap) {
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
        shared[member][tap][(vector - first) * kLanes + lane] = sums[row].at[tap][lane];
      }
    }
    __syncthreads();
    for (int n = threadIdx.x; n < Across::kWindow * kWidth; n += kThreads) {
      int tap = n / kWidth, channel = first * kLanes + n % kWidth;
      float total = 0;
#pragma unroll 8
      for (int other = 0; other < kCrew; ++other) total += shared[other][tap][n % kWidth];
      long long taps_before = (part * Down::kWindow + row) * Across::kWindow + tap;
      if (channel < kFilters) parts[taps_before * kFilters + channel] = total;
    }
    __syncthreads();
  }
}
