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

// Blocks of tiles are longer where each transforms the weights for itself.
constexpr Index kBlockTiles = 24, kLongBlock = 66;
constexpr Index kKeptPairs = 1 << 15, kChunk = 64;
constexpr Index kSummedTiles = 32, kBlockInputs = 64;

// What transforming a vector's square costs, in products of vectors.
constexpr double kTransform = 250;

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
    auto store_all = [&](auto finished) JAXPOOL_INLINED {
      transform<Transform>([&](int i, int j)
                               JAXPOOL_INLINED { return lanes.load(&from.at(i, j, offset)); },
                           [&](int i, int j, Floats v) JAXPOOL_INLINED {
                             if (!s.holds(i, j)) return;
                             float* const to = image.data + c + s.offset(i, j);
                             lanes.store(to, finished(v, lanes, to));
                             zeros += v * 0.f;
                           });
    };
    image.affine ? store_all(Affine::Vector(*image.affine, image.column + c))
                 : store_all([](Floats v, auto&&...) JAXPOOL_INLINED { return v; });
  }
  return across_lanes(zeros, std::plus<>()) == 0;
}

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

// The numbers of some tiles, for each group.
using TileLists = std::vector<std::vector<Index>>;

// Into blocks of the tiles and shares of the panels, each of which transforms the sources again.
template <class Weights>
std::pair<Index, Index> divide(const Workers& workers, const Weights& weights, Index groups,
                               Index tiles, Index depth) {
  const Index fewest = ceil_div(tiles, weights.are_kept ? kBlockTiles : kLongBlock);
  const Index panels = weights.panels.count, each = ceil_div(weights.panels[0].size(), kLanes);
  Fastest<std::pair<Index, Index>> fastest;
  for (Index blocks = fewest; blocks < fewest + workers.threads(); ++blocks) {
    const double count = share(tiles, blocks, 0, 6).size();
    for (Index shares = 1; shares <= std::min(panels, workers.balanced_jobs()); ++shares) {
      const double vectors = ceil_div(panels, shares) * each;
      const double job =
          count * (kTransform * (depth / kLanes + vectors) + kPoints * depth * vectors) +
          depth * vectors * (weights.are_kept ? kPoints : kTransform);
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
  const TransformedTaps<Scheme> weights(workers, w, grid, groups, most);
  const PanelSplit& panels = weights.panels;
  const auto division = divide(workers, weights, groups, most, depth);
  const Index blocks = division.first, shares = division.second;
  std::atomic<bool> finite{true};
  workers.run(blocks * groups * shares, [&](Index job) {
    const Index group = job / blocks / shares;
    const Range block = share(lists[group].size(), blocks, job % blocks, 6);
    const Index *const tiles = lists[group].data() + block.begin, count = block.size();
    if (count == 0) return;
    const Range some = share(panels.count, shares, job / blocks % shares);
    EpilogueJob epilogue(given);
    const Index chunk_size = Matrices::size_for(count, weights.chunk(0).size());
    const Scratch source_memory(weights.chunks * chunk_size);
    const Scratch product_memory(Matrices::size_for(count, kPanel)), buffer(weights.buffer_size());
    auto sources = [&](Index k) {
      return Matrices(source_memory.data() + k * chunk_size, count, weights.chunk(k).size());
    };
    for (Index k = 0; k < weights.chunks; ++k) {
      const Range channels = weights.chunk(k);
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
      for (Index k = 0; k < weights.chunks; ++k) {
        const Matrices left = sources(k), right = weights.panel(group, n, k, buffer.data());
        const GemmShape shape{count, weights.chunk(k).size(), width};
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

// Into parts of the tiles, which need partial sums, and runs of the inputs.
std::pair<Index, Index> divide_gradient(const Workers& workers, const Convolution& c, Index tiles) {
  const PanelSplit panels(c.outputs);
  const double vectors = ceil_div(panels[0].size(), kLanes);
  Fastest<std::pair<Index, Index>> fastest;
  for (Index finer : {1, 2, 4}) {
    const Index runs = ceil_div(c.inputs, kBlockInputs / finer),
                blocks = c.groups * runs * panels.count;
    const double inputs = share(c.inputs, runs, 0, kLanes).size();
    const double each = kTransform * (inputs / kLanes + vectors) + kPoints * inputs * vectors;
    for (Index rounds : {1, 2, 4}) {
      const Index parts = std::clamp<Index>(rounds * workers.threads() / blocks, 1,
                                            ceil_div(tiles, kSummedTiles / 2));
      const double job = ceil_div(tiles, parts) * each + kTransform * inputs * vectors;
      const double adding = (parts - 1) * 12. * c.weights() / kLanes / workers.threads();
      fastest.offer({parts, runs}, workers.turns(parts * blocks) * job + adding);
    }
  }
  return *fastest;
}

// Says whether it did.
bool correlate_if_accurate(const Workers& workers, const Convolution& c, const float* input,
                           const float* gradient, float* weights) {
  const TileGrid grid(ImageMap(c.axes, Direction::kForward), c.batch);
  if (are_whole(gradient, grid.target_pixels() * c.groups * c.outputs) &&
      are_whole(input, grid.source_pixels() * c.groups * c.inputs))
    return false;
  std::vector<double> least(c.groups);
  workers.run_nested(c.groups, [&](const Workers& some, Index group) {
    least[group] = least_squared_norm(some, grid, input + group * c.inputs, c.inputs,
                                      gradient + group * c.outputs, c.outputs, c.groups);
  });
  if (!std::all_of(least.begin(), least.end(), [](double x) { return x < INFINITY; })) return false;
  const PanelSplit panels(c.outputs);
  const auto division = divide_gradient(workers, c, grid.count());
  const Index parts = division.first, runs = division.second,
              blocks = c.groups * runs * panels.count;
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
