// Convolution whose groups fit a vector, depthwise above all, as reductions over strips.
//
// A vector holds the target channels of whole groups. Pass r over the window takes source channel
// r of each lane's group, which a permutation puts in place, so groups never mix.

#include "conv/depthwise.h"
#include "kernels.h"
#include "passes/epilogue.h"
#include "pool/planes.h"
#include "pool/strips.h"

namespace jaxpool {
namespace {

constexpr int kWidth = 8;
template <bool Depthwise>
constexpr int kLongestRun = Depthwise ? 4 : 3;

// `groups` groups of `from` source and `to` target channels. Weights are (taps, from, row), of
// which these groups have the first `groups * to` columns.
struct Grouping {
  Index groups, from, to, row, per_vector, vectors;
  Ints first_sources;

  Grouping(Index groups, Index from, Index to, Index row)
      : groups(groups),
        from(from),
        to(to),
        row(row),
        per_vector(kLanes / std::max(from, to)),
        vectors(ceil_div(groups, per_vector)) {
    for (Index lane = 0; lane < kLanes; ++lane) {
      first_sources[lane] = std::min(lane / to, per_vector - 1) * from;
    }
  }

  Spacing spacing() const { return {groups * from, groups * to, from * row}; }
  bool is_depthwise() const { return from == 1 && to == 1; }
};

// One vector of target channels, and the sources of its current pass.
template <bool Depthwise>
class Channels {
 public:
  Channels(const Grouping& g, Index number, const float* sources)
      : first_(number * g.per_vector),
        count_(std::min(g.per_vector, g.groups - first_)),
        source_lanes_(count_ * g.from),
        target_lanes_(count_ * g.to),
        sources_(sources + first_ * g.from),
        channel_(first_ * g.to),
        weight_(channel_),
        row_(g.row),
        passes_left_(g.from),
        picked_(g.first_sources) {}

  Floats read(Index offset) const {
    const Floats values = source_lanes_.load(sources_ + offset);
    return Depthwise ? values : permute(values, picked_);
  }

  bool next_pass() {
    weight_ += row_, picked_ += 1;
    return !Depthwise && --passes_left_ > 0;
  }

  const Lanes& lanes() const { return Depthwise ? source_lanes_ : target_lanes_; }
  const Lanes& target_lanes() const { return target_lanes_; }
  Index channel() const { return channel_; }
  Index weight(Index tap) const { return weight_ + tap; }

 private:
  Index first_, count_;
  Lanes source_lanes_, target_lanes_;
  const float* sources_;
  Index channel_, weight_, row_, passes_left_;
  Ints picked_;
};

// Calls `use` with a function that stores the `total` of a state at an offset.
template <class Use, class Total>
JAXPOOL_INLINE void write_with(Use&& use, const Lanes& lanes, float* result, Index channel,
                               const Affine* affine, Total total) {
  float* const to = result + channel;
  if (!affine)
    return use([&](Index at, Floats sum) JAXPOOL_INLINED { lanes.store(to + at, total(sum)); });
  affine->with_vectors([&](auto at_column) JAXPOOL_INLINED {
    const auto finished = at_column(channel, lanes);
    use([&](Index at, Floats sum)
            JAXPOOL_INLINED { lanes.store(to + at, finished(total(sum), to + at)); });
  });
}

template <bool Depthwise>
struct WeightedSums {
  static constexpr int kWidth = jaxpool::kWidth, kLongestRun = jaxpool::kLongestRun<Depthwise>;
  Grouping grouping;
  const float *from, *weights;
  float* to;
  const Affine* affine;

  struct Vector : Channels<Depthwise> {
    const float* weights;

    static Floats start() { return Floats{}; }
    Floats tap(Index number) const { return this->lanes().load(weights + this->weight(number)); }
    static void add(Floats& sum, Floats value, Floats weight) { sum += value * weight; }
  };

  template <class Use>
  JAXPOOL_INLINE void with_writer(const Vector& v, Use&& use) const {
    write_with(use, v.lanes(), to, v.channel(), affine, [](Floats sum) { return sum; });
  }

  Index vectors() const { return grouping.vectors; }
  Vector vector(Index number) const { return {{grouping, number, from}, weights}; }
};

// For groups of one target. Each lane adds up its own source, and a group's lanes meet at the end.
struct GroupSums {
  static constexpr int kWidth = jaxpool::kWidth, kLongestRun = jaxpool::kLongestRun<true>;
  Grouping grouping;
  const float *from, *weights;
  float* to;
  const Affine* affine;

