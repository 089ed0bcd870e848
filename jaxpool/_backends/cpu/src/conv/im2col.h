// The left-hand side of a direct convolution: a row for each target, with all that its window
// reads.
#pragma once

#include "gemm/gemm.h"

namespace jaxpool {

// The targets of one phase along each axis, in every image, numbered in storage order.
class PhaseGrid {
 public:
  PhaseGrid(const ImageMap& maps, Index batch, Index phase, const int32_t* segments = nullptr);

  static Index count(const ImageMap& r) { return r.z.phases() * r.y.phases() * r.x.phases(); }

  Index size() const { return batch_ * z_.count * y_.count * x_.count; }
  Index steps() const { return z_.steps * y_.steps * x_.steps; }

  // The tap of the window through which a step reads.
  Index tap(Index step) const {
    const Index row =
        z_.tap(step / x_.steps / y_.steps) * maps_.y.window + y_.tap(step / x_.steps % y_.steps);
    return row * maps_.x.window + x_.tap(step % x_.steps);
  }

 private:
  friend class Im2col;

  const ImageMap& maps_;
  Index batch_, phase_z_, phase_y_, phase_x_;
  const AffineMap &z_, &y_, &x_;
  const int32_t* segments_;
};

// Patches are taken a block at a time, for a cache-sized run of targets and of the depth. The
// depth runs over the steps of the window, and within each over one group's channels.
class Im2col {
 public:
  // Sources have `groups * channels` channels, and targets `target_channels` in all.
  Im2col(const PhaseGrid&, Index groups, Index channels, Index target_channels,
         bool always_copies = false);

  void choose_targets(Range);
  void choose_depth(Range);

  // Where the chosen targets lie in an array of them. Without phases it may start at an `origin`.
  Output targets(Output array, Index origin = 0) const;

  // Calls `job(pixels, step)` with the chosen targets, in runs that are evenly spaced.
  template <class Job>
  void for_each_run(Job&& job) const {
    if (is_in_order_) return job(targets_, 1);
    const Index step = grid_.maps_.x.phases(), count = target_offsets_.size();
    for (Index first = 0, n = 1; first < count; ++n) {
      if (n < count && target_offsets_[n] == target_offsets_[n - 1] + step * target_channels_)
        continue;
      const Index pixel = target_offsets_[first] / target_channels_;
      job(Range{pixel, pixel + (n - first - 1) * step + 1}, step);
      first = n;
    }
  }

  // With a vector to spare.
  static Index row_step(Index depth) { return odd_lines(depth + kLanes - 1); }

  // How many floats `block` needs.
  static Index block_size(Index targets, Index depth) { return targets * row_step(depth); }

  // The chosen block of one group: copied into `buffer`, unless the sources already are one.
  Lhs block(const float* sources, Index group, float* buffer) const;

  // Whether patches can be read where they lie, and how many floats `in_place` then needs.
  bool suits_in_place() const;
  Index in_place_size(Index targets) const { return spare_place(targets - 1) + window_reach(); }

  // As `block`. Only windows with padding are copied, to look as if they lay in an image.
  ScatteredLhs in_place(const float* sources, Index group, float* buffer);

  // The transpose of `block`: adds a buffer's patches to the sources.
  void add_back(const float* buffer, Index group, float* sources) const;

 private:
  // Some channels at one step, which start at `depth` within the block.
  struct Piece {
    Index z, y, x, offset, depth;
    Range channels;
  };

  // Of the window of one target, or of `count` neighbours whose windows all lie inside.
  struct Corner {
    Index z, y, x, offset, count;
    bool is_inside;
    const int32_t* segments;  // of its row, if any
    int32_t segment;

    bool shares_segment(Index across) const { return !segments || segments[x + across] == segment; }
  };

  Index window_reach() const;
  Index spare_place(Index number) const;
  Piece piece_at(Index at, Range depth) const;
  template <class Real, class Padding>
  void for_each_piece(Real&&, Padding&&) const;

  const PhaseGrid& grid_;
  Index channels_, source_channels_, target_channels_;
  bool is_pointwise_, is_in_order_;
  Range targets_{}, depth_{};
  std::vector<Corner> corners_;
  std::vector<Index> target_offsets_;
  std::vector<Piece> pieces_, merged_pieces_;
  std::vector<Range> runs_;
  std::vector<const float*> starts_;
};

}  // namespace jaxpool
