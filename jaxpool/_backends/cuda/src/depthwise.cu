// Depthwise convolution, and with kBackward its input gradient. Weights are (taps, kFilters).
#include "sliding.cuh"

static_assert(!kPlanar || kLanes == 1, "a thread has one plane's weights");

struct Depthwise {
  using Partial = Numbers<kTile>;

  const void* source;
  void* target;
  Place at;
  Numbers<Across::kWindow> weights[Down::kWindow];

  void load_weights(const void* kernel) {
    constexpr int kWidth = Across::kWindow;
    UNROLLED for (int tap = 0; tap < Down::kWindow * kWidth; ++tap) {
      int plane = kPlanar ? tap * kFilters + at.image % kFilters : tap;
      auto loaded = Row<Element, 1, 1, 1, 1, 0, 1>::load(kernel, {plane, at.channel}, 0, true);
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
        weights[tap / kWidth].at[tap % kWidth][lane] = pinned(loaded.number(0, lane));
      }
    }
  }

  auto load(int row, bool wanted) const {
    return SourceRow<Element>::load(source, at, row, wanted);
  }

  auto prepare(const SourceRow<Element>& loaded, int) const {
    return Numbers<kSources>::of(loaded);
  }

  void add(Partial& partial, const Numbers<kSources>& row, int tap_row) const {
    UNROLLED for (int tap = 0; tap < Across::kWindow; ++tap) {
      UNROLLED for (int column = 0; column < kTile; ++column) {
        int from = source_column(column, tap);
        if (from < 0) continue;
        UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
          partial.at[column][lane] += row.at[from][lane] * weights[tap_row].at[tap][lane];
        }
      }
    }
  }

  void store(const Partial& sums, int row) const { sums.store(target, at, row); }
};

KERNEL(const void* __restrict__ source, const void* __restrict__ kernel,
       void* __restrict__ target) {
  Depthwise depthwise{source, target};
  if (!find_place(depthwise.at)) return;
  depthwise.load_weights(kernel);
  reduce_strip(depthwise.at, depthwise);
}
