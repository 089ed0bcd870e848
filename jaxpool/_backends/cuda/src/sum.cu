// Sums and means of windows, and with kBackward their gradients.
#include "sliding.cuh"

struct Sum {
  using Partial = Numbers<kTile>;

  const void* source;
  void* target;
  Place at;

  auto load(int row, bool wanted) const {
    return SourceRow<Element>::load(source, at, row, wanted);
  }

  Partial prepare(const SourceRow<Element>& loaded, int row) const {
    auto numbers = Numbers<kSources>::of(loaded);
    if (kBackward) divide(numbers, row, at.tile * kSourcePitch + kSourceOffset);
    Partial sums;
    UNROLLED for (int column = 0; column < kTile; ++column) {
      bool empty = true;
      UNROLLED for (int tap = 0; tap < Across::kWindow; ++tap) {
        int from = source_column(column, tap);
        if (from < 0) continue;
        UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
          float &sum = sums.at[column][lane], term = numbers.at[from][lane];
          sum = empty ? term : sum + term;
        }
        empty = false;
      }
    }
    return sums;
  }

  void add(Partial& partial, const Partial& sums, int) const {
    UNROLLED for (int column = 0; column < kTile; ++column) {
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
        partial.at[column][lane] += sums.at[column][lane];
      }
    }
  }

  void store(Partial sums, int row) const {
    if (!kBackward) divide(sums, row, at.tile * kTile);
    sums.store(target, at, row);
  }

  template <int Columns>
  static void divide(Numbers<Columns>& outputs, int row, int first_column) {
    if (!kMean) return;
    UNROLLED for (int column = 0; column < Columns; ++column) {
      float count = float(Down::count(row)) * float(Across::count(first_column + column));
      float share = Down::kCountsAll && Across::kCountsAll ? 1 / count : reciprocal(count);
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
        float& sum = outputs.at[column][lane];
        sum = mean < !kBackward && Element::kBytes == 4 > (sum, count, share);
      }
    }
  }
};

KERNEL(const void* __restrict__ source, void* __restrict__ target) {
  Sum sum{source, target};
  if (find_place(sum.at)) reduce_strip(sum.at, sum);
}
