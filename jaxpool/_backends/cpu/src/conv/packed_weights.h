// The right-hand side of a direct convolution.
#pragma once

#include "conv/direct_jobs.h"
#include "conv/im2col.h"
#include "conv/weights.h"

namespace jaxpool::direct {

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

}  // namespace jaxpool::direct
