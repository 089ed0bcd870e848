// A convolution and the depthwise one after it, as in an inverted residual block.
//
// A job takes some channels through both, a few rows at a time, so the first one's result never
// leaves its cache. Rows that two jobs read are computed by both.

#include "conv/depthwise.h"
#include "conv/direct_blocks.h"

namespace jaxpool {
namespace {

using namespace direct;

// Floats of the first result that a job holds at once, which the second-level cache has room for.
constexpr Index kHeld = 32 << 10, kMostHeld = 96 << 10;
// In products of vectors: finishing and storing a vector.
constexpr double kFinishing = 10;

struct Division {
  Index parts, shares;
};

Index rows_read(const AffineMap& y, Index rows) { return (rows - 1) * y.stride + y.steps; }

// Into parts of the rows of all images, and shares of the channels.
Division divide(const Workers& workers, const Convolution& first, const ImageMap& maps) {
  const AffineMap& y = maps.y.by_phase[0];
  const Index unit = depthwise::rows_at_once(maps), total = first.batch * y.count;
  const Index vectors = ceil_div(first.outputs, kLanes), depth = first.weights() / first.outputs;
  const Index widest =
      std::max<Index>(kMostHeld / (rows_read(y, unit) * maps.x.sources * kLanes), 1);
  const Index fewest = ceil_div(vectors, widest), jobs = workers.balanced_jobs();
  Fastest<Division> fastest;
  for (Index shares = fewest; shares <= std::min(vectors, fewest + jobs - 1); ++shares) {
    const Columns most = ColumnShares(1, first.outputs, shares)[0];
    for (Index rounds : {1, 2, 4}) {
      const Index parts = std::clamp<Index>(rounds * workers.threads() / shares, 1, total);
      const Index rows = ceil_div(total, parts),
                  read = std::min(rows_read(y, rows), first.batch * y.sources);
      const double made =
          read * maps.x.sources * (depth * most.products() + kFinishing * most.vectors());
      const double slid = round_up(rows, unit) * maps.x.targets *
                          (maps.taps() + kFinishing + (shares > 1) * kCrossing);
      fastest.offer({parts, shares},
                    workers.turns(parts * shares) *
                        (made + (slid + depth * kPacking) * most.vectors() + kStarting));
    }
  }
  return *fastest;
}

// Whether it only overwrites the result, with what is the same for every pixel.
bool is_local(const Pass& pass, const float* result) {
  using Role = Pass::Role;
  return pass.blocks == 1 &&
         std::all_of(pass.arrays.begin(), pass.arrays.end(), [&](Pass::Array a) {
           return a.role == Role::kPerColumn || a.role == Role::kScalar ||
                  a.role == Role::kTemporary || (a.role <= Role::kStored && a.data == result);
         });
}

// Some channels of some neighbouring rows of the first convolution's result.
class HeldRows {
 public:
  HeldRows(const Layer& layer, const PhaseGrid& grid, const float* from, Range channels, Index rows,
           bool is_reused)
      : grid_(grid),
        from_(from),
        width_(layer.convolution.axes[2].outputs),
        step_(channels.size()),
        memory_(rows * width_ * step_),
        weights_(Weights(layer.convolution, Direction::kForward, layer.weights).only(channels)),
        packed_(grid, weights_, {{0, 1}, {0, step_}}, is_reused),
        pass_{1, rows * width_, step_, {}, {}} {
    if (layer.pass) {
      pass_.program = layer.pass->program, pass_.arrays = layer.pass->arrays;
      for (Pass::Array& a : pass_.arrays) {
        if (a.role == Pass::Role::kPerColumn) a.data += channels.begin;
        if (a.role <= Pass::Role::kStored) a.data = memory_.data();
      }
      epilogue_.emplace(pass_, memory_.data());
    }
  }

  // Rows count through all images, and never go back.
  void hold(Range rows) {
    const Index row = width_ * step_,
                kept = std::clamp<Index>(held_.end - rows.begin, 0, rows.size());
    if (kept)
      std::memmove(memory_.data(), memory_.data() + (rows.begin - held_.begin) * row,
                   kept * row * sizeof(float));
    held_ = rows;
    if (kept == rows.size()) return;
    EpilogueJob job(epilogue_ ? &*epilogue_ : nullptr);
    convolve_targets(grid_, 1, packed_, {(rows.begin + kept) * width_, rows.end * width_}, from_,
                     memory_.data(), job, rows.begin * width_);
  }

  // As the image that starts with `row`, and from the `channel` that is held first.
  depthwise::Sources image(Index row, Index channel) const {
    return {memory_.data(), (row - held_.begin) * width_ * step_ - channel, step_, true};
  }

 private:
  const PhaseGrid& grid_;
  const float* from_;
  Index width_, step_;
  Scratch memory_;
  Weights weights_;
  PackedWeights packed_;
  Pass pass_;
  std::optional<Epilogue> epilogue_;
  Range held_{0, 0};
};

bool is_a_pair(const Layer& first, const Layer& second) {
  const Convolution &a = first.convolution, &b = second.convolution;
  auto follows = [&](int n) { return a.axes[n].outputs == b.axes[n].size; };
  return first.algorithm == &kDirect && a.groups == 1 && !a.segments && !b.segments && !b.planes &&
         (!first.pass || is_local(*first.pass, first.result)) && a.batch == b.batch && follows(0) &&
         follows(1) && follows(2) && b.groups == a.outputs && b.inputs * b.outputs == 1 &&
         depthwise::slides(ImageMap(b.axes, Direction::kForward));
}

}  // namespace

bool convolve_pair(const Workers& all, const Layer& first, const Layer& second, const float* from) {
  if (!is_a_pair(first, second)) return false;
  const Convolution &a = first.convolution, &b = second.convolution;
  const Workers workers = all.sized_for((a.products() + b.products_and_moves()) / kLanes);
  const ImageMap outer(a.axes, Direction::kForward), maps(b.axes, Direction::kForward);
  const PhaseGrid grid(outer, a.batch, 0);
  const AffineMap& y = maps.y.by_phase[0];
  const Division division = divide(workers, a, maps);
  std::optional<Epilogue> last;
  if (second.pass) last.emplace(*second.pass, second.result);
  workers.run(division.parts * division.shares, [&](Index job) {
    const Range own = share(b.batch * y.count, division.parts, job / division.shares);
    const Range channels = share(b.groups, division.shares, job % division.shares, kLanes);
    const Index unit = depthwise::rows_at_once(maps), row = maps.x.sources * channels.size();
    const Index most = std::max<Index>(kHeld / (row * y.stride * unit), 1) * unit;
    const Index longest = y.sources * row <= kMostHeld ? y.count : most;
    const Index read = std::min(rows_read(y, longest), y.sources);
    const bool is_reused =
        own.size() > longest || own.size() * y.stride * maps.x.sources > kLargeBlock;
    HeldRows held(first, grid, from, channels, read, is_reused);
    EpilogueJob epilogue(last ? &*last : nullptr);
    for (Index at = own.begin, count; at < own.end; at += count) {
      const Index image = at / y.count, top = at % y.count, start = image * y.sources;
      count = std::min({longest, own.end - at, y.count - top});
      auto real = [&](Index n) { return start + std::clamp<Index>(n, 0, y.sources); };
      held.hold({real(y.source(top)), real(y.source(top + count - 1, y.steps))});
      depthwise::slide(maps, held.image(start, channels.begin), second.weights, second.result,
                       b.groups, image, {top, top + count}, channels, epilogue);
    }
    epilogue.finish();
  });
  if (second.pass) second.pass->finish();
  return true;
}

}  // namespace jaxpool
