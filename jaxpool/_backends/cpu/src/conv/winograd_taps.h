// The right-hand sides of the products of a block of tiles.
#pragma once

#include "conv/weights.h"
#include "conv/winograd_tiles.h"
#include "conv/winograd_transforms.h"

namespace jaxpool::winograd {

// Blocks of tiles are longer where each transforms the weights for itself.
constexpr Index kBlockTiles = 24, kLongBlock = 66;
constexpr Index kKeptPairs = 1 << 12, kChunk = 64;

// How a block of tiles is computed: by the transform, or tap by tap.
struct Transformed {
  using Sources = FromInputs;
  using Taps = FromWeights;
  using Targets = ToOutputs;
  static constexpr Index kWeightMatrices = kPoints;

  // Calls `product(sources, weights, targets, accumulate)` with the numbers of three matrices.
  template <class Product>
  static void for_each_product(Product&& product) {
    for (Index p = 0; p < kPoints; ++p) product(p, p, p, false);
  }
};

struct Untransformed {
  using Sources = Unchanged<kSide>;
  using Taps = Unchanged<3>;
  using Targets = Unchanged<kTile>;
  static constexpr Index kWeightMatrices = 3 * 3;

  template <class Product>
  static void for_each_product(Product&& product) {
    for (Index tap = 0; tap < 3 * 3; ++tap) {
      for (Index n = 0; n < kTile * kTile; ++n) {
        const Index target = n / kTile * kSide + n % kTile;
        product(target + tap / 3 * kSide + tap % 3, tap, target, tap > 0);
      }
    }
  }
};

// Some rows of one panel of the weights, as `Scheme` multiplies by them.
template <class Scheme>
void transform_taps(const Weights& w, const TileGrid& grid, Index group, Range rows, Range columns,
                    Matrices to) {
  auto transform_rows = [&](auto&& tap, Index count, Index offset) JAXPOOL_INLINED {
    for (Index row = 0; row < count; ++row) {
      for (Index c = 0; c < to.row_step; c += kLanes) {
        Index at = (offset + row) * to.row_step + c;
        transform<typename Scheme::Taps>([&](int i, int j)
                                             JAXPOOL_INLINED { return tap(i, j, row, c); },
                                         [&](int, int, Floats v) JAXPOOL_INLINED {
                                           store(to.data + at, v);
                                           keep_in_register(at += to.point_step);
                                         });
      }
    }
  };
  if (w.is_forward) {
    auto tap = [&](int i, int j, Index row, Index c) JAXPOOL_INLINED {
      const float* const from = w.at(i * 3 + j, group, rows.begin + row, columns.begin) + c;
      prefetch(from, 4 * w.from_step);
      return Lanes(columns.size() - c).load(from);
    };
    return transform_rows(tap, rows.size(), 0);
  }
  alignas(64) float taps[3][3][kLanes * kPanel];
  for (Index row = rows.begin; row < rows.end; row += kLanes) {
    const Range some{row, std::min(row + kLanes, rows.end)};
    for (Index t = 0; t < 3 * 3; ++t)
      w.pack(grid.tap(t / 3, t % 3), group, some, columns, taps[t / 3][t % 3]);
    transform_rows([&](int i, int j, Index n, Index c)
                       JAXPOOL_INLINED { return load(taps[i][j] + n * to.row_step + c); },
                   some.size(), row - rows.begin);
  }
}

// Weights that are reused and stay in cache are kept whole. Others are transformed for each block
// of tiles, a chunk of the depth at a time.
struct TapSplit {
  TapSplit(Index threads, const Weights& w, Index groups, Index tiles)
      : are_kept(tiles > kBlockTiles && w.from * w.to <= kKeptPairs),
        panels(w.to, are_kept ? 1 : ceil_div(threads, groups * ceil_div(tiles, kLongBlock))),
        depth(w.from),
        chunks(are_kept ? 1 : ceil_div(depth, kChunk)) {}

  Index unit() const { return half_tile(panels[0].size()); }  // of a block's tiles
  Range chunk(Index k) const { return share(depth, chunks, k, kLanes); }

  bool are_kept;
  PanelSplit panels;
  Index depth, chunks;
};

// The weights as `Scheme` multiplies by them. Each thread has its own, since transforming them is
// faster than fetching them from a core that shares no cache with it.
template <class Scheme>
class TransformedTaps {
 public:
  TransformedTaps(const TapSplit& split, const Weights& w, const TileGrid& grid)
      : split_(split),
        w_(w),
        grid_(grid),
        panel_size_(Matrices::size_for(split.chunk(0).size(), split.panels[0].size(),
                                       Scheme::kWeightMatrices)),
        groups_held_(split.are_kept ? split.panels.count : 1, -1),
        memory_(groups_held_.size() * panel_size_) {}

  Matrices panel(Index group, Index n, Index k) {
    const Range rows = split_.chunk(k), columns = split_.panels[n];
    const Matrices matrices(memory_.data() + split_.are_kept * n * panel_size_, rows.size(),
                            columns.size());
    if (!split_.are_kept || std::exchange(groups_held_[n], group) != group)
      transform_taps<Scheme>(w_, grid_, group, rows, columns, matrices);
    return matrices;
  }

 private:
  const TapSplit& split_;
  const Weights& w_;
  const TileGrid& grid_;
  Index panel_size_;
  std::vector<Index> groups_held_;
  Scratch memory_;
};

}  // namespace jaxpool::winograd
