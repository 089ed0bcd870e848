// The GEMM that every dense convolution runs on, and the packing of its right-hand side.
#pragma once

#include "gemm/output.h"
#include "simd/prefetch.h"

namespace jaxpool {

// The right-hand side is packed in panels: rows of up to this many floats, in whole vectors, one
// row after the other.
constexpr Index kPanel = kRegisters / 8 * kLanes;

// `columns` cut into panels of nearly equal width.
struct PanelSplit {
  Index columns, count;

  explicit PanelSplit(Index columns) : columns(columns), count(ceil_div(columns, kPanel)) {}
  Range operator[](Index n) const { return share(columns, count, n, kLanes); }
};

inline Index panel_step(Index columns) { return round_up(columns, kLanes); }

// Element (m, k) is at m * row_step + k * depth_step.
struct Lhs {
  const float* data;
  Index row_step, depth_step;
};

struct GemmShape {
  Index rows, depth, columns;
};

// Writes lhs times panel to the output, or with `accumulate` adds it. Meanwhile it fetches `next`.
void gemm(Lhs, const float* panel, Output, GemmShape, bool accumulate, Lookahead next = {});

// Copies element (k, n) of a matrix, at k * depth_step + n * column_step, into a panel. One of the
// steps is 1.
void pack_panel(const float* from, Index depth_step, Index column_step, Index depth, Index columns,
                float* panel);

}  // namespace jaxpool
