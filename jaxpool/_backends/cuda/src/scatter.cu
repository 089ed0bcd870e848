// The gradient of maxima and minima: each input adds the windows that it won.
#include "sliding.cuh"

struct Scatter {
  using Partial = Numbers<kTile>;
  struct Loaded {
    SourceRow<Element> gradients;
    SourceRow<Byte> taps;
  };
  struct Prepared {
    Numbers<kSources> gradients;
    Word taps[kSources][kLanes];
  };

  const void *g, *taps;
  void* dx;
  Place at;

  Loaded load(int row, bool wanted) const {
    return {SourceRow<Element>::load(g, at, row, wanted),
            SourceRow<Byte>::load(taps, at, row, wanted)};
  }

  Prepared prepare(const Loaded& loaded, int) const {
    Prepared row{Numbers<kSources>::of(loaded.gradients)};
    UNROLLED for (int column = 0; column < kSources; ++column) {
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
        row.taps[column][lane] = loaded.taps.bits(column, lane);
      }
    }
    return row;
  }

  void add(Partial& partial, const Prepared& row, int tap_row) const {
    UNROLLED for (int column = 0; column < kTile; ++column) {
      UNROLLED for (int tap = 0; tap < Across::kWindow; ++tap) {
        int from = source_column(column, tap);
        if (from < 0) continue;
        UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
          if (row.taps[from][lane] == Word(tap_row * Across::kWindow + tap)) {
            partial.at[column][lane] += row.gradients.at[from][lane];
          }
        }
      }
    }
  }

  void store(const Partial& sums, int row) const { sums.store(dx, at, row); }
};

KERNEL(const void* __restrict__ g, const void* __restrict__ taps, void* __restrict__ dx) {
  Scatter scatter{g, taps, dx};
  if (find_place(scatter.at)) reduce_strip(scatter.at, scatter);
}
