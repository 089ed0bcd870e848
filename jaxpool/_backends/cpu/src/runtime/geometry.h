// How windows lie on an image, and the index maps by which results read their sources.
//
// Forward, the sources are a convolution's inputs and the targets its outputs. Backward they trade
// places, so one loop serves both directions.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <vector>

namespace jaxpool {

using Index = int64_t;

// For a >= 0. Older processors divide 32-bit numbers several times faster.
inline Index quotient(Index a, Index b) {
  return (a | b) >> 32 ? a / b : uint32_t(a) / uint32_t(b);
}

inline Index ceil_div(Index a, Index b) { return quotient(a + b - 1, b); }
inline Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// Piece `number` of `total` things cut into `pieces` nearly equal runs of whole `unit`s.
inline Range share(Index total, Index pieces, Index number, Index unit = 1) {
  const Index units = ceil_div(total, unit), each = quotient(units, pieces),
              spare = units - each * pieces;
  auto edge = [&](Index n) { return std::min(total, (n * each + std::min(n, spare)) * unit); };
  return {edge(number), edge(number + 1)};
}

// Tap j of output o reads input o * stride - before + j * dilation.
struct Axis {
  Index size, window, stride, dilation, before, outputs;
};

// Images with fewer axes have leading ones of size 1.
using Axes = std::array<Axis, 3>;

inline Index product(const Axes& axes, Index Axis::* field) {
  return axes[0].*field * axes[1].*field * axes[2].*field;
}

// The targets of one axis that read through the same taps: all of them forward, and backward those
// at one phase of the stride. Step t of target m reads source
// start + m * stride + t * dilation, through tap first_tap + t * tap_step of the window.
struct AffineMap {
  Index sources, count, start, stride, dilation, steps, first_tap, tap_step;

  Index source(Index m, Index t = 0) const { return start + m * stride + t * dilation; }
  Index tap(Index t) const { return first_tap + t * tap_step; }
  bool holds(Index position) const { return uint64_t(position) < uint64_t(sources); }
  bool is_inside(Index m) const { return source(m) >= 0 && source(m, steps - 1) < sources; }

  // The steps, less those at which all of the targets `first` to `last` read padding.
  Range real_steps(Index first, Index last) const {
    Range real{0, steps};
    if (source(last) < 0) real.begin = ceil_div(-source(last), dilation);
    if (source(first, steps - 1) >= sources)
      real.end = ceil_div(std::max<Index>(sources - source(first), 0), dilation);
    return real;
  }
};

// Target i of an axis is number i / phases() of phase i % phases().
struct AxisMap {
  Index sources, targets, window;
  std::vector<AffineMap> by_phase;
  Index phases() const { return by_phase.size(); }
};

// From inputs to outputs.
inline AxisMap forward_map(const Axis& a) {
  const AffineMap map{a.size, a.outputs, -a.before, a.stride, a.dilation, a.window, 0, 1};
  return {a.size, a.outputs, a.window, {map}};
}

// From outputs to inputs. The inputs at one phase of the stride are read by the same taps, so a
// gradient is a gather too: it inserts no zeros, and no two threads write one element.
inline AxisMap backward_map(const Axis& a) {
  AxisMap axis_map{a.outputs, a.size, a.window, {}};
  const Index common = std::gcd(a.stride, a.dilation), period = a.stride / common;
  for (Index phase = 0; phase < std::min(a.stride, a.size); ++phase) {
    const Index count = ceil_div(a.size - phase, a.stride);
    axis_map.by_phase.push_back({a.outputs, count, 0, 1, a.dilation / common, 0, 0, -period});
  }
  for (Index tap = std::max<Index>(a.window - period, 0); tap < a.window; ++tap) {
    const Index shift = tap * a.dilation - a.before;
    const Index phase = (shift % a.stride + a.stride) % a.stride;
    if (phase >= axis_map.phases()) continue;
    AffineMap& map = axis_map.by_phase[phase];
    map.start = (phase - shift) / a.stride;
    map.steps = tap / period + 1;
    map.first_tap = tap;
  }
  return axis_map;
}

enum class Direction { kForward, kBackward };

struct ImageMap {
  AxisMap z, y, x;

  ImageMap(const Axes& axes, Direction direction) {
    const auto axis_map = direction == Direction::kForward ? forward_map : backward_map;
    z = axis_map(axes[0]), y = axis_map(axes[1]), x = axis_map(axes[2]);
  }

  Index sources() const { return z.sources * y.sources * x.sources; }
  Index targets() const { return z.targets * y.targets * x.targets; }
  Index taps() const { return z.window * y.window * x.window; }
};

}  // namespace jaxpool
