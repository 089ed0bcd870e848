// Any convolution as GEMMs of patches and weights.
//
// Each job packs its own operands, in blocks that fit the second-level cache, so jobs share
// nothing and no array is copied whole.

#include "conv/direct_blocks.h"
#include "conv/weight_gradients.h"
#include "kernels.h"

namespace jaxpool {
namespace {

using namespace direct;

// Parts of the targets, in multiples of a `unit`, and shares of the columns.
struct Division {
  Index parts, unit;
  ColumnShares shares;
};

// So that the last thread ends soonest.
Division divide(const Workers& workers, const Convolution& c, const PhaseGrid& grid, Index grids,
                const Weights& w) {
  const Index threads = workers.threads();
  const double depth = std::max<Index>(grid.steps(), 1) * w.from;
  // The grids of one part read the same sources, so they follow each other, and parts are short.
  const Index fewest = grids > 1 ? ceil_div(grid.size(), 2 * kLargeBlock) : 1;
  const double parting = kCrossing * (c.epilogue && c.epilogue->rest() ? 3 : 1);
  Fastest<Division> fastest;
  const Index finest = std::min(c.groups * ceil_div(w.to, kLanes), workers.balanced_jobs());
  for (Index wanted = 1; wanted <= finest; ++wanted) {
    const ColumnShares shares(c.groups, w.to, wanted);
    const Columns most = shares[0];
    const double vectors = most.vectors();
    const double each_row = depth * (most.products() + most.groups.size() * kCopying / kLanes) +
                            (shares.count() > 1) * vectors * parting;
    const bool packs_once =
        grid.size() > kLargeBlock && vectors * kLanes * depth <= PackedWeights::kResidentFloats;
    const Index kinds = grids * shares.count(), unit = half_tile(most.panel(0).size());
    const Index units = ceil_div(grid.size(), unit);
    for (Index rounds : {1, 2, 4, 8}) {
      const Index parts = std::min(std::max(rounds * threads / kinds, fewest), units);
      const Index rows = ceil_div(units, parts) * unit;
      const double turns = ceil_div(parts * kinds, threads);
      const double packings = !packs_once ? turns * ceil_div(rows, kLargeBlock)
                              : kinds > 1 ? turns
                                          : 1;
      // Grids have unequal numbers of taps, so the last job ends later.
      const double late = grids > 1 && threads > 1;
      fastest.offer({parts, unit, shares},
                    (workers.turns(parts * kinds) + late) * (rows * each_row + kStarting) +
                        packings * vectors * depth * kPacking);
    }
  }
  return *fastest;
}

void convolve(const Workers& all, const Convolution& c, Direction direction, const float* from,
              const float* weights, float* to) {
  const Workers workers = sized_for(all, c);
  const ImageMap maps(c.axes, direction);
  const Weights w(c, direction, weights);
  const Index grids = PhaseGrid::count(maps);
  const Division division = divide(workers, c, PhaseGrid(maps, c.batch, 0), grids, w);
  const ColumnShares& shares = division.shares;
  const Index kinds = grids * shares.count();
  workers.run_teams(division.parts * kinds, [&](Workers::Queue& queue) {
    EpilogueJob epilogue(c.epilogue);
    Index job;
    for (bool has_one = queue.take(job); has_one;) {
      const Index kind = job % kinds;
      const PhaseGrid grid(maps, c.batch, kind / shares.count(), c.segments);
      const PackedWeights packed(grid, w, shares[kind % shares.count()], grid.size() > kLargeBlock);
      do {
        const Range targets = share(grid.size(), division.parts, job / kinds, division.unit);
        if (targets.size() > 0)
          convolve_targets(grid, c.groups, packed, targets, from, to, epilogue);
      } while ((has_one = queue.take(job)) && job % kinds == kind);
    }
  });
}

}  // namespace

const Algorithm kDirect{[](const Convolution& c) { return !c.planes; }, convolve,
                        direct_weight_gradient, true};

}  // namespace jaxpool
