#include "gemm/gemm.h"

#include "simd/transpose.h"

namespace jaxpool {
namespace {

// How much of the depth lies between two turns of the lookahead.
constexpr Index kTurn = 32;

// A plain tile has all its rows, evenly spaced. So is a fetching one, which like the rest
// turns the lookahead. A packing one fills the panel as it goes.
enum class Tile { kPlain, kFetching, kAny, kPacking };

// Calls `visit(m, offset)` for the rows of a tile that the output has.
template <int Rows, bool Plain, class Visit>
JAXPOOL_INLINE void for_each_row(const Output& output, Index first, Index rows, Visit&& visit) {
  Index at = first * output.row_step;
  unroll<Rows>([&](auto m) JAXPOOL_INLINED {
    if (!Plain && first + m >= rows) return;
    if (!Plain && output.offsets) at = output.offsets[first + m];
    visit(m, at);
    keep_in_register(at += output.row_step);
  });
}

template <int Rows, int Vectors, bool Plain>
JAXPOOL_INLINE void start_tile(Floats (&sums)[Rows][Vectors], const Output& output,
                               const GemmShape& shape, Index first) {
  unroll<Rows>([&](auto m) JAXPOOL_INLINED {
    const Index below =
        Plain ? (first + Rows + m) * output.row_step : output.offset(first + Rows + m, shape.rows);
    unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
      if (v * kLanes % kLine == 0) prefetch(output.data, below + v * kLanes);
      sums[m][v] = Floats{};
    });
  });
}

template <int Rows, int Vectors, bool Plain>
JAXPOOL_INLINE void store_tile(Floats (&sums)[Rows][Vectors], const Output& output,
                               const GemmShape& shape, Index first, bool accumulate) {
  const Lanes last(shape.columns - (Vectors - 1) * kLanes);
  auto lanes = [&](auto v) JAXPOOL_INLINED {
    if constexpr (v == Vectors - 1)
      return last;
    else
      return AllLanes(kLanes);
  };
  auto down_column = [&](auto v, auto&& step) JAXPOOL_INLINED {
    for_each_row<Rows, Plain>(output, first, shape.rows, [&](auto m, Index at) JAXPOOL_INLINED {
      sums[m][v] = step(sums[m][v], output.data + at + v * kLanes);
    });
  };
  if (accumulate) {
    unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
      down_column(v,
                  [&](Floats sum, float* to) JAXPOOL_INLINED { return sum + lanes(v).load(to); });
    });
  }
  if (output.affine) {
    output.affine->with_vectors([&](auto at) JAXPOOL_INLINED {
      unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
        down_column(v, at(output.column + v * kLanes, lanes(v)));
      });
    });
  }
  for_each_row<Rows, Plain>(output, first, shape.rows, [&](auto m, Index at) JAXPOOL_INLINED {
    unroll<Vectors>(
        [&](auto v) JAXPOOL_INLINED { lanes(v).store(output.data + at + v * kLanes, sums[m][v]); });
  });
}

// One tile of the product stays in registers over the whole depth, while the next tile's rows are
// fetched. Rows past the end repeat the last one, and are not written.
template <int Rows, int Vectors, Tile Kind>
JAXPOOL_INLINE void microkernel(const Lhs& lhs, const Rhs& rhs, const Output& output,
                                const GemmShape& shape, Index first, bool accumulate,
                                Lookahead& next) {
  constexpr bool kPlain = Kind <= Tile::kFetching, kPacks = Kind == Tile::kPacking;
  const float* rows[Rows];
  Floats sums[Rows][Vectors];
  unroll<Rows>([&](auto m) JAXPOOL_INLINED {
    rows[m] = lhs.data + (kPlain ? first + m : std::min(first + m, shape.rows - 1)) * lhs.row_step;
  });
  start_tile<Rows, Vectors, kPlain>(sums, output, shape, first);
  float* panel = rhs.panel;
  const Index step = lhs.depth_step, unpacked_step = rhs.depth_step;
  Index at = 0, upcoming = (first + Rows) * lhs.row_step, unpacked = 0;
  auto multiply = [&](Index count) JAXPOOL_INLINED {
    const float* const end = panel + count * Vectors * kLanes;
#pragma GCC unroll 2
    for (; panel != end; panel += Vectors * kLanes, at += step, upcoming += Rows) {
      Floats weights[Vectors];
      unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
        weights[v] = load((kPacks ? rhs.unpacked + unpacked : panel) + v * kLanes);
        if (kPacks) store(panel + v * kLanes, weights[v]);
      });
      unpacked += unpacked_step;
      unroll<Rows>([&](auto m) JAXPOOL_INLINED {
        const Floats factor = splat(rows[m][at]);
        unroll<Vectors>([&](auto v) JAXPOOL_INLINED { sums[m][v] += factor * weights[v]; });
      });
      prefetch(lhs.data, upcoming);
    }
  };
  if constexpr (Kind == Tile::kPlain) {
    multiply(shape.depth);
  } else {
    for (Index left = shape.depth, count; left > 0; left -= count) {
      next.turn();
      multiply(count = next.is_done() ? left : std::min(left, kTurn));
    }
  }
  store_tile<Rows, Vectors, kPlain>(sums, output, shape, first, accumulate);
}

