// Any convolution as GEMMs of patches and weights.
//
// Each job packs its own operands, in blocks that fit the second-level cache, so jobs share
// nothing and no array is copied whole.

#include "conv/im2col.h"
#include "conv/weights.h"
#include "kernels.h"
#include "passes/epilogue.h"

namespace jaxpool {
namespace {

constexpr Index kDepth = 384, kRowUnit = kRegisters == 16 ? 6 : 12;

// In products of vectors: packing a vector, copying one of patches, and starting a job.
constexpr double kPacking = 12, kCopying = 4, kStarting = 2000;

// One group's share of a job's columns.
struct Columns {
  Range groups, panels;

  // About how many, of a group's `columns`.
  double vectors(Index columns) const {
    const Index each = ceil_div(ceil_div(columns, kLanes), PanelSplit(columns).count);
    return double(groups.size()) * panels.size() * each;
  }
};

// Cuts groups and panels into at least `wanted` shares, as far as they go.
class ColumnShares {
 public:
  ColumnShares(Index groups, Index panels, Index wanted)
      : groups_(groups),
        panels_(panels),
        by_group_(std::min(groups, wanted)),
        by_panel_(std::min(panels, ceil_div(wanted, by_group_))) {}

  Index count() const { return by_group_ * by_panel_; }
  Columns operator[](Index n) const {
    return {share(groups_, by_group_, n / by_panel_), share(panels_, by_panel_, n % by_panel_)};
  }

 private:
  Index groups_, panels_, by_group_, by_panel_;
};

Workers sized_for(const Workers& workers, const Convolution& c) {
  return workers.sized_for((c.products() + kPacking * c.weights()) /
                           std::min({c.inputs, c.outputs, kLanes}));
}

// One job's weights, as panels for each chunk of the depth. All are packed up front if they are
// reused and fit the cache, and otherwise each when it is asked for.
class PackedWeights {
 public:
  static constexpr Index kResidentFloats = 80 << 10;

  PackedWeights(const PhaseGrid& grid, const Weights& w, Columns columns, bool is_reused)
      : panels(w.to),
        grid_(grid),
        w_(w),
        columns_(columns),
        depth_(grid.steps() * w.from),
        unit_(chunk_unit(w.from)),
        chunks_(std::max<Index>(ceil_div(ceil_div(depth_, unit_), kDepth / unit_), 1)),
        count_(chunks_ * columns.groups.size() * columns.panels.size()),
        panel_size_(chunk(0).size() * panel_step(panels[0].size())),
        are_resident_(is_reused && count_ * panel_size_ <= kResidentFloats),
        memory_(panel_size_ * (are_resident() ? count_ : 1)) {
    if (!are_resident()) return;
    float* to = memory_.data();
    for (Index n = 0; n < chunks_; ++n) {
      for (Index group = columns.groups.begin; group < columns.groups.end; ++group) {
        for (Index p = columns.panels.begin; p < columns.panels.end; ++p, to += panel_size_)
          pack(chunk(n), group, panels[p], to);
      }
    }
  }

  bool are_resident() const { return are_resident_; }
  Index chunks() const { return chunks_; }
  Range chunk(Index n) const { return share(depth_, chunks_, n, unit_); }

  Rhs panel(Index n, Index group, Index p) const {
    if (!are_resident()) {
      const Range depth = chunk(n), targets = panels[p];
      if (w_.is_forward && targets.size() % kLanes == 0)
        return {memory_.data(), w_.at(0, group, depth.begin, targets.begin), w_.from_step};
      return pack(depth, group, targets, memory_.data()), memory_.data();
    }
    const Index row = n * columns_.groups.size() + group - columns_.groups.begin;
    return memory_.data() +
           (row * columns_.panels.size() + p - columns_.panels.begin) * panel_size_;
  }

  // What is packed next, so that it can be fetched meanwhile.
  Lookahead after(Index n, Index group, Index p) const {
    if (++p == columns_.panels.end) p = columns_.panels.begin, ++group;
    if (group == columns_.groups.end) group = columns_.groups.begin, ++n;
    if (are_resident() || n == chunks_ || depth_ == 0) return {};
    const Range depth = chunk(n), targets = panels[p];
    const Index step = quotient(depth.begin, w_.from);
    const float* first = w_.at(grid_.tap(step), group, depth.begin - step * w_.from, targets.begin);
    if (w_.to_step == 1) return {first, 0, w_.from_step, depth.size(), targets.size()};
    return {first, 0, w_.to_step, targets.size(), std::min(depth.size(), w_.from)};
  }

  const Weights& weights() const { return w_; }
  Columns columns() const { return columns_; }

