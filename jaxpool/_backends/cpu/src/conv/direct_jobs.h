// What the direct algorithm's forms divide among jobs, and what that costs.
#pragma once

#include "gemm/gemm.h"
#include "kernels.h"

namespace jaxpool::direct {

constexpr Index kDepth = 384, kRowUnit = kRegisters == 16 ? 6 : 12;

// In products of vectors: packing a vector, copying one of patches, and starting a job.
constexpr double kPacking = 12, kCopying = 4, kStarting = 2000;

// One group's share of a job's columns.
struct Columns {
  Range groups, panels;

  // About how many, of a group's `columns`.
  double vectors(Index columns) const {
    const Index each = ceil_div(ceil_div(columns, kLanes), PanelSplit(columns).count);
    return double(groups.size()) * panels.size() * each;
  }
};

// Cuts groups and panels into at least `wanted` shares, as far as they go.
class ColumnShares {
 public:
  ColumnShares(Index groups, Index panels, Index wanted)
      : groups_(groups),
        panels_(panels),
        by_group_(std::min(groups, wanted)),
        by_panel_(std::min(panels, ceil_div(wanted, by_group_))) {}

  Index count() const { return by_group_ * by_panel_; }
  Columns operator[](Index n) const {
    return {share(groups_, by_group_, n / by_panel_), share(panels_, by_panel_, n % by_panel_)};
  }

 private:
  Index groups_, panels_, by_group_, by_panel_;
};

inline Workers sized_for(const Workers& workers, const Convolution& c) {
  return workers.sized_for((c.products() + kPacking * c.weights()) /
                           std::min({c.inputs, c.outputs, kLanes}));
}

}  // namespace jaxpool::direct
