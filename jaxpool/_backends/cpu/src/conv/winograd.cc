// 3x3 convolution at stride 1 in tiles of 4x4 targets: 36 matrix products in place of 144.
//
// The transforms mix a tile's values. What fails winograd_checks.h, or is not finite, gets direct
// sums: single tiles, or the whole convolution.

#include <atomic>
#include <cmath>

#include "conv/weights.h"
#include "conv/winograd_checks.h"
#include "conv/winograd_transforms.h"
#include "kernels.h"
#include "passes/epilogue.h"

namespace jaxpool {
namespace {

using namespace winograd;

constexpr Index kBlockTiles = 24, kSummedTiles = 32, kBlockInputs = 64;

// With a larger share of inaccurate tiles, the direct algorithm is faster on all.
constexpr double kMostInaccurate = 0.4;

// Transforms `channels` channels of a square of pixels into one row of the matrices.
template <class Transform>
void transform_square(const float* image, const Square<Transform::kFrom>& s, Index channels,
                      Matrices to, Index row) {
  for (Index c = 0; c < channels; c += kLanes) {
    const Lanes lanes(channels - c);
    Index offset = row * to.row_step + c;
    transform<Transform>(
        [&](int i, int j) JAXPOOL_INLINED {
          if (!s.holds(i, j)) return Floats{};
          return lanes.load(image + c + s.offset(i, j));
        },
        [&](int, int, Floats v) JAXPOOL_INLINED {
          store(to.data + offset, v);
          keep_in_register(offset += to.point_step);
        });
  }
}

// Transforms one row of the matrices back, into a square of pixels. Says whether all is finite.
template <class Transform>
bool transform_back(Matrices from, Index row, Index channels, const Square<Transform::kTo>& s,
                    Output image) {
  Floats zeros{};
  for (Index c = 0; c < channels; c += kLanes) {
    const Lanes lanes(channels - c);
    const Index offset = row * from.row_step + c;
    transform<Transform>([&](int i, int j)
                             JAXPOOL_INLINED { return lanes.load(&from.at(i, j, offset)); },
                         [&](int i, int j, Floats v) JAXPOOL_INLINED {
                           if (!s.holds(i, j)) return;
                           image.store(lanes, c + s.offset(i, j), v);
                           zeros += v * 0.f;
                         });
  }
  return across_lanes(zeros, std::plus<>()) == 0;
}

// How a block of tiles is computed: by the transform, or tap by tap.
struct Transformed {
  using Sources = FromInputs;
  using Taps = FromWeights;
  using Targets = ToOutputs;
  static constexpr Index kWeightMatrices = kWeightPoints;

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

// Every panel of every group's weights, as `Scheme` multiplies by them.
template <class Scheme>
class PackedTaps {
 public:
  PackedTaps(const Workers& workers, const Weights& w, const TileGrid& grid, Index groups)
      : sources(w.from),
        panels(w.to),
        panel_size_(Matrices::size_for(sources, panels[0].size(), Scheme::kWeightMatrices)),
        memory_(groups * panels.count * panel_size_) {
    const Index runs = ceil_div(sources, kLanes);
    workers.run_ranges(groups * panels.count * runs, [&](Range jobs) {
      for (Index job = jobs.begin; job < jobs.end; ++job) {
        pack(w, grid, job / runs / panels.count, job / runs % panels.count,
             share(sources, runs, job % runs, kLanes));
      }
    });
  }

  Matrices panel(Index group, Index n) const {
    return {memory_.data() + (group * panels.count + n) * panel_size_, sources, panels[n].size()};
  }

  const Index sources;
  const PanelSplit panels;

 private:
  void pack(const Weights& w, const TileGrid& grid, Index group, Index n, Range rows) const {
    const Matrices to = panel(group, n);
    alignas(64) float taps[3 * 3][kLanes * kPanel];
    for (Index t = 0; t < 3 * 3; ++t)
      w.pack(grid.tap(t / 3, t % 3), group, rows, panels[n], taps[t]);
    for (Index at = 0; at < rows.size() * to.row_step; at += kLanes) {
      const Index offset = rows.begin * to.row_step + at;
      Floats largest{}, smallest = splat(INFINITY);
      transform<typename Scheme::Taps>(
          [&](int i, int j) JAXPOOL_INLINED {
            const Floats v = load(taps[i * 3 + j] + at);
            largest = maximum(largest, magnitude(v)), smallest = minimum(smallest, magnitude(v));
            return v;
          },
          [&](int i, int j, Floats v)
              JAXPOOL_INLINED { store(to.point(i * Scheme::Taps::kTo + j) + offset, v); });
      if constexpr (std::is_same_v<Scheme, Transformed>) {
        store(to.point(kLargestTap) + offset, largest);
        store(to.point(kSmallestTap) + offset, smallest);
      }
    }
  }

