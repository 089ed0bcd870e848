// The GEMM that every dense convolution runs on, and the packing of its right-hand side.
#pragma once

#include "gemm/output.h"
#include "simd/prefetch.h"

namespace jaxpool {

// The right-hand side is packed in panels: rows of up to this many floats, in whole vectors, one
// row after the other.
constexpr Index kPanel = kRegisters / 8 * kLanes;

// `columns` cut into panels of nearly equal width, and if their vectors allow into `wanted` ones.
struct PanelSplit {
  Index columns, count;

  explicit PanelSplit(Index columns, Index wanted = 1)
      : columns(columns),
        count(std::clamp(wanted, ceil_div(columns, kPanel), ceil_div(columns, kLanes))) {}
  Range operator[](Index n) const { return share(columns, count, n, kLanes); }
};

inline Index panel_step(Index columns) { return round_up(columns, kLanes); }

// Of a tile. Each needs a pointer, and x86 has few registers for them.
constexpr int rows_for(int vectors) { return std::min<int>(kRegisters * 3 / 4 / vectors, 8); }

// A panel's products take rows in multiples of this.
inline Index half_tile(Index columns) { return rows_for(ceil_div(columns, kLanes)) / 2; }

// Element (m, k) is at m * row_step + k * depth_step.
struct Lhs {
  const float* data;
  Index row_step, depth_step;
};

// Each row has its own start, and from there its elements lie in the same `runs`.
struct ScatteredLhs {
  const float* const* rows;
  const std::vector<Range>& runs;
};

// With `unpacked`, whose rows are whole vectors, the product itself fills the panel.
struct Rhs {
  float* panel;
  const float* unpacked;
  Index depth_step;

  Rhs(float* panel, const float* unpacked = nullptr, Index depth_step = 0)
      : panel(panel), unpacked(unpacked), depth_step(depth_step) {}
};

struct GemmShape {
  Index rows, depth, columns;
};

// Writes lhs times rhs to the output, or with `accumulate` adds it. Meanwhile it fetches `next`.
void gemm(Lhs, Rhs, Output, GemmShape, bool accumulate, Lookahead next = {});
void gemm(ScatteredLhs, const float* panel, Output, GemmShape, bool accumulate);

// Copies element (k, n) of a matrix, at k * depth_step + n * column_step, into a panel. One of the
// steps is 1.
void pack_panel(const float* from, Index depth_step, Index column_step, Index depth, Index columns,
                float* panel);

}  // namespace jaxpool
