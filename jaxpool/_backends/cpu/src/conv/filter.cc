// Convolution with too few channels to fill a vector, which holds neighbouring pixels instead.
// The loops run over a tile's copy, and know nothing of strides, dilation, layouts or edges.

#include "conv/filter_tiles.h"

namespace jaxpool {
namespace {

constexpr int kSums = 8;  // vectors that are added to in turn

// `count` neighbouring targets, which take `Vectors` vectors.
template <int Vectors>
void filter_vectors(const Sources& sources, const float* first, const float* weights, float* to,
                    Index count) {
  Floats sums[Vectors] = {};
  for (const auto& [at, weight] : sources.readings) {
    const Floats factor = splat(weights[weight]);
    unroll<Vectors>([&, at = at](auto n)
                        JAXPOOL_INLINED { sums[n] += load(first + at + n * kLanes) * factor; });
  }
  const Lanes whole(kLanes), last(count - (Vectors - 1) * kLanes);
  unroll<Vectors>([&](auto n) JAXPOOL_INLINED {
    (n == Vectors - 1 ? last : whole).store(to + n * kLanes, sums[n]);
  });
}

void filter_row(const Sources& sources, Index row, const float* weights, float* to, Index step,
                Index count) {
  float in_order[kSums * kLanes];
  const Index strips = ceil_div(count, kSums * kLanes);
  for (Index strip = 0; strip < strips; ++strip) {
    const Range some = strips == 1 ? Range{0, count} : share(count, strips, strip, kLanes);
    float* written = step == 1 ? to + some.begin : in_order;
    with_constant<kSums>(ceil_div(some.size(), kLanes), [&](auto vectors) {
      filter_vectors<vectors>(sources, sources.row(row) + some.begin, weights, written,
                              some.size());
    });
    if (step > 1) copy_spaced(in_order, 1, to + some.begin * step, step, some.size());
  }
}

// Adds to `sums`, which are laid out as weights, what `Taps` readings see times the gradient.
template <int Taps>
void correlate(const Tile& tile, const Sources& sources, const Sources::Reading* readings,
               const float* gradient, Index gradient_pitch, float* sums) {
  const Index whole = (tile.x.count() - 1) / kLanes * kLanes;
  const Lanes rest(tile.x.count() - whole);
  Floats terms[Taps] = {};
  for (Index row = 0; row < tile.y.count(); ++row, gradient += gradient_pitch) {
    const float* first = sources.row(row);
    auto add = [&](Index at, auto read) JAXPOOL_INLINED {
      const Floats factor = read(gradient + at);
      unroll<Taps>([&](auto n)
                       JAXPOOL_INLINED { terms[n] += read(first + readings[n].at + at) * factor; });
    };
    for (Index at = 0; at < whole; at += kLanes) {
      add(at, [](const float* from) JAXPOOL_INLINED { return load(from); });
    }
    add(whole, [&](const float* from) JAXPOOL_INLINED { return rest.load(from); });
  }
  unroll<Taps>([&](auto n) JAXPOOL_INLINED {
    sums[readings[n].weight] += across_lanes(terms[n], [](Floats a, Floats b) { return a + b; });
  });
}

bool accepts(const Convolution&) { return true; }

void convolve(const Workers& all, const Convolution& c, Direction direction, const float* from,
              const float* weights, float* to) {
  const FilterTiles tiling(c, direction);
  const ImageMap& maps = tiling.maps;
  const Weights w(c, direction, weights);
  const Placement read{c.groups * w.from, maps.sources(), c.planes},
      written{c.groups * w.to, maps.targets(), c.planes};
  all.sized_for(c.products_and_moves() / kLanes).run_ranges(tiling.count(), [&](Range tiles) {
    tiling.for_each(tiles, [&](const Tile& tile) {
      const Sources sources(tile, maps, w, read, from);
      for (Index channel = 0; channel < w.to; ++channel) {
        float* image = to + written.start(tile.image, tile.group * w.to + channel);
        for (Index row = 0; row < tile.y.count(); ++row) {
          filter_row(sources, row, w.at(0, tile.group, 0, channel),
                     image + tile.row_start(maps, row) * written.step(),
                     tile.x.phases * written.step(), tile.x.count());
        }
      }
    });
  });
}

void weight_gradient(const Workers& all, const Convolution& c, const float* input,
                     const float* gradient, float* weights) {
  const Workers workers = all.sized_for(c.products_and_moves() / kLanes);
  const FilterTiles tiling(c, Direction::kForward);
  const ImageMap& maps = tiling.maps;
  const Weights w(c, Direction::kForward, weights);
  const Placement inputs{c.groups * c.inputs, maps.sources(), c.planes},
      outputs{c.groups * c.outputs, maps.targets(), c.planes};
  // More parts than threads need keep long sums accurate.
  const Index parts =
      std::min(tiling.count(), std::max(workers.balanced_jobs(), tiling.count() / c.groups / 512));
  const PartialSums sums(weights, c.weights(), parts);
  workers.run(parts, [&](Index part) {
    std::fill_n(sums.part(part), c.weights(), 0.f);
    tiling.for_each(share(tiling.count(), parts, part), [&](const Tile& tile) {
      const Sources sources(tile, maps, w, inputs, input);
      const Index width = tile.x.count(), taps = sources.readings.size();
      const Scratch in_order(outputs.step() > 1 ? tile.y.count() * width : 0);
      for (Index channel = tile.group * c.outputs; channel < (tile.group + 1) * c.outputs;
           ++channel) {
        const float* first = gradient + outputs.start(tile.image, channel) +
                             tile.row_start(maps, 0) * outputs.step();
        Index pitch = maps.x.targets * outputs.step();
        if (outputs.step() > 1) {
          for (Index row = 0; row < tile.y.count(); ++row) {
            copy_spaced(first + row * pitch, outputs.step(), in_order.data() + row * width, 1,
                        width);
          }
          first = in_order.data(), pitch = width;
        }
        for (Index run = 0, runs = ceil_div(taps, kSums); run < runs; ++run) {
          const Range some = share(taps, runs, run);
          with_constant<kSums>(some.size(), [&](auto count) {
            correlate<count>(tile, sources, &sources.readings[some.begin], first, pitch,
                             sums.part(part) + channel);
          });
        }
      }
    });
  });
  sums.add_up(workers);
}

}  // namespace

const Algorithm kFilter{accepts, convolve, weight_gradient};

}  // namespace jaxpool
