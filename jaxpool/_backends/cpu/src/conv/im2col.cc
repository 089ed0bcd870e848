#include "conv/im2col.h"

namespace jaxpool {

PhaseGrid::PhaseGrid(const ImageMap& maps, Index batch, Index phase, const int32_t* segments)
    : maps_(maps),
      batch_(batch),
      phase_z_(phase / maps.x.phases() / maps.y.phases()),
      phase_y_(phase / maps.x.phases() % maps.y.phases()),
      phase_x_(phase % maps.x.phases()),
      z_(maps.z.by_phase[phase_z_]),
      y_(maps.y.by_phase[phase_y_]),
      x_(maps.x.by_phase[phase_x_]),
      segments_(segments) {}

Im2col::Im2col(const PhaseGrid& grid, Index groups, Index channels, Index target_channels,
               bool always_copies)
    : grid_(grid),
      channels_(channels),
      source_channels_(groups * channels),
      target_channels_(target_channels),
      is_pointwise_(!always_copies),
      is_in_order_(PhaseGrid::count(grid.maps_) == 1) {
  for (const AffineMap* w : {&grid.z_, &grid.y_, &grid.x_}) {
    is_pointwise_ &= w->steps == 1 && w->start == 0 && w->stride == 1 && w->count == w->sources;
  }
}

void Im2col::choose_targets(Range targets) {
  targets_ = targets;
  if (is_pointwise_ && is_in_order_) return;
  corners_.clear();
  target_offsets_.resize(is_in_order_ ? 0 : targets.size());
  const ImageMap& r = grid_.maps_;
  const AffineMap &z = grid_.z_, &y = grid_.y_, &x = grid_.x_;
  for (Index n = 0; n < targets.size();) {
    const Index row = (targets.begin + n) / x.count, image = row / y.count / z.count;
    const Index i = row / y.count % z.count, j = row % y.count;
    const Index source_row = (image * z.sources + z.source(i)) * y.sources + y.source(j);
    const Index slice = image * r.z.targets + i * r.z.phases() + grid_.phase_z_;
    const Index target_row = slice * r.y.targets + j * r.y.phases() + grid_.phase_y_;
    const bool is_inside = z.is_inside(i) && y.is_inside(j);
    const Index first = targets.begin + n - row * x.count,
                end = std::min(x.count, first + targets.size() - n);
    const int32_t* ids = grid_.segments_ ? grid_.segments_ + row * x.count : nullptr;
    for (Index k = first; k < end; k += corners_.back().count) {
      const Index source = source_row * x.sources + x.source(k);
      Corner c{z.source(i), y.source(j),
               x.source(k), source * source_channels_,
               1,           is_inside && x.is_inside(k),
               ids,         ids ? ids[k] : 0};
      for (Index t = 0; ids && c.is_inside && t < x.steps; ++t)
        c.is_inside = c.shares_segment(t * x.dilation);
      if (c.is_inside && !ids) {
        for (c.count = end - k; !x.is_inside(k + c.count - 1);) --c.count;
      }
      corners_.push_back(c);
    }
    for (Index k = first; k < end && !is_in_order_; ++k) {
      const Index target = target_row * r.x.targets + k * r.x.phases() + grid_.phase_x_;
      target_offsets_[n + k - first] = target * target_channels_;
    }
    n += end - first;
  }
}

Im2col::Piece Im2col::piece_at(Index at, Range depth) const {
  const AffineMap &z = grid_.z_, &y = grid_.y_, &x = grid_.x_;
  const Index step = at / channels_, channel = at % channels_;
  const Index i = step / x.steps / y.steps, j = step / x.steps % y.steps, k = step % x.steps;
  const Index deep = i * z.dilation, down = j * y.dilation, across = k * x.dilation;
  const Index offset =
      ((deep * y.sources + down) * x.sources + across) * source_channels_ + channel;
  const Range channels{channel, std::min(channels_, channel + depth.end - at)};
  return {deep, down, across, offset, at - depth.begin, channels};
}

void Im2col::choose_depth(Range depth) {
  if (depth.begin == depth_.begin && depth.end == depth_.end) return;
  depth_ = depth;
  pieces_.clear();
  merged_pieces_.clear();
  if (is_pointwise_) return;
  for (Index at = depth.begin; at < depth.end; at += pieces_.back().channels.size()) {
    const Piece& p = pieces_.emplace_back(piece_at(at, depth));
    Piece* const last = merged_pieces_.empty() ? nullptr : &merged_pieces_.back();
    if (last && last->offset + last->channels.size() == p.offset) {
      last->channels.end += p.channels.size();
    } else {
      merged_pieces_.push_back(p);
    }
  }
}

Output Im2col::targets(Output array, Index origin) const {
  if (is_in_order_)
    return array.from((targets_.begin - origin) * target_channels_, target_channels_);
  return array.from(0, 0, target_offsets_.data());
}

// Calls `real(source offset, buffer offset, count)` or `padding(buffer offset, count)`, in order.
template <class Real, class Padding>
JAXPOOL_INLINE void Im2col::for_each_piece(Real&& real, Padding&& padding) const {
  const AffineMap z = grid_.z_, y = grid_.y_, x = grid_.x_;
  const Index step = row_step(depth_.size()), pace = x.stride * source_channels_;
  const Piece *const merged = merged_pieces_.data(), *const merged_end =
                                                         merged + merged_pieces_.size();
  Index row = 0;
  for (const Corner& c : corners_) {
    const Index offset = c.offset;
    if (c.is_inside) {
      for (const Piece* p = merged; p != merged_end; ++p) {
        const Index size = p->channels.size();
        Index from = offset + p->offset, to = row + p->depth;
        auto along = [&]() JAXPOOL_INLINED {
          for (Index n = c.count; n > 0; --n, from += pace, to += step) real(from, to, size);
        };
        // Compiled apart, a stem's short pieces need no loop, and share their mask.
        size < kLanes ? along() : along();
      }
    } else {
      for (const Piece& p : pieces_) {
        const bool is_real =
            z.holds(c.z + p.z) && y.holds(c.y + p.y) && x.holds(c.x + p.x) && c.shares_segment(p.x);
        is_real ? real(offset + p.offset, row + p.depth, p.channels.size())
                : padding(row + p.depth, p.channels.size());
      }
    }
    row += step * c.count;
  }
}

Lhs Im2col::block(const float* sources, Index group, float* buffer) const {
  sources += group * channels_;
  if (is_pointwise_) {
    return {sources + targets_.begin * source_channels_ + depth_.begin, source_channels_, 1};
  }
  const Index next_row = grid_.y_.stride * grid_.x_.sources * source_channels_;
  // Each piece overwrites the zeros that filled up the last vector of the one before.
  for_each_piece(
      [=](Index from, Index to, Index count) JAXPOOL_INLINED {
        prefetch(sources, from + next_row);
        copy_to_vectors(sources + from, buffer + to, count);
      },
      [=](Index to, Index count) {
        for (Index n = 0; n < count; keep_in_register(n += kLanes))
          store(buffer + to + n, Floats{});
      });
  return {buffer, row_step(depth_.size()), 1};
}

bool Im2col::suits_in_place() const {
  const AffineMap &z = grid_.z_, &y = grid_.y_, &x = grid_.x_;
  return !is_pointwise_ && !grid_.segments_ && z.steps == 1 && y.steps * x.steps > 0 &&
         y.dilation * x.dilation == 1 && x.steps <= x.sources;
}

Index Im2col::window_reach() const {
  return ((grid_.y_.steps - 1) * grid_.x_.sources + grid_.x_.steps) * source_channels_;
}

// Windows lie side by side, in rows as long as the sources'.
Index Im2col::spare_place(Index number) const {
  const AffineMap &y = grid_.y_, &x = grid_.x_;
  const Index abreast = quotient(x.sources, x.steps), stripe = quotient(number, abreast);
  return (stripe * y.steps * x.sources + (number - stripe * abreast) * x.steps) * source_channels_;
}

ScatteredLhs Im2col::in_place(const float* sources, Index group, float* buffer) {
  const AffineMap z = grid_.z_, y = grid_.y_, x = grid_.x_;
  const Index pace = x.stride * source_channels_;
  sources += group * channels_;
  starts_.resize(targets_.size());
  const float** start = starts_.data();
  Index copied = 0;
  for (const Corner& c : corners_) {
    if (c.is_inside) {
      for (Index n = 0; n < c.count; ++n) *start++ = sources + c.offset + n * pace;
      continue;
    }
    float* const spare = buffer + spare_place(copied++);
    *start++ = spare;
    const bool has_whole_rows = x.steps < x.sources && x.holds(c.x) && x.holds(c.x + x.steps - 1);
    for (const Piece& p : has_whole_rows ? merged_pieces_ : pieces_) {
      const bool is_real = z.holds(c.z + p.z) && y.holds(c.y + p.y) && x.holds(c.x + p.x);
      for (Index n = 0; n < p.channels.size(); n += kLanes) {
        const Lanes lanes(p.channels.size() - n);
        lanes.store(spare + p.offset + n,
                    is_real ? lanes.load(sources + (c.offset + p.offset + n)) : Floats{});
      }
    }
  }
  runs_.clear();
  for (const Piece& p : merged_pieces_) runs_.push_back({p.offset, p.offset + p.channels.size()});
  return {starts_.data(), runs_};
}

void Im2col::add_back(const float* buffer, Index group, float* sources) const {
  sources += group * channels_;
  auto add = [=](Index to, Index from, Index count) {
    for (Index n = 0; n < count; n += kLanes) {
      const Lanes lanes(count - n);
      lanes.store(sources + to + n, lanes.load(sources + to + n) + lanes.load(buffer + from + n));
    }
  };
  for_each_piece(add, [](Index, Index) {});
}

}  // namespace jaxpool
