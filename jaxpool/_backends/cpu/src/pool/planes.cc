#include "pool/planes.h"

namespace jaxpool {
namespace {

constexpr Index kBandPixels = 1024;
// Neighbouring bands share sources, so a band is at least this many windows long.
constexpr Index kBandWindows = 4;

Index floor_div(Index a, Index b) { return (a - (a % b + b) % b) / b; }

}  // namespace

Bands::Bands(const Axes& axes, Direction direction)
    : axes_(axes), is_forward_(direction == Direction::kForward) {
  while (cut_ < 2 && axes[cut_].size * axes[cut_].outputs == 1) ++cut_;
  const Axis& a = axes[cut_];
  const Index overlap = std::max<Index>((a.window - 1) * a.dilation + 1 - a.stride, 0);
  const Index most = std::min({a.size, a.outputs, a.size / (kBandWindows * overlap + 1)});
  count_ = std::max<Index>(std::min(product(axes, &Axis::size) / kBandPixels, most), 1);
}

Band Bands::band(Index number, Index first_plane, Index planes) const {
  if (number == count_) return band(0, first_plane + planes, planes);
  Axes axes = axes_;
  Axis& a = axes[cut_];
  const Index reach = (a.window - 1) * a.dilation;
  auto within = [](Index first, Index last, Index size) {
    return Range{std::clamp<Index>(first, 0, size - 1), std::clamp<Index>(last, 0, size - 1) + 1};
  };
  Range inputs = share(a.size, count_, number), outputs = share(a.outputs, count_, number);
  if (is_forward_) {
    inputs = within(outputs.begin * a.stride - a.before,
                    (outputs.end - 1) * a.stride - a.before + reach, a.size);
  } else {
    outputs = within(floor_div(inputs.begin + a.before - reach, a.stride),
                     floor_div(inputs.end - 1 + a.before, a.stride), a.outputs);
  }
  auto extent = [&](Index Axis::* size, Range rows) {
    const Index pixels = product(axes_, size), row = pixels / (axes_[cut_].*size);
    return Extent{first_plane, planes, pixels, {rows.begin * row, rows.end * row}};
  };
  const Extent read = extent(&Axis::size, inputs), pooled = extent(&Axis::outputs, outputs);
  a.before += inputs.begin - outputs.begin * a.stride;
  a.size = inputs.size(), a.outputs = outputs.size();
  return is_forward_ ? Band{axes, read, pooled} : Band{axes, pooled, read};
}

}  // namespace jaxpool
