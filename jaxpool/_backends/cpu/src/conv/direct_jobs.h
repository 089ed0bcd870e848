// What the direct algorithm's forms divide among jobs, and what that costs.
#pragma once

#include "gemm/gemm.h"
#include "kernels.h"

namespace jaxpool::direct {

constexpr Index kDepth = 384, kRowUnit = kRegisters == 16 ? 6 : 12;

// In products of vectors: packing a vector, copying one of patches, starting a job, loading a
// factor, and storing a vector among other threads'.
constexpr double kPacking = 12, kCopying = 4, kStarting = 2000, kLoading = 0.4, kCrossing = 6;

// A job's columns: the same ones of each of its groups.
struct Columns {
  Range groups, own;
  PanelSplit panels{own.size()};

  Range panel(Index n) const { return {own.begin + panels[n].begin, own.begin + panels[n].end}; }
  Index count() const { return groups.size() * panels.count; }
  Index vectors() const { return groups.size() * ceil_div(own.size(), kLanes); }
  // What a row costs at each depth. Narrow panels load more for each product.
  double products() const { return vectors() + kLoading * count(); }
};

// Cuts groups and their vectors of columns into at least `wanted` shares, as far as they go.
class ColumnShares {
 public:
  ColumnShares(Index groups, Index columns, Index wanted)
      : groups_(groups),
        columns_(columns),
        by_group_(std::min(groups, wanted)),
        by_column_(std::min(ceil_div(columns, kLanes), ceil_div(wanted, by_group_))) {}

  Index count() const { return by_group_ * by_column_; }
  Columns operator[](Index n) const {
    return {share(groups_, by_group_, n / by_column_),
            share(columns_, by_column_, n % by_column_, kLanes)};
  }

 private:
  Index groups_, columns_, by_group_, by_column_;
};

inline Workers sized_for(const Workers& workers, const Convolution& c) {
  return workers.sized_for((c.products() + kPacking * c.weights()) /
                           std::min({c.inputs, c.outputs, kLanes}));
}

}  // namespace jaxpool::direct
