// A thread slides down a strip of kTile columns, and keeps its unfinished rows in registers.
//
// Sources are inputs and targets are outputs, or with kBackward the reverse. Step `k` reads the
// last rows of window `k` and finishes output row `k`. Backward, it reads output row `k` and
// finishes the input rows that no later window covers. `Down` and `Across` are the two axes.
#pragma once

#include "rows.cuh"

constexpr int kSourceRows = kBackward ? 1 : Down::kStride;
constexpr int kTargetRows = kBackward ? Down::kStride : 1;
constexpr int kWarmUp = ceil_div(Down::kSpan, Down::kStride) - 1;
constexpr int kLiveRows = kBackward ? greater(Down::kSpan, Down::kStride) : kWarmUp + 1;
constexpr int kSourceHeight = kBackward ? Down::kOutputs : Down::kSize;
constexpr int kTargetHeight = kBackward ? Down::kSize : Down::kOutputs;
constexpr int kTargetWidth = kBackward ? Across::kSize : Across::kOutputs;
constexpr int kFirstStep = kBackward ? floor_div(Down::kBefore, Down::kStride) : 0;
constexpr int kTiles = ceil_div(kTargetWidth, kTile);

constexpr int source_row(int step, int n) {
  return kBackward ? step : Down::input(step, 0) + Down::kSpan - Down::kStride + n;
}
constexpr int target_row(int step, int n) {
  return kBackward ? Down::input(step, 0) + n : step + n;
}

// The row of taps that joins a step's source row to one of its live rows, or -1.
constexpr int tap_between(int source, int live) {
  int depth = kBackward ? live : Down::kSpan - (live + 1) * Down::kStride + source;
  return within(depth, Down::kSpan) && depth % Down::kDilation == 0 ? depth / Down::kDilation : -1;
}

static_assert(!kBackward || kTile % Across::kStride == 0);
constexpr int kSourcePitch = kBackward ? kTile / Across::kStride : kTile * Across::kStride;
constexpr int kSourceOffset =
    kBackward ? ceil_div(Across::kBefore - Across::kSpan + 1, Across::kStride) : -Across::kBefore;
constexpr int kSources =
    kBackward ? floor_div(kTile - 1 + Across::kBefore, Across::kStride) - kSourceOffset + 1
              : (kTile - 1) * Across::kStride + Across::kSpan;

// The source column that a tap joins to a column of the tile, or -1.
constexpr int source_column(int target, int tap) {
  if (!kBackward) return Across::input(target, tap) - kSourceOffset;
  int spaced = target - Across::input(0, tap);
  return spaced % Across::kStride ? -1 : spaced / Across::kStride - kSourceOffset;
}

template <class Type>
using SourceRow = Row<Type, kSourceHeight, kBackward ? Across::kOutputs : Across::kSize, kTiles,
                      kSourcePitch, kSourceOffset, kSources>;
template <class Type>
using TargetRow = Row<Type, kTargetHeight, kTargetWidth, kTiles, kTile, 0, kTile>;

template <int Columns>
struct Numbers {
  float at[Columns][kLanes] = {};

  template <class Loaded>
  static Numbers of(const Loaded& row) {
    Numbers numbers;
    UNROLLED for (int column = 0; column < Columns; ++column) {
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
        numbers.at[column][lane] = row.number(column, lane);
      }
    }
    return numbers;
  }

  void store(void* array, const Place& place, int row) const {
    auto number = [&](int column, int lane) { return at[column][lane]; };
    TargetRow<Element>::store_numbers(array, place, row, number);
  }
};

// Strips are numbered across, then down, then by image.
constexpr unsigned kStripCount = unsigned(kImages / (kPlanar ? kLanes : 1)) * kStrips * kTiles;
constexpr int kVectors = kPlanar ? 1 : kChannels / kLanes;

inline Place place_of(unsigned strip, int vector) {
  int image = strip / (kTiles * kStrips) * (kPlanar ? kLanes : 1);
  int step = kFirstStep + int(strip / kTiles % kStrips) * kSteps;
  return {image, vector * kLanes, int(strip % kTiles), step};
}

// Calls `use(step, load(step, true))` for the strip's steps and the kWarmUp before them. Loads run
// kAhead steps ahead, which keeps enough of them in flight to hide memory's latency.
template <class Load, class Use>
void slide(const Place& at, Load load, Use use) {
  constexpr int kTotal = kWarmUp + kSteps;
  int start = at.step - kWarmUp;
  decltype(load(0, true)) loaded[kAhead];
  UNROLLED for (int n = 0; n < kAhead; ++n) loaded[n] = load(start + n, true);
#pragma unroll(kUnrolled ? kTotal : 1)
  for (int done = 0; done < kTotal; done += kAhead) {
    UNROLLED for (int n = 0; n < kAhead; ++n) {
      if (kTotal % kAhead && done + n >= kTotal) return;
      use(start + done + n, done + n >= kWarmUp, loaded[n]);
      loaded[n] = load(start + done + n + kAhead, done + n + kAhead < kTotal);
    }
  }
}

// Combines each source row into the target rows whose windows hold it. An operation has:
//   Partial                        a row of targets, constructed empty
//   load(row, wanted)              a source row as it lies in memory
//   prepare(loaded, row)           what all its targets share
//   add(partial, prepared, tap)    with the row of taps that joins them
//   store(partial, row)
template <class Operation>
void reduce_strip(const Place& at, Operation& operation) {
  struct Loaded {
    decltype(operation.load(0, true)) rows[kSourceRows];
  };
  typename Operation::Partial live[kLiveRows];
  auto load = [&](int step, bool wanted) {
    Loaded loaded;
    UNROLLED for (int n = 0; n < kSourceRows; ++n) {
      loaded.rows[n] = operation.load(source_row(step, n), wanted);
    }
    return loaded;
  };
  slide(at, load, [&](int step, bool finishes, const Loaded& loaded) {
    UNROLLED for (int source = 0; source < kSourceRows; ++source) {
      int row = source_row(step, source);
      if (kSkipsPadding && !within(row, kSourceHeight)) continue;
      auto prepared = operation.prepare(loaded.rows[source], row);
      UNROLLED for (int n = 0; n < kLiveRows; ++n) {
        if (int tap = tap_between(source, n); tap >= 0) operation.add(live[n], prepared, tap);
      }
    }
    UNROLLED for (int n = 0; n < kTargetRows; ++n) {
      int row = target_row(step, n);
      if (finishes && within(row, kTargetHeight)) operation.store(live[n], row);
    }
    UNROLLED for (int n = 0; n < kLiveRows; ++n) {
      live[n] = n + kTargetRows < kLiveRows ? live[n + kTargetRows] : typename Operation::Partial();
    }
  });
}

// Gives each thread one strip of one vector of channels. False for threads left over.
inline bool find_place(Place& at) {
  unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  at = place_of(thread / kVectors, thread % kVectors);
  return thread / kVectors < kStripCount;
}