  struct Vector : Channels<true> {
    const Grouping& g;
    const float* weights;

    static Floats start() { return Floats{}; }
    Floats tap(Index number) const { return lanes().load(weights + channel() * g.from + number); }
    static void add(Floats& sum, Floats value, Floats weight) { sum += value * weight; }
  };

  template <class Use>
  JAXPOOL_INLINE void with_writer(const Vector& v, Use&& use) const {
    write_with(use, v.target_lanes(), to, v.channel(), affine, [&](Floats sum) {
      Floats total{};
      for (int32_t n = 0; n < grouping.from; ++n) total += permute(sum, grouping.first_sources + n);
      return total;
    });
  }

  Index vectors() const { return grouping.vectors; }
  Vector vector(Index number) const { return {{grouping, number, from}, grouping, weights}; }
};

void convolve_strips(const Grouping& g, const Sweep& sweep, const float* from, const float* weights,
                     float* to, const Affine* affine = nullptr) {
  auto fold = [&](auto sums) { reduce_windows(sums, sweep, g.spacing()); };
  g.is_depthwise() ? fold(WeightedSums<true>{g, from, weights, to, affine})
                   : fold(WeightedSums<false>{g, from, weights, to, affine});
}

// Adds to `sums`, which are laid out as weights, each tap's sources times their targets' gradients.
template <bool Depthwise>
void correlate(const Grouping& g, const Sweep& sweep, const float* input, const float* gradient,
               float* sums) {
  with_unrolling<kWidth, kLongestRun<Depthwise>>(sweep.maps, [&, g](auto unrolled) {
    using Loops = decltype(unrolled);
    for (Strips strip(sweep, Loops::kShape, g.spacing(), g.vectors); strip.advance();) {
      for (Index number = 0; number < g.vectors; ++number) {
        strip.prefetch_share(number, input, gradient);
        Channels<Depthwise> channels(g, number, input);
        const Lanes lanes = channels.lanes();
        const float* first = gradient + strip.target_offset + channels.channel();
        Floats gradients[Loops::kWidth];
        unroll<Loops::kWidth>([&](auto m) JAXPOOL_INLINED {
          gradients[m] = m < strip.count ? lanes.load(first + m * strip.target_step) : Floats{};
        });
        do {
          Loops::for_each_run(strip, [&](auto run) JAXPOOL_INLINED {
            Floats terms[run.kLength] = {};
            auto read = [&](Index offset) JAXPOOL_INLINED { return channels.read(offset); };
            run.for_each_reading(read, [&](Floats value, auto m, auto k) JAXPOOL_INLINED {
              if (__builtin_expect(run.has_target(m), 1)) terms[k] += value * gradients[m];
            });
            unroll<run.kLength>([&](auto k) JAXPOOL_INLINED {
              float* sum = sums + channels.weight(run.tap(k));
              lanes.store(sum, lanes.load(sum) + terms[k]);
            });
          });
        } while (channels.next_pass());
      }
    }
  });
}

// Calls `job(image, first channel, grouping, band, next band)` for each band of each set of planes.
// One thread takes all the bands of those planes.
template <class Job>
void for_each_band(const Workers& workers, const Convolution& c, Direction direction, Job&& job) {
  const Bands bands(c.axes, direction);
  const Index sets = ceil_div(c.groups, kPlanes);
  workers.run_ranges(c.batch * sets, [&](Range jobs) {
    for (Index n = jobs.begin; n < jobs.end; ++n) {
      const Index image = n / sets, channel = n % sets * kPlanes;
      const Grouping g(std::min(kPlanes, c.groups - channel), 1, 1, c.groups);
      for (Index b = 0; b < bands.count(); ++b) {
        const Index plane = image * c.groups + channel;
        job(image, channel, g, bands.band(b, plane, g.groups), bands.band(b + 1, plane, g.groups));
      }
    }
  });
}

// (taps, inputs, groups, outputs) as (taps, outputs, groups, inputs).
void swap_channels(const Convolution& c, Index taps, const float* weights, float* swapped) {
  for (Index tap = 0; tap < taps; ++tap) {
    for (Index i = 0; i < c.inputs; ++i) {
      for (Index group = 0; group < c.groups; ++group) {
        for (Index o = 0; o < c.outputs; ++o) {
          swapped[((tap * c.outputs + o) * c.groups + group) * c.inputs + i] = *weights++;
        }
      }
    }
  }
}

// Calls `job` with runs of stretches, which are short enough to be in cache for an epilogue.
template <class Job>
void for_stretches(const Workers& workers, const Convolution& c, const ImageMap& maps, Job&& job) {
  constexpr Index kCached = 8192;
  workers.run_ranges(count_stretches(maps, c.batch), [&](Range all) {
    EpilogueJob epilogue(c.epilogue);
    if (!epilogue.has_rest()) return job(all);
    const Index channels = c.epilogue->columns();
    const Index runs =
        std::min(all.size(), ceil_div(targets_of(maps, all).size() * channels, kCached));
    for (Index n = 0; n < runs; ++n) {
      const Range some = share(all.size(), runs, n),
                  own{all.begin + some.begin, all.begin + some.end};
      job(own);
      epilogue.run_rest(targets_of(maps, own), {0, channels});
    }
    epilogue.finish();
  });
}

bool accepts(const Convolution& c) {
  return std::max(c.inputs, c.outputs) <= (c.planes ? 1 : kLanes);
}

void convolve(const Workers& all, const Convolution& c, Direction direction, const float* from,
              const float* weights, float* to) {
  const Workers workers = all.sized_for(c.products_and_moves() / kLanes);
  if (c.planes) {
    return for_each_band(
        workers, c, direction,
        [&](Index, Index channel, const Grouping& g, const Band& band, const Band& next) {
          const ImageMap maps(band.axes, direction);
          const Interleaved<float> sources(band.sources), targets(band.targets);
          convolve_strips(g, sweep_of(maps, next.sources.in(from), band.targets.in(to)),
                          sources.read(from), weights + channel, targets.data());
          targets.write(to);
        });
  }
  const ImageMap maps(c.axes, direction);
  if (c.inputs * c.outputs == 1 && depthwise::slides(maps))
    return depthwise::convolve(workers, c, maps, from, weights, to);
  const Affine* affine = c.epilogue ? c.epilogue->affine() : nullptr;
  if (direction == Direction::kBackward && c.inputs == 1 && c.outputs > 1) {
    const Grouping g(c.groups, c.outputs, 1, c.groups);
    return for_stretches(workers, c, maps, [&](Range stretches) {
      reduce_windows(GroupSums{g, from, weights, to, affine}, {maps, stretches}, g.spacing());
    });
  }
  const bool swaps = direction == Direction::kBackward && c.inputs * c.outputs > 1;
  const Scratch swapped(swaps ? c.weights() : 0);
  if (swaps) swap_channels(c, maps.taps(), weights, swapped.data());
  const Grouping g = swaps ? Grouping(c.groups, c.outputs, c.inputs, c.groups * c.inputs)
                           : Grouping(c.groups, c.inputs, c.outputs, c.groups * c.outputs);
  for_stretches(workers, c, maps, [&](Range stretches) {
    convolve_strips(g, {maps, stretches}, from, swaps ? swapped.data() : weights, to, affine);
  });
}

void weight_gradient(const Workers& all, const Convolution& c, const float* input,
                     const float* gradient, float* weights) {
  const Workers workers = all.sized_for(c.products_and_moves() / kLanes);
  const ImageMap maps(c.axes, Direction::kForward);
  const Index stretches = count_stretches(maps, c.batch);
  // More parts than threads need keep long sums accurate.
  const Index parts =
      c.planes ? c.batch : std::min(stretches, std::max(workers.balanced_jobs(), stretches / 512));
  const PartialSums sums(weights, c.weights(), parts);
  if (c.planes) {
    for (Index n = 0; n < parts; ++n) std::fill_n(sums.part(n), c.weights(), 0.f);
    for_each_band(
        workers, c, Direction::kForward,
        [&](Index image, Index channel, const Grouping& g, const Band& band, const Band& next) {
          const ImageMap some(band.axes, Direction::kForward);
          const Interleaved<float> inputs(band.sources), outputs(band.targets);
          correlate<true>(g, sweep_of(some, next.sources.in(input), next.targets.in(gradient)),
                          inputs.read(input), outputs.read(gradient), sums.part(image) + channel);
        });
  } else {
    const Grouping g(c.groups, c.inputs, c.outputs, c.groups * c.outputs);
    const auto add = g.is_depthwise() ? correlate<true> : correlate<false>;
    workers.run(parts, [&](Index n) {
      std::fill_n(sums.part(n), c.weights(), 0.f);
      add(g, {maps, share(stretches, parts, n)}, input, gradient, sums.part(n));
    });
  }
  sums.add_up(workers);
}

}  // namespace

const Algorithm kSmallGroups{accepts, convolve, weight_gradient, true};

}  // namespace jaxpool
