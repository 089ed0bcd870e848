#include "gemm/gemm.h"

#include "simd/transpose.h"

namespace jaxpool {
namespace {

// Each row needs a pointer, and x86 has few registers for them.
constexpr int rows_for(int vectors) { return std::min<int>(kRegisters * 3 / 4 / vectors, 8); }

// One tile of the product stays in registers over the whole depth, while the next tile's rows are
// fetched. Rows past the end repeat the last one, and are not written. A `Plain` tile is whole, and
// its rows are evenly spaced.
template <int Rows, int Vectors, bool Plain>
JAXPOOL_INLINE void microkernel(const Lhs& lhs, const float* panel, const Output& output,
                                const GemmShape& shape, Index first, bool accumulate) {
  const float* rows[Rows];
  Floats sums[Rows][Vectors];
  unroll<Rows>([&](auto m) JAXPOOL_INLINED {
    rows[m] = lhs.data + (Plain ? first + m : std::min(first + m, shape.rows - 1)) * lhs.row_step;
    const Index next =
        Plain ? (first + Rows + m) * output.row_step : output.offset(first + Rows + m, shape.rows);
    unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
      if (v * kLanes % kLine == 0) prefetch(output.data, next + v * kLanes);
      sums[m][v] = Floats{};
    });
  });
  const float* const end = panel + shape.depth * Vectors * kLanes;
  const Index step = lhs.depth_step;
  Index at = 0, upcoming = (first + Rows) * lhs.row_step;
#pragma GCC unroll 2
  for (; panel != end; panel += Vectors * kLanes, at += step, upcoming += Rows) {
    Floats rhs[Vectors];
    unroll<Vectors>([&](auto v) JAXPOOL_INLINED { rhs[v] = load(panel + v * kLanes); });
    unroll<Rows>([&](auto m) JAXPOOL_INLINED {
      const Floats factor = splat(rows[m][at]);
      unroll<Vectors>([&](auto v) JAXPOOL_INLINED { sums[m][v] += factor * rhs[v]; });
    });
    prefetch(lhs.data, upcoming);
  }
  if constexpr (Plain) {
    auto each = [&](auto result) JAXPOOL_INLINED {
      float* row = output.data + first * output.row_step;
      unroll<Rows>([&](auto m) JAXPOOL_INLINED {
        unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
          store(row + v * kLanes, result(row + v * kLanes, sums[m][v]));
        });
        row += output.row_step;
      });
    };
    if (accumulate) return each([](float* at, Floats v) JAXPOOL_INLINED { return load(at) + v; });
    return each([](float*, Floats v) JAXPOOL_INLINED { return v; });
  }
  const Lanes whole(kLanes), last(shape.columns - (Vectors - 1) * kLanes);
  unroll<Rows>([&](auto m) JAXPOOL_INLINED {
    if (first + m >= shape.rows) return;
    const Index row = output.offset(first + m, shape.rows);
    unroll<Vectors>([&](auto v) JAXPOOL_INLINED {
      const Lanes& lanes = v == Vectors - 1 ? last : whole;
      const Index to = row + v * kLanes;
      output.store(lanes, to, accumulate ? lanes.load(output.data + to) + sums[m][v] : sums[m][v]);
    });
  });
}

template <int Vectors>
void gemm_rows(Lhs lhs, const float* panel, Output output, GemmShape shape, bool accumulate,
               Lookahead next) {
  constexpr int kRows = rows_for(Vectors), kFewRows = kRows / 2;
  Index first = 0;
  next.pace(ceil_div(shape.rows, kRows));
  if (!output.offsets && shape.columns == Vectors * kLanes) {
    for (; first + kRows <= shape.rows; first += kRows) {
      next.turn();
      microkernel<kRows, Vectors, true>(lhs, panel, output, shape, first, accumulate);
    }
  }
  for (; shape.rows - first > kFewRows; first += kRows) {
    next.turn();
    microkernel<kRows, Vectors, false>(lhs, panel, output, shape, first, accumulate);
  }
  if (first < shape.rows) {
    microkernel<kFewRows, Vectors, false>(lhs, panel, output, shape, first, accumulate);
  }
}

}  // namespace

void gemm(Lhs lhs, const float* panel, Output output, GemmShape shape, bool accumulate,
          Lookahead next) {
  with_constant<kPanel / kLanes>(ceil_div(shape.columns, kLanes), [&](auto vectors) {
    gemm_rows<vectors>(lhs, panel, output, shape, accumulate, next);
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
