// Tiles of one channel's pixels, and a copy of their sources that each tap reads in order.
#pragma once

#include "conv/weights.h"
#include "kernels.h"
#include "simd/simd.h"

namespace jaxpool {

constexpr Index kTileWidth = 2048, kTileTargets = 4096;

// Some targets along one axis, and the entries that their sources take in the copy. Steps that lie
// whole strides apart share a line of entries, unless they are too far apart to overlap.
struct Span {
  AffineMap map;
  Range targets;
  Index phase, phases, period, jump, lines, length;

  Span(const AxisMap& axis_map, Index phase, Range targets)
      : map(axis_map.by_phase[phase]), targets(targets), phase(phase), phases(axis_map.phases()) {
    const Index common = std::gcd(map.stride, map.dilation);
    jump = map.dilation / common;
    period = jump < count() ? map.stride / common : map.steps + 1;
    lines = std::min(period, map.steps);
    length = count() + std::max<Index>(map.steps - 1, 0) / period * jump;
  }

  Index count() const { return targets.size(); }
  Index entries() const { return lines * length; }
  Index entry(Index step) const { return step % period * length + step / period * jump; }
  Index source(Index line, Index n) const { return map.source(targets.begin + n, line); }
  Index target(Index n) const { return (targets.begin + n) * phases + phase; }
};

// Where the pixels of an array's channels lie.
struct Placement {
  Index channels, pixels;
  bool planes;

  Index step() const { return planes ? 1 : channels; }
  Index start(Index image, Index channel) const {
    return image * channels * pixels + channel * (planes ? pixels : 1);
  }
};

struct Tile {
  Index image, group;
  Span z, y, x;

  Index row_start(const ImageMap& maps, Index row) const {
    return (z.target(0) * maps.y.targets + y.target(row)) * maps.x.targets + x.target(0);
  }
};

class FilterTiles {
 public:
  FilterTiles(const Convolution& c, Direction direction) : maps(c.axes, direction), c_(c) {
    const Index width = maps.x.by_phase[0].count, height = maps.y.by_phase[0].count;
    columns_ = ceil_div(width, kTileWidth);
    bands_ = std::min(height, ceil_div(height * ceil_div(width, columns_), kTileTargets));
  }

  Index count() const {
    return c_.batch * maps.z.targets * bands_ * maps.y.phases() * columns_ * maps.x.phases() *
           c_.groups;
  }

  // Tiles whose targets interleave are neighbours, so that mostly one thread writes them.
  template <class Job>
  void for_each(Range numbers, Job&& job) const {
    for (Index number = numbers.begin; number < numbers.end; ++number) {
      auto next = [rest = number](Index options) mutable {
        const Index before = std::exchange(rest, quotient(rest, options));
        return before - rest * options;
      };
      const Index group = next(c_.groups), x = next(maps.x.phases()), y = next(maps.y.phases());
      const Range across = share(maps.x.by_phase[x].count, columns_, next(columns_), kLanes);
      const Range down = share(maps.y.by_phase[y].count, bands_, next(bands_));
      const Index z = next(maps.z.targets), layer = z / maps.z.phases();
      if (across.size() == 0 || down.size() == 0) continue;
      job(Tile{next(c_.batch), group, Span(maps.z, z % maps.z.phases(), {layer, layer + 1}),
               Span(maps.y, y, down), Span(maps.x, x, across)});
    }
  }

  const ImageMap maps;

 private:
  const Convolution& c_;
  Index columns_, bands_;
};

inline void copy_spaced(const float* from, Index from_step, float* to, Index to_step, Index count) {
  if (from_step > 1 || to_step > 1) {
    for (Index n = 0; n < count; ++n) to[n * to_step] = from[n * from_step];
  } else {
    copy_to_vectors(from, to, count);
  }
}

inline void fill_with_zeros(float* to, Index count) {
  for (Index n = 0; n < count; n += kLanes) {
    store(to + n, Floats{});
    keep_in_register(n);  // or the compiler calls memset, which is slow on short runs
  }
}

// The copy of a tile's sources. It is written in order, and each write may run a vector over.
class Sources {
 public:
  // One tap of one source channel: where the first target reads, and the offset of its weight.
  struct Reading {
    Index at, weight;
  };

  Sources(const Tile& tile, const ImageMap& maps, const Weights& weights,
          const Placement& placement, const float* from)
      : pitch(tile.x.entries()),
        copy_(weights.from * tile.z.entries() * tile.y.entries() * pitch + kLanes) {
    const auto &z = tile.z, &y = tile.y, &x = tile.x;
    readings.reserve(weights.from * z.map.steps * y.map.steps * x.map.steps);
    float* to = copy_.data();
    for (Index channel = 0; channel < weights.from; ++channel) {
      const float* image = from + placement.start(tile.image, tile.group * weights.from + channel);
      for (Index step = 0; step < z.map.steps; ++step) {
        const Index layer = z.source(step, 0);
        if (!z.map.holds(layer)) continue;
        const Index first_tap = z.map.tap(step) * maps.y.window * maps.x.window;
        const Index first_weight = first_tap * weights.tap_step + channel * weights.from_step;
        list_readings(tile, {to - copy_.data(), first_weight}, maps.x.window, weights.tap_step);
        const Index row_step = maps.x.sources * placement.step();
        to = copy_layer(tile, image + layer * maps.y.sources * row_step, row_step, placement.step(),
                        to);
      }
    }
    store(to, Floats{});
  }

  const float* row(Index number) const { return copy_.data() + number * pitch; }

  const Index pitch;
  std::vector<Reading> readings;

 private:
  void list_readings(const Tile& tile, Reading first, Index window_width, Index tap_step) {
    for (Index down = 0; down < tile.y.map.steps; ++down) {
      for (Index across = 0; across < tile.x.map.steps; ++across) {
        const Index tap = tile.y.map.tap(down) * window_width + tile.x.map.tap(across);
        readings.push_back({first.at + tile.y.entry(down) * pitch + tile.x.entry(across),
                            first.weight + tap * tap_step});
      }
    }
  }

  float* copy_layer(const Tile& tile, const float* layer, Index row_step, Index pixel_step,
                    float* to) const {
    const auto &y = tile.y, &x = tile.x;
    for (Index line = 0; line < y.lines; ++line) {
      for (Index n = 0; n < y.length; ++n, to += pitch) {
        const Index row = y.source(line, n);
        if (y.map.holds(row)) {
          copy_row(x, layer + row * row_step, pixel_step, to);
        } else {
          fill_with_zeros(to, pitch);
        }
      }
    }
    return to;
  }

  static void copy_row(const Span& x, const float* row, Index pixel_step, float* to) {
    for (Index line = 0; line < x.lines; ++line, to += x.length) {
      const Index first = x.source(line, 0), stride = x.map.stride;
      auto entries_before = [&](Index source) {
        const Index distance = std::max<Index>(source - first, 0);
        return std::min(x.length, stride == 1 ? distance : ceil_div(distance, stride));
      };
      const Range real{entries_before(0), entries_before(x.map.sources)};
      fill_with_zeros(to, real.begin);
      if (real.size() > 0) {
        copy_spaced(row + (first + real.begin * stride) * pixel_step, stride * pixel_step,
                    to + real.begin, 1, real.size());
      }
      fill_with_zeros(to + real.end, x.length - real.end);
    }
  }

  Scratch copy_;
};

}  // namespace jaxpool
