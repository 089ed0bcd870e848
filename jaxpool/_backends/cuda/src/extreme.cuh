// Maxima and minima of windows, a word at a time, with or without the taps that hold them.
#pragma once

#include "sliding.cuh"

constexpr int kSlots = 4 / Element::kBytes, kPixelWords = ceil_div(kLanes, kSlots);
constexpr Word kEachSlot = kSlots == 1 ? 1 : 0x10001;
using Rule = Contest<Element, kReduction>;

template <bool WithTaps>
struct Extreme {
  struct Partial {
    Word best[kTile][kPixelWords] = {}, taps[kTile][kPixelWords] = {};

    // A challenger must be strictly better, so the first of tied taps stays.
    void meet(int column, int word, Word challenger, Word tap, bool first) {
      Word &holder = best[column][word], wins = first ? ~0u : Rule::beats(challenger, holder);
      taps[column][word] = (tap & wins) | (taps[column][word] & ~wins);
      holder = first ? challenger : Rule::best(holder, challenger);
    }
  };

  const void* x;
  void *y, *taps;
  Place at;
  // Whether a result was NaN or tied with padding, so that its tap may be wrong.
  bool doubtful;

  auto load(int row, bool wanted) const {
    return SourceRow<Element>::load(x, at, row, wanted, Rule::kWorst);
  }

  Partial prepare(const SourceRow<Element>& loaded, int) const {
    Partial row;
    UNROLLED for (int column = 0; column < kTile; ++column) {
      UNROLLED for (int tap = 0; tap < Across::kWindow; ++tap) {
        UNROLLED for (int word = 0; word < kPixelWords; ++word) {
          Word challenger = loaded.packed(source_column(column, tap), word * kSlots);
          row.meet(column, word, challenger, tap * kEachSlot, tap == 0);
        }
      }
    }
    return row;
  }

  void add(Partial& partial, const Partial& row, int tap) const {
    UNROLLED for (int column = 0; column < kTile; ++column) {
      UNROLLED for (int word = 0; word < kPixelWords; ++word) {
        Word number = row.taps[column][word] + tap * Across::kWindow * kEachSlot;
        partial.meet(column, word, row.best[column][word], number, tap == 0);
      }
    }
  }

  void store(const Partial& partial, int row) {
    TargetRow<Element>::template store_slots<kSlots>(y, at, row, partial.best);
    if (!WithTaps) return;
    TargetRow<Byte>::template store_slots<kSlots>(taps, at, row, partial.taps);
    Word sure = ~0u;
    UNROLLED for (int column = 0; column < kTile; ++column) {
      if (!TargetRow<Element>::has_column(at, column)) continue;
      UNROLLED for (int word = 0; word < kPixelWords; ++word) {
        sure &= Rule::beats(partial.best[column][word], Rule::kWorst);
      }
    }
    doubtful |= sure != ~0u;
  }
};