  Index panel_size_;
  Scratch memory_;
};

// The numbers of some tiles, for each group.
using TileLists = std::vector<std::vector<Index>>;

// Says whether all results are finite.
template <class Scheme>
bool convolve_tiles(const Workers& workers, const TileGrid& grid, const TileLists& lists,
                    const PackedTaps<Scheme>& weights, const float* from, float* to, Pass* pass) {
  const PanelSplit& panels = weights.panels;
  const Index groups = lists.size(), depth = weights.sources;
  Index blocks = 1;
  for (const auto& list : lists) blocks = std::max(blocks, ceil_div(list.size(), kBlockTiles));
  const Index shares = std::min(panels.count, ceil_div(workers.balanced_jobs(), blocks * groups));
  std::atomic<bool> finite{true};
  workers.run(blocks * groups * shares, [&](Index job) {
    const Index group = job / blocks / shares;
    const Range block = share(lists[group].size(), blocks, job % blocks, 6);
    const Index *const tiles = lists[group].data() + block.begin, count = block.size();
    if (count == 0) return;
    const Range some = share(panels.count, shares, job / blocks % shares);
    const Scratch source_memory(Matrices::size_for(count, depth));
    const Scratch product_memory(Matrices::size_for(count, kPanel));
    const Matrices sources(source_memory.data(), count, depth);
    for (Index t = 0; t < count; ++t) {
      transform_square<typename Scheme::Sources>(
          from + group * depth, grid.sources(tiles[t], groups * depth), depth, sources, t);
    }
    for (Index n = some.begin; n < some.end; ++n) {
      const Index width = panels[n].size();
      const Matrices products(product_memory.data(), count, width), right = weights.panel(group, n);
      Scheme::for_each_product([&](Index a, Index b, Index c, bool accumulate) {
        gemm({sources.point(a), sources.row_step, 1}, right.point(b),
             {products.point(c), products.row_step}, {count, depth, width}, accumulate);
      });
      for (Index t = 0; t < count; ++t) {
        if (!transform_back<typename Scheme::Targets>(
                products, t, width, grid.targets(tiles[t], groups * panels.columns),
                {to + group * panels.columns + panels[n].begin}))
          finite = false;
      }
    }
    if (!pass) return;
    const Index first = group * panels.columns;
    const Range own{first + panels[some.begin].begin, first + panels[some.end - 1].end};
    Epilogue epilogue(pass);
    grid.for_each_run(tiles, count, [&](Range pixels) { epilogue.run(pixels, own); });
    epilogue.finish();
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
  Index inaccurate = 0;
  {
    const PackedTaps<Transformed> packed(workers, w, grid, c.groups);
    for (Index group = 0; group < c.groups; ++group) {
      const Demand demand =
          demand_of(w.from, packed.panels, [&](Index n) { return packed.panel(group, n); });
      if (demand.least_window == INFINITY) return false;
      const auto flags =
          accurate_tiles(workers, grid, demand, from + group * w.from, w.from, c.groups * w.from);
      for (Index tile = 0; tile < grid.count(); ++tile)
        (flags[tile] ? accurate : others)[group].push_back(tile);
      inaccurate += others[group].size();
    }
    if (inaccurate > kMostInaccurate * c.groups * grid.count()) return false;
    if (!convolve_tiles(workers, grid, accurate, packed, from, to, c.epilogue)) return false;
  }
  if (inaccurate > 0) {
    const PackedTaps<Untransformed> packed(workers, w, grid, c.groups);
    convolve_tiles(workers, grid, others, packed, from, to, c.epilogue);
  }
  return true;
}

void convolve(const Workers& all, const Convolution& c, Direction direction, const float* from,
              const float* weights, float* to) {
  const Workers workers = all.sized_for(c.products() / kLanes / 2);
  if (convolve_if_accurate(workers, c, direction, from, weights, to)) return;
  if (c.epilogue) c.epilogue->partials.clear();
  kDirect.convolve(all, c, direction, from, weights, to);
}

// The gradient of the weights from channels `inputs` to `outputs` of one group, summed over
// `tiles`.
void correlate_block(const Convolution& c, const TileGrid& grid, Range tiles, Index group,
                     Range inputs, Range outputs, const float* input, const float* gradient,
                     float* weights) {
  const Index from = inputs.size(), to = outputs.size(), row = c.groups * c.outputs;
  const Scratch source_memory(Matrices::size_for(kSummedTiles, from));
  const Scratch target_memory(Matrices::size_for(kSummedTiles, to)),
      sum_memory(Matrices::size_for(from, to));
  const Matrices sources(source_memory.data(), kSummedTiles, from);
  const Matrices targets(target_memory.data(), kSummedTiles, to), sums(sum_memory.data(), from, to);
  input += group * c.inputs + inputs.begin;
  const Index column = group * c.outputs + outputs.begin,
              blocks = ceil_div(tiles.size(), kSummedTiles);
  for (Index block = 0; block < blocks; ++block) {
    const Range some = share(tiles.size(), blocks, block);
    for (Index t = 0; t < some.size(); ++t) {
      const Index tile = tiles.begin + some.begin + t;
      transform_square<FromInputs>(input, grid.sources(tile, c.groups * c.inputs), from, sources,
                                   t);
      transform_square<FromOutputs>(gradient + column, grid.targets(tile, row), to, targets, t);
    }
    for (Index p = 0; p < kPoints; ++p) {
      gemm({sources.point(p), 1, sources.row_step}, targets.point(p),
           {sums.point(p), sums.row_step}, {from, some.size(), to}, block > 0);
    }
  }
  const Index tap = c.inputs * row;
  const Square<3> window{{0, 3 * tap, 6 * tap}, {0, tap, 2 * tap}};
  for (Index i = 0; i < from; ++i)
    transform_back<ToWeights>(sums, i, to, window, {weights + (inputs.begin + i) * row + column});
}

// Of one group's weights.
double squared_norm(const Workers& workers, const Convolution& c, const float* weights) {
  std::vector<double> rows(3 * 3 * c.inputs);
  workers.sized_for(double(rows.size()) * c.outputs / 4).run_ranges(rows.size(), [&](Range some) {
    for (Index n = some.begin; n < some.end; ++n) {
      Floats squares{};
      for (Index o = 0; o < c.outputs; o += kLanes) {
        const Floats v = Lanes(c.outputs - o).load(weights + n * c.groups * c.outputs + o);
        squares += v * v;
      }
      rows[n] = across_lanes(squares, std::plus<>());
    }
  });
  return std::accumulate(rows.begin(), rows.end(), 0.);
}

// Says whether it did.
bool correlate_if_accurate(const Workers& workers, const Convolution& c, const float* input,
                           const float* gradient, float* weights) {
  const TileGrid grid(ImageMap(c.axes, Direction::kForward), c.batch);
  if (are_whole(gradient, grid.target_pixels() * c.groups * c.outputs) &&
      are_whole(input, grid.source_pixels() * c.groups * c.inputs))
    return false;
  std::vector<double> least(c.groups);
  for (Index group = 0; group < c.groups; ++group) {
    least[group] = least_squared_norm(workers, grid, input + group * c.inputs, c.inputs,
                                      gradient + group * c.outputs, c.outputs, c.groups);
    if (!(least[group] < INFINITY)) return false;
  }
  const PanelSplit panels(c.outputs);
  const Index runs = ceil_div(c.inputs, kBlockInputs), blocks = c.groups * runs * panels.count;
  const Index parts = std::clamp<Index>(grid.count() / (4 * kSummedTiles), 1,
                                        ceil_div(workers.balanced_jobs(), blocks));
  const PartialSums sums(weights, c.weights(), parts);
  workers.run(parts * blocks, [&](Index job) {
    const Index part = job / blocks, block = job % blocks, n = block / panels.count;
    correlate_block(c, grid, share(grid.count(), parts, part), n / runs,
                    share(c.inputs, runs, n % runs, kLanes), panels[block % panels.count], input,
                    gradient, sums.part(part));
  });
  sums.add_up(workers);
  for (Index group = 0; group < c.groups; ++group) {
    const double found = squared_norm(workers, c, weights + group * c.outputs);
    if (!(found >= least[group] && found < INFINITY)) return false;
  }
  return true;
}

void weight_gradient(const Workers& all, const Convolution& c, const float* input,
                     const float* gradient, float* weights) {
  const Workers workers = all.sized_for(c.products() / kLanes / 2);
  if (!correlate_if_accurate(workers, c, input, gradient, weights))
    kDirect.weight_gradient(all, c, input, gradient, weights);
}

}  // namespace

const Algorithm kWinograd{accepts, convolve, weight_gradient, true};

}  // namespace jaxpool
