// Any convolution as GEMMs of patches and weights.
//
// Each job packs its own operands, in blocks that fit the second-level cache, so jobs share
// nothing and no array is copied whole.

#include "conv/direct_jobs.h"
#include "conv/im2col.h"
#include "conv/weight_gradients.h"
#include "conv/weights.h"
#include "kernels.h"
#include "passes/epilogue.h"

namespace jaxpool {
namespace {

using namespace direct;

// One job's weights, as panels for each chunk of the depth. All are packed up front if they are
// reused and fit the cache, and otherwise each when it is asked for.
class PackedWeights {
 public:
  static constexpr Index kResidentFloats = 80 << 10;

  PackedWeights(const PhaseGrid& grid, const Weights& w, Columns columns, bool is_reused)
      : grid_(grid),
        w_(w),
        columns_(columns),
        depth_(grid.steps() * w.from),
        unit_(chunk_unit(w.from)),
        chunks_(std::max<Index>(ceil_div(ceil_div(depth_, unit_), kDepth / unit_), 1)),
        count_(chunks_ * columns.count()),
        panel_size_(chunk(0).size() * panel_step(columns.panel(0).size())),
        are_resident_(is_reused && count_ * panel_size_ <= kResidentFloats),
        memory_(panel_size_ * (are_resident() ? count_ : 1)) {
    if (!are_resident()) return;
    float* to = memory_.data();
    for (Index n = 0; n < chunks_; ++n) {
      for (Index group = columns.groups.begin; group < columns.groups.end; ++group) {
        for (Index p = 0; p < columns.panels.count; ++p, to += panel_size_)
          pack(chunk(n), group, columns.panel(p), to);
      }
    }
  }

  bool are_resident() const { return are_resident_; }
  Index chunks() const { return chunks_; }
  Range chunk(Index n) const { return share(depth_, chunks_, n, unit_); }

  Rhs panel(Index n, Index group, Index p) const {
    if (!are_resident()) {
      const Range depth = chunk(n), targets = columns_.panel(p);
      if (w_.is_forward && targets.size() % kLanes == 0)
        return {memory_.data(), w_.at(0, group, depth.begin, targets.begin), w_.from_step};
      return pack(depth, group, targets, memory_.data()), memory_.data();
    }
    const Index row = n * columns_.groups.size() + group - columns_.groups.begin;
    return memory_.data() + (row * columns_.panels.count + p) * panel_size_;
  }

  // What is packed next, so that it can be fetched meanwhile.
  Lookahead after(Index n, Index group, Index p) const {
    if (++p == columns_.panels.count) p = 0, ++group;
    if (group == columns_.groups.end) group = columns_.groups.begin, ++n;
    if (are_resident() || n == chunks_ || depth_ == 0) return {};
    const Range depth = chunk(n), targets = columns_.panel(p);
    const Index step = quotient(depth.begin, w_.from);
    const float* first = w_.at(grid_.tap(step), group, depth.begin - step * w_.from, targets.begin);
    if (w_.to_step == 1) return {first, 0, w_.from_step, depth.size(), targets.size()};
    return {first, 0, w_.to_step, targets.size(), std::min(depth.size(), w_.from)};
  }

  const Weights& weights() const { return w_; }
  Columns columns() const { return columns_; }

 private:
  // Chunks of whole steps make a panel one rectangle of the weights.
  static Index chunk_unit(Index channels) {
    const Index part = channels / ceil_div(channels, kDepth);
    return channels <= kDepth || part % kLanes == 0 ? part : kLanes;
  }

  void pack(Range depth, Index group, Range targets, float* to) const {
    for (Index at = depth.begin; at < depth.end;) {
      const Index step = quotient(at, w_.from), first = at - step * w_.from;
      const Range sources{first, std::min(w_.from, first + depth.end - at)};
      w_.pack(grid_.tap(step), group, sources, targets, to);
      at += sources.size(), to += sources.size() * panel_step(targets.size());
    }
  }

