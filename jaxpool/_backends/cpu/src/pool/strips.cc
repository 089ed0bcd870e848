#include "pool/strips.h"

namespace jaxpool {
namespace {

constexpr Index kStretch = 256;
// Prefetches run at least this many floats ahead, and are not worth many lines at once.
constexpr Index kLeastDistance = 512, kLongestShare = 64 * kLine;

Index stretches_per_row(const ImageMap& maps) {
  return ceil_div(maps.x.by_phase[0].count, kStretch);
}

}  // namespace

Index count_stretches(const ImageMap& maps, Index batch) {
  return batch * maps.z.targets * maps.y.targets * stretches_per_row(maps);
}

Range targets_of(const ImageMap& maps, Range stretches) {
  auto first = [&, per_row = stretches_per_row(maps)](Index n) {
    return n / per_row * maps.x.targets + n % per_row * kStretch * maps.x.phases();
  };
  return {first(stretches.begin), first(stretches.end)};
}

Strips::Strips(const Sweep& sweep, StripShape shape, Spacing spacing, Index vectors)
    : maps_(sweep.maps),
      stretches_(sweep.stretches),
      lookaheads_(sweep.lookaheads),
      shape_(shape),
      spacing_(spacing) {
  const AxisMap& x = maps_.x;
  const AffineMap& map = x.by_phase[0];
  target_step = x.phases() * spacing.targets;
  columns = x.sources;
  column_step = map.stride / shape.pace;
  offset_step = column_step * spacing.sources;
  tap_step = map.tap_step * spacing.taps;
  source_span_ = shape.width * map.stride * spacing.sources;
  source_share_ = round_up(ceil_div(source_span_, vectors), kLine);
  target_share_ = round_up(ceil_div(shape.width * spacing.targets, vectors), kLine);
  if (!lookaheads_) return;
  const Index strips =
      stretches_.size() * x.phases() * ceil_div(std::min(map.count, kStretch), shape.width);
  for (Lookahead& lookahead : *lookaheads_) lookahead.pace(strips);
}

bool Strips::advance() {
  const AxisMap& x = maps_.x;
  if (++phase_ >= x.phases() || first_ >= std::min(end_, x.by_phase[phase_].count)) {
    phase_ = 0, first_ += shape_.width;
    if (first_ >= end_) {
      if (stretches_.size() == 0) return false;
      start_stretch();
    }
  }
  const AffineMap& map = x.by_phase[phase_];
  count = std::min(shape_.width, map.count - first_);
  target_offset = (row_ * x.targets + first_ * x.phases() + phase_) * spacing_.targets;
  is_inside = count == shape_.width && map.is_inside(first_) && map.is_inside(first_ + count - 1);
  plan_runs(map);
  if (lookaheads_) {
    for (Lookahead& lookahead : *lookaheads_) lookahead.turn();
  } else {
    plan_prefetches(map);
  }
  return true;
}

void Strips::start_stretch() {
  const AxisMap &z = maps_.z, &y = maps_.y, &x = maps_.x;
  const Index stretch = stretches_.begin++, per_row = stretches_per_row(maps_);
  row_ = quotient(stretch, per_row);
  first_ = (stretch - row_ * per_row) * kStretch;
  end_ = std::min(first_ + kStretch, x.by_phase[0].count);

  const Index slice = quotient(row_, y.targets), image = quotient(slice, z.targets);
  const Index target_z = slice - image * z.targets, target_y = row_ - slice * y.targets;
  const Index m = quotient(target_z, z.phases()), n = quotient(target_y, y.phases());
  const AffineMap &deep = z.by_phase[target_z - m * z.phases()],
                  &down = y.by_phase[target_y - n * y.phases()];
  const Range slices = deep.real_steps(m, m), rows = down.real_steps(n, n);
  rows_.clear();
  for (Index s = slices.end - 1; s >= slices.begin; --s) {
    for (Index t = rows.end - 1; t >= rows.begin; --t) {
      const Index source = (image * z.sources + deep.source(m, s)) * y.sources + down.source(n, t);
      rows_.push_back({source * x.sources, (deep.tap(s) * y.window + down.tap(t)) * x.window});
    }
  }
}

void Strips::plan_runs(const AffineMap& map) {
  const Index longest = map.stride == shape_.pace * map.dilation ? shape_.longest_run : 1;
  const Range steps = map.real_steps(first_, first_ + count - 1);
  runs.clear();
  for (Index t = steps.end; t > steps.begin && !rows_.empty();) {
    const Index left = t - steps.begin;
    const Index length = left <= longest ? left : std::min(longest, (left + 1) / 2);
    t -= length;
    const Index column = map.source(first_ + shape_.width - 1, t + length - 1);
    runs.push_back({length, map.tap(t) * spacing_.taps, column * spacing_.sources, column});
  }
  // Every row has the same runs. The first row's are the pattern, so they are moved last.
  const size_t per_row = runs.size();
  runs.resize(per_row * rows_.size());
  for (size_t row = rows_.size(); row-- > 0;) {
    const Index tap = rows_[row].tap * spacing_.taps, offset = rows_[row].pixel * spacing_.sources;
    for (size_t n = 0; n < per_row; ++n) {
      const Run& r = runs[n];
      runs[row * per_row + n] = {r.length, r.tap + tap, r.offset + offset, r.column};
    }
  }
}

void Strips::plan_prefetches(const AffineMap& map) {
  const Index span = shape_.width * spacing_.targets;
  upcoming_targets_ = target_offset + phase_ * (span - spacing_.targets) +
                      std::max(span * maps_.x.phases(), kLeastDistance);
  upcoming_sources_.clear();
  if (phase_ > 0 || source_share_ > kLongestShare) return;
  // The window's last rows are those that no earlier row of targets has read.
  const Index ahead =
      map.source(first_, map.steps - 1) * spacing_.sources + std::max(source_span_, kLeastDistance);
  for (Index row = 0; row < std::min<Index>(rows_.size(), maps_.y.by_phase[0].stride); ++row) {
    upcoming_sources_.push_back(rows_[row].pixel * spacing_.sources + ahead);
  }
}

}  // namespace jaxpool
