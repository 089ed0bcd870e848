// The weights' gradient of any convolution, as GEMMs of patches and the output's gradient.

#include "conv/direct_jobs.h"
#include "conv/im2col.h"
#include "conv/weight_gradients.h"

namespace jaxpool {
namespace {

using namespace direct;

// A weight gradient sums over this many targets at a time, into at most this many panels.
constexpr Index kSummed = 96, kSummedPanels = 4;

// Rows `depth` of the weights' gradient, summed over `targets`: the patches transposed, times the
// output's gradient.
void correlate(const Convolution& c, const PhaseGrid& grid, Range targets, Range depth,
               Columns columns, const float* input, const float* gradient, float* weights) {
  const Index row = c.groups * c.outputs, blocks = ceil_div(targets.size(), kSummed);
  const Index products = columns.count(), panels = columns.panels.count;
  const Index step = panel_step(columns.panel(0).size()), sums_size = depth.size() * step;
  // Rows of the weights are often a power of two apart, and would not stay in cache.
  const Scratch buffer(Im2col::block_size(kSummed, depth.size())), panel(kSummed * step),
      sums(products * sums_size);
  Im2col im2col(grid, c.groups, c.inputs, row,
                /*always_copies=*/c.groups * c.inputs % 128 == 0);
  im2col.choose_depth(depth);
  auto panel_of = [&](Index number) {
    const Index group = columns.groups.begin + number / panels;
    const Range range = columns.panel(number % panels);
    return Range{group * c.outputs + range.begin, group * c.outputs + range.end};
  };
  for (Index block = 0; block < blocks; ++block) {
    const Range some = share(targets.size(), blocks, block);
    const Index first = targets.begin + some.begin, count = some.size();
    im2col.choose_targets({first, first + count});
    Lhs lhs{};
    for (Index n = 0; n < products; ++n) {
      const Range range = panel_of(n);
      if (n % panels == 0) lhs = im2col.block(input, range.begin / c.outputs, buffer.data());
      pack_panel(gradient + first * row + range.begin, row, 1, count, range.size(), panel.data());
      gemm({lhs.data, 1, lhs.row_step}, panel.data(), {sums.data() + n * sums_size, step},
           {depth.size(), count, range.size()}, block > 0);
    }
  }
  for (Index k = 0; k < depth.size(); ++k) {
    for (Index n = 0; n < products; ++n) {
      const Range range = panel_of(n);
      std::copy_n(sums.data() + n * sums_size + k * step, range.size(),
                  weights + (depth.begin + k) * row + range.begin);
    }
  }
}

// A weight gradient's jobs: parts of the targets, which need partial sums, chunks of the depth, and
// shares of the columns.
struct GradientJobs {
  Index parts, chunks;
  ColumnShares shares;
};

GradientJobs divide_gradient(const Workers& workers, const Convolution& c, Index targets,
                             Index depth) {
  const Index threads = workers.threads();
  const Index fewest = ceil_div(c.groups * panel_step(c.outputs), kSummedPanels * kPanel);
  Fastest<GradientJobs> fastest;
  for (Index wanted = fewest; wanted < fewest + threads; ++wanted) {
    const ColumnShares shares(c.groups, c.outputs, wanted);
    const Columns most = shares[0];
    const double vectors = most.vectors();
    for (Index finer : {1, 2, 4}) {
      const Index chunks = std::min(finer * ceil_div(depth, kDepth), ceil_div(depth, kRowUnit));
      const double rows = share(depth, chunks, 0, kRowUnit).size();
      const double each =
          rows * (most.products() + most.groups.size() * kPacking / kLanes) + vectors * kPacking;
      for (Index rounds : {1, 2, 4, 8}) {
        const Index kinds = chunks * shares.count();
        const Index parts =
            std::clamp<Index>(rounds * threads / kinds, 1, ceil_div(targets, kSummed));
        const double job = ceil_div(targets, parts) * each + rows * vectors * kPacking + kStarting;
        const double adding = (parts - 1) * kPacking * c.weights() / kLanes / threads;
        fastest.offer({parts, chunks, shares}, workers.turns(parts * kinds) * job + adding);
      }
    }
  }
  return *fastest;
}

}  // namespace

void direct_weight_gradient(const Workers& all, const Convolution& c, const float* input,
                            const float* gradient, float* weights) {
  const Workers workers = sized_for(all, c);
  const ImageMap maps(c.axes, Direction::kForward);
  const PhaseGrid grid(maps, c.batch, 0, c.segments);
  const Index depth = maps.taps() * c.inputs;
  const GradientJobs jobs = divide_gradient(workers, c, grid.size(), depth);
  const Index parts = jobs.parts, chunks = jobs.chunks;
  const ColumnShares& shares = jobs.shares;
  const PartialSums sums(weights, c.weights(), parts);
  workers.run(parts * chunks * shares.count(), [&](Index job) {
    const Index part = job / shares.count() / chunks;
    correlate(c, grid, share(grid.size(), parts, part),
              share(depth, chunks, job / shares.count() % chunks, kRowUnit),
              shares[job % shares.count()], input, gradient, sums.part(part));
  });
  sums.add_up(workers);
}

}  // namespace jaxpool
