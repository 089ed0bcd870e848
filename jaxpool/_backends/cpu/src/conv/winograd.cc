// 3x3 convolution at stride 1 in tiles of 4x4 targets: 36 matrix products in place of 144.
//
// The transforms mix a tile's values. What fails winograd_checks.h, or is not finite, gets direct
// sums: single tiles, or the whole convolution.

#include <atomic>
#include <cmath>

#include "conv/weight_gradients.h"
#include "conv/winograd_checks.h"
#include "conv/winograd_squares.h"
#include "conv/winograd_taps.h"
#include "kernels.h"
#include "passes/epilogue.h"

namespace jaxpool {
namespace {

using namespace winograd;

// With a larger share of inaccurate tiles, the direct algorithm is faster on all.
constexpr double kMostInaccurate = 0.4;

// The numbers of some tiles, for each group.
using TileLists = std::vector<std::vector<Index>>;

// Into blocks of the tiles and shares of the panels, each of which transforms the sources again.
std::pair<Index, Index> divide(const Workers& workers, const TapSplit& split, Index groups,
                               Index tiles) {
  const Index depth = split.depth;
  const Index fewest = ceil_div(tiles, split.are_kept ? kBlockTiles : kLongBlock);
  const Index panels = split.panels.count, each = ceil_div(split.panels[0].size(), kLanes);
  Fastest<std::pair<Index, Index>> fastest;
  for (Index blocks = fewest; blocks < fewest + workers.threads(); ++blocks) {
    const double count = share(tiles, blocks, 0, split.unit()).size();
    for (Index shares = 1; shares <= std::min(panels, workers.balanced_jobs()); ++shares) {
      const double vectors = ceil_div(panels, shares) * each;
      const double job =
          count * (kTransform * (depth / kLanes + vectors) + kPoints * depth * vectors) +
          depth * vectors * (split.are_kept ? kPoints : kTransform);
      fastest.offer({blocks, shares}, workers.turns(blocks * groups * shares) * job);
    }
  }
  return *fastest;
}

// Says whether all results are finite.
template <class Scheme>
bool convolve_tiles(const Workers& workers, const TileGrid& grid, const TileLists& lists,
                    const Weights& w, const float* from, float* to, const Epilogue* given) {
  const Index groups = lists.size(), depth = w.from;
  Index most = 1;
  for (const auto& list : lists) most = std::max<Index>(most, list.size());
  const TapSplit split(workers.threads(), w, groups, most);
  const PanelSplit& panels = split.panels;
  const auto division = divide(workers, split, groups, most);
  const Index blocks = division.first, shares = division.second;
  std::atomic<bool> finite{true};
  auto run = [&](Index job, TransformedTaps<Scheme>& weights, EpilogueJob& epilogue) {
    const Index group = job / blocks / shares;
    const Range block = share(lists[group].size(), blocks, job % blocks, split.unit());
    const Index *const tiles = lists[group].data() + block.begin, count = block.size();
    if (count == 0) return;
    const Range some = share(panels.count, shares, job / blocks % shares);
    const Index chunk_size = Matrices::size_for(count, split.chunk(0).size());
    const Scratch source_memory(split.chunks * chunk_size);
    const Scratch product_memory(Matrices::size_for(count, kPanel));
    auto sources = [&](Index k) {
      return Matrices(source_memory.data() + k * chunk_size, count, split.chunk(k).size());
    };
    for (Index k = 0; k < split.chunks; ++k) {
      const Range channels = split.chunk(k);
      const Matrices left = sources(k);
      for (Index t = 0; t < count; ++t) {
        transform_square<typename Scheme::Sources>(from + group * depth + channels.begin,
                                                   grid.sources(tiles[t], groups * depth),
                                                   channels.size(), left, t);
      }
    }
    for (Index n = some.begin; n < some.end; ++n) {
      const Index width = panels[n].size();
      const Matrices products(product_memory.data(), count, width);
      for (Index k = 0; k < split.chunks; ++k) {
        const Matrices left = sources(k), right = weights.panel(group, n, k);
        const GemmShape shape{count, split.chunk(k).size(), width};
        Scheme::for_each_product([&](Index a, Index b, Index c, bool accumulate) {
          gemm({left.point(a), left.row_step, 1}, right.point(b),
               {products.point(c), products.row_step}, shape, accumulate || k > 0);
        });
      }
      const Index column = group * panels.columns + panels[n].begin;
      for (Index t = 0; t < count; ++t) {
        if (!transform_back<typename Scheme::Targets>(
                products, t, width, grid.targets(tiles[t], groups * panels.columns),
                {to + column, 0, nullptr, epilogue.affine(), column}))
          finite = false;
      }
    }
    if (!epilogue.has_rest()) return;
    const Index first = group * panels.columns;
    const Range own{first + panels[some.begin].begin, first + panels[some.end - 1].end};
    grid.for_each_run(tiles, count, [&](Range pixels) { epilogue.run_rest(pixels, own); });
    epilogue.finish();
  };
  workers.run_teams(blocks * groups * shares, [&](Workers::Queue& queue) {
    TransformedTaps<Scheme> weights(split, w, grid);
    EpilogueJob epilogue(given);
    for (Index job; queue.take(job);) run(job, weights, epilogue);
  });
  return finite;
}

bool accepts(const Convolution& c) {
  const Axis& z = c.axes[0];
  auto fits = [](const Axis& a) { return a.window == 3 && a.stride == 1; };
  return !c.planes && z.size * z.window * z.outputs == 1 && z.before == 0 && fits(c.axes[1]) &&
         fits(c.axes[2]);
}

// Says whether it did.
bool convolve_if_accurate(const Workers& workers, const Convolution& c, Direction direction,
                          const float* from, const float* weights, float* to) {
  const TileGrid grid(ImageMap(c.axes, direction), c.batch);
  const Weights w(c, direction, weights);
  TileLists accurate(c.groups), others(c.groups);
  std::atomic<Index> inaccurate{0};
  workers.run_nested(c.groups, [&](const Workers& some, Index group) {
    const Demand demand = demand_of(some, w, group);
    if (demand.least_window == INFINITY) return void(inaccurate += c.groups * grid.count());
    const auto flags =
        accurate_tiles(some, grid, demand, from + group * w.from, w.from, c.groups * w.from);
    for (Index tile = 0; tile < grid.count(); ++tile)
      (flags[tile] ? accurate : others)[group].push_back(tile);
    inaccurate += others[group].size();
  });
  if (inaccurate > kMostInaccurate * c.groups * grid.count()) return false;
  if (!convolve_tiles<Transformed>(workers, grid, accurate, w, from, to, c.epilogue)) return false;
  if (inaccurate > 0) convolve_tiles<Untransformed>(workers, grid, others, w, from, to, c.epilogue);
  return true;
}

void convolve(const Workers& all, const Convolution& c, Direction direction, const float* from,
              const float* weights, float* to) {
  const Workers workers = all.sized_for(c.products() / kLanes / 2);
  if (convolve_if_accurate(workers, c, direction, from, weights, to)) return;
  if (c.epilogue && c.epilogue->rest()) c.epilogue->rest()->partials.clear();
  kDirect.convolve(all, c, direction, from, weights, to);
}

}  // namespace

const Algorithm kWinograd{accepts, convolve, winograd_weight_gradient, true};

}  // namespace jaxpool
