// The weights' gradient by Winograd's transform, or by direct sums where it fails the checks.

#include <atomic>
#include <cmath>

#include "conv/weight_gradients.h"
#include "conv/winograd_checks.h"
#include "conv/winograd_squares.h"

namespace jaxpool {
namespace {

using namespace winograd;

constexpr Index kSummedTiles = 32, kBlockInputs = 64;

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
  std::atomic<bool> is_accurate{true};
  workers.run_nested(c.groups, [&](const Workers& some, Index group) {
    const double found = squared_norm(some, c, weights + group * c.outputs);
    if (!(found >= least[group] && found < INFINITY)) is_accurate = false;
  });
  return is_accurate;
}

}  // namespace

void winograd_weight_gradient(const Workers& all, const Convolution& c, const float* input,
                              const float* gradient, float* weights) {
  const Workers workers = all.sized_for(c.products() / kLanes / 2);
  if (!correlate_if_accurate(workers, c, input, gradient, weights))
    direct_weight_gradient(all, c, input, gradient, weights);
}

}  // namespace jaxpool