  const PanelSplit panels;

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
        for (Index p = columns.panels.begin; p < columns.panels.end; ++p) {
          const Range some = packed.panels[p];
          const Index column = group * w.to + some.begin;
          const Affine* affine = n + 1 == packed.chunks() ? epilogue.affine() : nullptr;
          gemm(lhs, packed.panel(n, group, p),
               im2col.targets({to + column, 0, nullptr, affine, column}),
               {rows.size(), depth.size(), some.size()}, n > 0, packed.after(n, group, p));
        }
      }
    }
    if (!epilogue.has_rest()) continue;
    const Range own{columns.groups.begin * w.to + packed.panels[columns.panels.begin].begin,
                    (columns.groups.end - 1) * w.to + packed.panels[columns.panels.end - 1].end};
    im2col.for_each_run([&](Range pixels, Index step) { epilogue.run_rest(pixels, own, step); });
  }
  epilogue.finish();
}

// Into parts of the targets and shares of the columns, so that the last thread ends soonest.
std::pair<Index, ColumnShares> divide(const Workers& workers, const PhaseGrid& grid, Index grids,
                                      Index groups, const Weights& w) {
  const Index panels = PanelSplit(w.to).count, threads = workers.threads();
  const double depth = std::max<Index>(grid.steps(), 1) * w.from;
  // The grids of one part read the same sources, so they follow each other, and parts are short.
  const Index fewest = grids > 1 ? ceil_div(grid.size(), 2 * kLargeBlock) : 1;
  Fastest<std::pair<Index, ColumnShares>> fastest;
  for (Index wanted = 1; wanted <= std::min(groups * panels, workers.balanced_jobs()); ++wanted) {
    const ColumnShares shares(groups, panels, wanted);
    const Columns most = shares[0];
    const double vectors = most.vectors(w.to);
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
          rows * depth * (vectors + most.groups.size() * kCopying / kLanes) + kStarting;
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

// A weight gradient sums over this many targets at a time, into at most this many panels.
constexpr Index kSummed = 96, kSummedPanels = 4;

// Rows `depth` of the weights' gradient, summed over `targets`: the patches transposed, times the
// output's gradient.
void correlate(const Convolution& c, const PhaseGrid& grid, Range targets, Range depth,
               Columns columns, const float* input, const float* gradient, float* weights) {
  const Index row = c.groups * c.outputs, blocks = ceil_div(targets.size(), kSummed);
  const PanelSplit panels(c.outputs);
  const Index products = columns.groups.size() * columns.panels.size();
  const Index step = panel_step(panels[0].size()), sums_size = depth.size() * step;
  // Rows of the weights are often a power of two apart, and would not stay in cache.
  const Scratch buffer(Im2col::block_size(kSummed, depth.size())), panel(kSummed * step),
      sums(products * sums_size);
  Im2col im2col(grid, c.groups, c.inputs, row,
                /*always_copies=*/c.groups * c.inputs % 128 == 0);
  im2col.choose_depth(depth);
  auto panel_of = [&](Index number) {
    const Index group = columns.groups.begin + number / columns.panels.size();
    const Range range = panels[columns.panels.begin + number % columns.panels.size()];
    return Range{group * c.outputs + range.begin, group * c.outputs + range.end};
  };
  for (Index block = 0; block < blocks; ++block) {
    const Range some = share(targets.size(), blocks, block);
    const Index first = targets.begin + some.begin, count = some.size();
    im2col.choose_targets({first, first + count});
    Lhs lhs{};
    for (Index n = 0; n < products; ++n) {
      const Range range = panel_of(n);
      if (n % columns.panels.size() == 0)
        lhs = im2col.block(input, range.begin / c.outputs, buffer.data());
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
  const Index panels = PanelSplit(c.outputs).count, threads = workers.threads();
  const Index fewest = ceil_div(c.groups * panel_step(c.outputs), kSummedPanels * kPanel);
  Fastest<GradientJobs> fastest;
  for (Index wanted = fewest; wanted < fewest + threads; ++wanted) {
    const ColumnShares shares(c.groups, panels, wanted);
    const Columns most = shares[0];
    const double vectors = most.vectors(c.outputs);
    for (Index finer : {1, 2, 4}) {
      const Index chunks = std::min(finer * ceil_div(depth, kDepth), ceil_div(depth, kRowUnit));
      const double rows = share(depth, chunks, 0, kRowUnit).size();
      const double each =
          rows * (vectors + most.groups.size() * kPacking / kLanes) + vectors * kPacking;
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

void weight_gradient(const Workers& all, const Convolution& c, const float* input,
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

}  // namespace

const Algorithm kDirect{[](const Convolution& c) { return !c.planes; }, convolve, weight_gradient,
                        true};

}  // namespace jaxpool