template <int Vectors>
__attribute__((noinline)) void gemm_rows(Lhs lhs, Rhs rhs, Output output, GemmShape shape,
                                         bool accumulate, Lookahead next) {
  constexpr int kRows = rows_for(Vectors), kFewRows = kRows / 2;
  Index first = 0;
  if (!next.is_done())
    next.pace(ceil_div(shape.rows, kRows) * std::max<Index>(shape.depth / kTurn, 1));
  if (rhs.unpacked) {
    microkernel<kRows, Vectors, Tile::kPacking>(lhs, rhs, output, shape, 0, accumulate, next);
    first = kRows;
  }
  if (!output.offsets) {
    for (; first + kRows <= shape.rows && !next.is_done(); first += kRows)
      microkernel<kRows, Vectors, Tile::kFetching>(lhs, rhs, output, shape, first, accumulate,
                                                   next);
    for (; first + kRows <= shape.rows; first += kRows)
      microkernel<kRows, Vectors, Tile::kPlain>(lhs, rhs, output, shape, first, accumulate, next);
  }
  for (; shape.rows - first > kFewRows; first += kRows)
    microkernel<kRows, Vectors, Tile::kAny>(lhs, rhs, output, shape, first, accumulate, next);
  if (first < shape.rows)
    microkernel<kFewRows, Vectors, Tile::kAny>(lhs, rhs, output, shape, first, accumulate, next);
}

template <int Rows, int Vectors, bool Plain>
JAXPOOL_INLINE void microkernel(const ScatteredLhs& lhs, const float* panel, const Output& output,
                                const GemmShape& shape, Index first, bool accumulate) {
  const float* rows[Rows];
  Floats sums[Rows][Vectors];
  unroll<Rows>([&](auto m) JAXPOOL_INLINED {
    rows[m] = lhs.rows[Plain ? first + m : std::min(first + m, shape.rows - 1)];
  });
  start_tile<Rows, Vectors, Plain>(sums, output, shape, first);
  for (const Range run : lhs.runs) {
    for (Index at = run.begin; at < run.end; ++at, panel += Vectors * kLanes) {
      Floats weights[Vectors];
      unroll<Vectors>([&](auto v) JAXPOOL_INLINED { weights[v] = load(panel + v * kLanes); });
      unroll<Rows>([&](auto m) JAXPOOL_INLINED {
        const Floats factor = splat(rows[m][at]);
        unroll<Vectors>([&](auto v) JAXPOOL_INLINED { sums[m][v] += factor * weights[v]; });
      });
    }
  }
  store_tile<Rows, Vectors, Plain>(sums, output, shape, first, accumulate);
}

template <int Vectors>
__attribute__((noinline)) void gemm_rows(ScatteredLhs lhs, const float* panel, Output output,
                                         GemmShape shape, bool accumulate) {
  constexpr int kRows = rows_for(Vectors);
  Index first = 0;
  for (; !output.offsets && first + kRows <= shape.rows; first += kRows)
    microkernel<kRows, Vectors, true>(lhs, panel, output, shape, first, accumulate);
  for (; first < shape.rows; first += kRows)
    microkernel<kRows, Vectors, false>(lhs, panel, output, shape, first, accumulate);
}

}  // namespace

void gemm(ScatteredLhs lhs, const float* panel, Output output, GemmShape shape, bool accumulate) {
  with_constant<kPanel / kLanes>(ceil_div(shape.columns, kLanes), [&](auto vectors) {
    gemm_rows<vectors>(lhs, panel, output, shape, accumulate);
  });
}

void gemm(Lhs lhs, Rhs rhs, Output output, GemmShape shape, bool accumulate, Lookahead next) {
  with_constant<kPanel / kLanes>(ceil_div(shape.columns, kLanes), [&](auto vectors) {
    gemm_rows<vectors>(lhs, rhs, output, shape, accumulate, next);
  });
}

void pack_panel(const float* from, Index depth_step, Index column_step, Index depth, Index columns,
                float* panel) {
  const Index step = panel_step(columns);
  if (column_step == 1) {
    for (Index k = 0; k < depth; ++k)
      copy_to_vectors(from + k * depth_step, panel + k * step, columns);
    return;
  }
  if (step != columns) {
    for (Index k = 1; k <= depth; ++k) store(panel + k * step - kLanes, Floats{});
  }
  transpose(from, column_step, panel, step, columns, depth);
}

}  // namespace jaxpool