  const PhaseGrid& grid_;
  const Weights& w_;
  Columns columns_;
  Index depth_, unit_, chunks_, count_, panel_size_;
  bool are_resident_;
  Scratch memory_;
};

// Beside resident weights, small blocks of targets keep the patches close at hand. Other weights
// are packed for each block, which must be large to repay that.
constexpr Index kSmallBlock = 24, kLargeBlock = 240;
// Floats of a block's patches and results that stay in the first-level cache.
constexpr Index kCached = 4096;

void convolve_targets(const PhaseGrid& grid, Index groups, const PackedWeights& packed,
                      Range targets, const float* from, float* to, EpilogueJob& epilogue) {
  const Weights& w = packed.weights();
  const Columns columns = packed.columns();
  Im2col im2col(grid, groups, w.from, groups * w.to);
  const Index fitting =
      kCached / (packed.chunk(0).size() + groups * w.to) / kSmallBlock * kSmallBlock;
  const Index blocks = ceil_div(
      targets.size(), packed.are_resident() ? std::max(fitting, kSmallBlock) : kLargeBlock);
  const Index longest = share(targets.size(), blocks, 0, kRowUnit).size();
  const Scratch buffer(Im2col::block_size(longest, packed.chunk(0).size()));
  for (Index block = 0; block < blocks; ++block) {
    const Range rows = share(targets.size(), blocks, block, kRowUnit);
    if (rows.size() == 0) break;
    im2col.choose_targets({targets.begin + rows.begin, targets.begin + rows.end});
    for (Index n = 0; n < packed.chunks(); ++n) {
      const Range depth = packed.chunk(n);
      im2col.choose_depth(depth);
      for (Index group = columns.groups.begin; group < columns.groups.end; ++group) {
        const Lhs lhs = im2col.block(from, group, buffer.data());
        for (Index p = 0; p < columns.panels.count; ++p) {
          const Range some = columns.panel(p);
          const Index column = group * w.to + some.begin;
          const Affine* affine = n + 1 == packed.chunks() ? epilogue.affine() : nullptr;
          gemm(lhs, packed.panel(n, group, p),
               im2col.targets({to + column, 0, nullptr, affine, column}),
               {rows.size(), depth.size(), some.size()}, n > 0, packed.after(n, group, p));
        }
      }
    }
    if (!epilogue.has_rest()) continue;
    const Range own{columns.groups.begin * w.to + columns.own.begin,
                    (columns.groups.end - 1) * w.to + columns.own.end};
    im2col.for_each_run([&](Range pixels, Index step) { epilogue.run_rest(pixels, own, step); });
  }
  epilogue.finish();
}

// Into parts of the targets and shares of the columns, so that the last thread ends soonest.
std::pair<Index, ColumnShares> divide(const Workers& workers, const PhaseGrid& grid, Index grids,
                                      Index groups, const Weights& w) {
  const Index threads = workers.threads();
  const double depth = std::max<Index>(grid.steps(), 1) * w.from;
  // The grids of one part read the same sources, so they follow each other, and parts are short.
  const Index fewest = grids > 1 ? ceil_div(grid.size(), 2 * kLargeBlock) : 1;
  Fastest<std::pair<Index, ColumnShares>> fastest;
  const Index finest = std::min(groups * ceil_div(w.to, kLanes), workers.balanced_jobs());
  for (Index wanted = 1; wanted <= finest; ++wanted) {
    const ColumnShares shares(groups, w.to, wanted);
    const Columns most = shares[0];
    const double vectors = most.vectors();
    const bool packs_once =
        grid.size() > kLargeBlock && vectors * kLanes * depth <= PackedWeights::kResidentFloats;
    for (Index rounds : {1, 2, 4, 8}) {
      const Index kinds = grids * shares.count();
      const Index parts =
          std::min(std::max(rounds * threads / kinds, fewest), ceil_div(grid.size(), kRowUnit));
      const Index rows = share(grid.size(), parts, 0, kRowUnit).size();
      const double turns = ceil_div(parts * kinds, threads);
      const double packings = !packs_once ? turns * ceil_div(rows, kLargeBlock)
                              : kinds > 1 ? turns
                                          : 1;
      const double job =
          rows * depth * (most.products() + most.groups.size() * kCopying / kLanes) + kStarting;
      // Grids have unequal numbers of taps, so the last job ends later.
      const double late = grids > 1 && threads > 1;
      fastest.offer({parts, shares}, (workers.turns(parts * kinds) + late) * job +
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
  const auto division = divide(workers, PhaseGrid(maps, c.batch, 0), grids, c.groups, w);
  const Index parts = division.first;
  const ColumnShares& shares = division.second;
  workers.run_teams(parts * grids * shares.count(), [&](Workers::Queue& queue) {
    EpilogueJob epilogue(c.epilogue);
    const Index kinds = grids * shares.count();
    Index job;
    for (bool has_one = queue.take(job); has_one;) {
      const Index kind = job % kinds;
      const PhaseGrid grid(maps, c.batch, kind / shares.count(), c.segments);
      const PackedWeights packed(grid, w, shares[kind % shares.count()], grid.size() > kLargeBlock);
      do {
        const Range targets = share(grid.size(), parts, job / kinds, kRowUnit);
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
