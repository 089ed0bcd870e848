// The right-hand sides of the products of a block of tiles.
#pragma once

#include "conv/weights.h"
#include "conv/winograd_tiles.h"
#include "conv/winograd_transforms.h"

namespace jaxpool::winograd {

// Blocks of tiles are longer where each transforms the weights for itself.
constexpr Index kBlockTiles = 24, kLongBlock = 66;
constexpr Index kKeptPairs = 1 << 15, kChunk = 64;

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

// Some rows of one panel of the weights, as `Scheme` multiplies by them, from row `first` of `to`.
template <class Scheme>
void transform_taps(const Weights& w, const TileGrid& grid, Index group, Range rows, Range columns,
                    Matrices to, Index first) {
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
    return transform_rows(tap, rows.size(), first);
  }
  alignas(64) float taps[3][3][kLanes * kPanel];
  for (Index row = rows.begin; row < rows.end; row += kLanes) {
    const Range some{row, std::min(row + kLanes, rows.end)};
    for (Index t = 0; t < 3 * 3; ++t)
      w.pack(grid.tap(t / 3, t % 3), group, some, columns, taps[t / 3][t % 3]);
    transform_rows([&](int i, int j, Index n, Index c)
                       JAXPOOL_INLINED { return load(taps[i][j] + n * to.row_step + c); },
                   some.size(), first + row - rows.begin);
  }
}

// The weights as `Scheme` multiplies by them. Those that are reused and stay in cache are
// transformed once, and others by each job, a chunk of the depth at a time.
template <class Scheme>
class TransformedTaps {
 public:
  TransformedTaps(const Workers& workers, const Weights& w, const TileGrid& grid, Index groups,
                  Index tiles)
      : are_kept(tiles > kBlockTiles && w.from * w.to <= kKeptPairs),
        panels(w.to,
               are_kept ? 1 : ceil_div(workers.threads(), groups * ceil_div(tiles, kLongBlock))),
        chunks(are_kept ? 1 : ceil_div(w.from, kChunk)),
        w_(w),
        grid_(grid),
        panel_size_(Matrices::size_for(chunk(0).size(), panels[0].size(), Scheme::kWeightMatrices)),
        memory_(are_kept * groups * panels.count * panel_size_) {
    const Index runs = ceil_div(w.from, kLanes);
    if (!are_kept) return;
    workers.run_ranges(groups * panels.count * runs, [&](Range jobs) {
      for (Index job = jobs.begin; job < jobs.end; ++job) {
        const Index group = job / runs / panels.count, n = job / runs % panels.count;
        const Range rows = share(w.from, runs, job % runs, kLanes);
        transform_taps<Scheme>(w, grid, group, rows, panels[n], kept(group, n), rows.begin);
      }
    });
  }

  Range chunk(Index k) const { return share(w_.from, chunks, k, kLanes); }
  Index buffer_size() const { return are_kept ? 0 : panel_size_; }

  Matrices panel(Index group, Index n, Index k, float* buffer) const {
    if (are_kept) return kept(group, n);
    const Matrices matrices(buffer, chunk(k).size(), panels[n].size());
    transform_taps<Scheme>(w_, grid_, group, chunk(k), panels[n], matrices, 0);
    return matrices;
  }

  const bool are_kept;
  const PanelSplit panels;
  const Index chunks;

 private:
  Matrices kept(Index group, Index n) const {
    return {memory_.data() + (group * panels.count + n) * panel_size_, w_.from, panels[n].size()};
  }

  const Weights& w_;
  const TileGrid& grid_;
  Index panel_size_;
  Scratch memory_;
};

}  // namespace jaxpool::winograd
