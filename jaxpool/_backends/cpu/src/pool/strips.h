// The loops of operations that keep channels apart: pooling, and convolution in small groups.
//
// A vector holds channels. A strip is a few neighbouring targets of one row, which stay in
// registers while the window passes over them in runs of steps. Padding is skipped, never read.
#pragma once

#include <optional>

#include "simd/prefetch.h"

namespace jaxpool {

// A stretch is part of a row of targets, and the unit of a thread's work, so that a long signal is
// shared among threads too.
Index count_stretches(const ImageMap&, Index batch);

// The pixels of those stretches.
Range targets_of(const ImageMap&, Range stretches);

// The stretches that one job computes.
struct Sweep {
  const ImageMap& maps;
  Range stretches;
  // Where the sources and targets are copies in cache, what to fetch in place of later strips.
  std::optional<std::array<Lookahead, 2>> lookaheads = {};
};

// What offsets count in: the channels of sources and targets, and the distance between two taps.
struct Spacing {
  Index sources, targets, taps;
};

// Strips of `width` targets that lie `pace` steps apart, and runs of up to `longest_run` steps.
struct StripShape {
  Index width, pace, longest_run;
};

// Goes through the strips of some stretches. All that does not depend on the channel is worked
// out here, once for each strip.
class Strips {
 public:
  // Neighbouring steps in one row. `column` is the last source's place in it.
  struct Run {
    Index length, tap, offset, column;
  };

  Strips(const Sweep&, StripShape, Spacing, Index vectors);

  // Moves to the next strip, the first one included, if there is one.
  bool advance();

  // Loops over channels jump about in a way that no processor foresees. So each vector's turn
  // fetches its share of the strips that follow, in order.
  JAXPOOL_INLINE void prefetch_share(Index vector, const float* sources,
                                     const float* targets) const {
    if (lookaheads_) return;
    for (Index offset : upcoming_sources_) fetch(sources, offset, vector, source_share_);
    fetch(targets, upcoming_targets_, vector, target_share_);
  }

  std::vector<Run> runs;  // from the window's last step to its first
  Index count, target_offset, target_step;
  Index columns, column_step, offset_step, tap_step;
  bool is_inside;  // it is whole, and reads no padding

 private:
  struct SourceRow {
    Index pixel, tap;
  };

  static JAXPOOL_INLINE void fetch(const float* array, Index offset, Index number, Index floats) {
    for (Index n = number * floats; n < (number + 1) * floats; n += kLine)
      prefetch(array, offset + n);
  }

  void start_stretch();
  void plan_runs(const AffineMap&);
  void plan_prefetches(const AffineMap&);

  const ImageMap& maps_;
  Range stretches_;
  std::optional<std::array<Lookahead, 2>> lookaheads_;
  StripShape shape_;
  Spacing spacing_;
  Index source_span_, source_share_, target_share_;
  Index row_ = 0, first_ = 0, end_ = 0, phase_ = 0, upcoming_targets_ = 0;
  std::vector<SourceRow> rows_;
  std::vector<Index> upcoming_sources_;
};

// Step k of target m reads column m * Pace + k, so each source is loaded once for a whole run.
template <int Width, int Pace, int Length, bool AtEdge>
struct UnrolledRun {
  static constexpr int kLength = Length;
  const Strips& strip;
  const Strips::Run& run;

  Index tap(int k) const { return run.tap + k * strip.tap_step; }
  bool has_target(int m) const { return !AtEdge || m < strip.count; }

  // Calls `read(offset)` for each real column, the last first, and then `use(value, m, k)`.
  template <class Read, class Use>
  JAXPOOL_INLINE void for_each_reading(Read&& read, Use&& use) const {
    constexpr int kLast = (Width - 1) * Pace + Length - 1;
    Index offset = run.offset, column = run.column;
    const Index offset_step = strip.offset_step, column_step = strip.column_step;
    const uint64_t columns = strip.columns;
    unroll<kLast + 1>([&](auto n) JAXPOOL_INLINED {
      if (!AtEdge || __builtin_expect(uint64_t(column) < columns, 1)) {
        const auto value = read(offset);
        unroll<Length>([&](auto k) JAXPOOL_INLINED {
          constexpr int m = kLast - decltype(n)::value - decltype(k)::value;
          if constexpr (m >= 0 && m % Pace == 0 && m < Width * Pace)
            use(value, Constant<m / Pace>(), k);
        });
      }
      keep_in_register(offset -= offset_step);
      column -= column_step;
    });
  }
};

template <int Width, int Pace, int LongestRun>
struct Unrolled {
  static constexpr int kWidth = Width;
  static constexpr StripShape kShape{Width, Pace, LongestRun};

  template <class Visit>
  static JAXPOOL_INLINE void for_each_run(const Strips& strip, Visit&& visit) {
    for (const Strips::Run& run : strip.runs) {
      with_constant<LongestRun>(run.length, [&](auto length) JAXPOOL_INLINED {
        if (strip.is_inside) return visit(UnrolledRun<Width, Pace, length, false>{strip, run});
        visit(UnrolledRun<Width, Pace, length, true>{strip, run});
      });
    }
  }
};

// Calls `body` with the `Unrolled` that suits the maps.
template <int Width, int LongestRun, class Body>
void with_unrolling(const ImageMap& maps, Body&& body) {
  const AffineMap& map = maps.x.by_phase[0];
  if (map.count <= 2) return body(Unrolled<1, 1, 1>());
  if (map.stride == 2 * map.dilation && map.steps > 1) return body(Unrolled<Width, 2, 3>());
  body(Unrolled<Width, 1, LongestRun>());
}

// Computes the targets of `stretches`, each by applying `add` over its window.
//
// Each of the operation's `vectors()` of channels says how to `read` a source, what a `tap` brings,
// and whether it needs a `next_pass` over the window before the result is written `with_writer`.
template <class Operation>
void reduce_windows(const Operation operation, const Sweep& sweep, Spacing spacing) {
  with_unrolling<Operation::kWidth, Operation::kLongestRun>(sweep.maps, [&](auto unrolled) {
    using Loops = decltype(unrolled);
    const Index vectors = operation.vectors();
    for (Strips strip(sweep, Loops::kShape, spacing, vectors); strip.advance();) {
      for (Index number = 0; number < vectors; ++number) {
        strip.prefetch_share(number, operation.from, operation.to);
        auto vector = operation.vector(number);
        decltype(vector.start()) states[Loops::kWidth];
        unroll<Loops::kWidth>([&](auto m) JAXPOOL_INLINED { states[m] = vector.start(); });
        do {
          Loops::for_each_run(strip, [&](auto run) JAXPOOL_INLINED {
            Floats taps[run.kLength];
            unroll<run.kLength>([&](auto k) JAXPOOL_INLINED { taps[k] = vector.tap(run.tap(k)); });
            auto read = [&](Index offset) JAXPOOL_INLINED { return vector.read(offset); };
            run.for_each_reading(read, [&](auto value, auto m, auto k) JAXPOOL_INLINED {
              vector.add(states[m], value, taps[k]);
            });
          });
        } while (vector.next_pass());
        operation.with_writer(vector, [&](auto&& write) JAXPOOL_INLINED {
          const Index count = strip.count, step = strip.target_step;
          Index offset = strip.target_offset;
          unroll<Loops::kWidth>([&](auto m) JAXPOOL_INLINED {
            if (__builtin_expect(m < count, 1)) write(offset, states[m]);
            keep_in_register(offset += step);
          });
        });
      }
    }
  });
}

}  // namespace jaxpool
