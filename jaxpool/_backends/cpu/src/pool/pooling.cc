// Pooling and its gradients, as reductions over strips.

#include <limits>

#include "kernels.h"
#include "pool/planes.h"
#include "pool/strips.h"

namespace jaxpool {
namespace {

// Arrays of one image size, at one vector of channels. Those that a step lacks are null.
struct Arrays {
  const float* from;
  const uint8_t* from_taps;
  float* to;
  uint8_t* to_taps;
};

template <class Access>
struct Step {
  Arrays arrays;
  Index channel;
  Access lanes;
  int32_t sign;  // the sign bit, which makes a minimum a maximum, or 0

  static bool next_pass() { return false; }
  static Floats tap(Index number) {
    return __builtin_convertvector(int32_t(number) - Ints{}, Floats);
  }
  Floats signed_as_needed(Floats v) const { return Floats(Ints(v) ^ sign); }
  JAXPOOL_INLINE Floats read(Index offset) const {
    return lanes.load(arrays.from + channel + offset);
  }
  JAXPOOL_INLINE void write(Index offset, Floats v) const {
    lanes.store(arrays.to + channel + offset, v);
  }
};

template <class Access>
struct Sum : Step<Access> {
  static constexpr int kWidth = 8;
  static Floats start() { return Floats{}; }
  static void add(Floats& sum, Floats value, Floats) { sum += value; }
};

template <class Access>
struct Extreme : Step<Access> {
  static constexpr int kWidth = 8;
  static Floats start() { return splat(-std::numeric_limits<float>::infinity()); }
  JAXPOOL_INLINE Floats read(Index offset) const {
    return this->signed_as_needed(Step<Access>::read(offset));
  }
  static void add(Floats& best, Floats value, Floats) { best = larger(value, best); }
  JAXPOOL_INLINE void write(Index offset, Floats best) const {
    Step<Access>::write(offset, this->signed_as_needed(best));
  }
};

struct Tapped {
  Floats value, tap;
};

// Taps come last first, so a tie or a NaN takes the lead, and nothing else takes it from a NaN.
template <class Access>
struct Winner : Extreme<Access> {
  static constexpr int kWidth = kRegisters / 4;
  static Tapped start() { return {Extreme<Access>::start(), Floats{}}; }
  static void add(Tapped& best, Floats value, Floats tap) {
    const auto keeps = trails(value, best.value);
    best = {choose(keeps, best.value, value), choose(keeps, best.tap, tap)};
  }
  JAXPOOL_INLINE void write(Index offset, Tapped best) const {
    Extreme<Access>::write(offset, best.value);
    this->lanes.store(this->arrays.to_taps + this->channel + offset, best.tap);
  }
};

template <class Access>
struct Scatter : Sum<Access> {
  JAXPOOL_INLINE Tapped read(Index offset) const {
    return {Step<Access>::read(offset),
            this->lanes.load(this->arrays.from_taps + this->channel + offset)};
  }
  static void add(Floats& sum, Tapped source, Floats tap) {
    sum = source.tap == tap ? sum + source.value : sum;
  }
};

// Writing a target twice does no harm, so the last vector overlaps the one before it. Only fewer
// channels than lanes need partial accesses, and where those branch they are not unrolled.
template <template <class> class Vector, class Access>
struct EachChannel : Arrays {
  static constexpr int kWidth = std::is_same_v<Access, AllLanes> ? Vector<Access>::kWidth : 1;
  static constexpr int kLongestRun = 3;
  Index channels;
  int32_t sign;

  template <class Some, class Use>
  static JAXPOOL_INLINE void with_writer(const Some& v, Use&& use) {
    use([&](Index offset, auto state) JAXPOOL_INLINED { v.write(offset, state); });
  }

  Index vectors() const { return ceil_div(channels, kLanes); }
  Vector<Access> vector(Index n) const {
    const Index first = std::max<Index>(std::min(n * kLanes, channels - kLanes), 0);
    return {Step<Access>{*this, first, Access(channels), sign}};
  }
};

template <template <class> class Vector>
void pool(const Workers& all, const Pooling& p, Direction direction, Arrays arrays,
          bool smallest = false) {
  const ImageMap whole(p.axes, direction);
  const int32_t sign = smallest ? std::numeric_limits<int32_t>::min() : 0;
  auto fold = [&](const Sweep& sweep, Arrays some, Index channels) {
    const Spacing spacing{channels, channels, 1};
    if (channels < kLanes)
      return reduce_windows(EachChannel<Vector, Lanes>{some, channels, sign}, sweep, spacing);
    reduce_windows(EachChannel<Vector, AllLanes>{some, channels, sign}, sweep, spacing);
  };
  const Index planes = p.batch * p.channels;
  const double readings = double(product(p.axes, &Axis::outputs)) * whole.taps();
  const Workers workers =
      all.sized_for((readings + 4. * (whole.sources() + whole.targets())) * planes / kLanes);
  if (!p.planes) {
    return workers.run_ranges(count_stretches(whole, p.batch), [&](Range stretches) {
      fold({whole, stretches}, arrays, p.channels);
    });
  }
  const Bands bands(p.axes, direction);
  workers.run_ranges(ceil_div(planes, kPlanes) * bands.count(), [&](Range jobs) {
    for (Index job = jobs.begin; job < jobs.end; ++job) {
      const Index plane = job / bands.count() * kPlanes, count = std::min(kPlanes, planes - plane);
      const Band band = bands.band(job % bands.count(), plane, count);
      const ImageMap maps(band.axes, direction);
      const Interleaved<float> sources(band.sources), targets(band.targets);
      const Interleaved<uint8_t> taps(arrays.from_taps ? band.sources : band.targets);
      if (arrays.from_taps) taps.read(arrays.from_taps);
      const Band next = bands.band(job % bands.count() + 1, plane, count);
      fold(sweep_of(maps, next.sources.in(arrays.from), band.targets.in(arrays.to)),
           {sources.read(arrays.from), taps.data(), targets.data(), taps.data()}, count);
      targets.write(arrays.to);
      if (arrays.to_taps) taps.write(arrays.to_taps);
    }
  });
}

// A window that is its whole plane is one run of memory, and needs no interleaving.
void find_in_whole_planes(const Workers& all, const Pooling& p, bool smallest, const float* input,
                          float* extremes) {
  const Index planes = p.batch * p.channels, pixels = product(p.axes, &Axis::size);
  const int32_t sign = smallest ? std::numeric_limits<int32_t>::min() : 0;
  auto better = [](Floats a, Floats b) JAXPOOL_INLINED { return larger(b, a); };
  all.sized_for(double(planes) * pixels / 4).run_ranges(planes, [&](Range some) {
    for (Index plane = some.begin; plane < some.end; ++plane) {
      // Reading an element twice does no harm, so the last vectors overlap those before them.
      auto read = [&](Index n) {
        return Floats(Ints(load(input + plane * pixels + std::min(n, pixels - kLanes))) ^ sign);
      };
      Floats best = Extreme<Lanes>::start();
      for (Index n = 0; n < pixels; n += 4 * kLanes) {
        best = better(best, better(better(read(n), read(n + kLanes)),
                                   better(read(n + 2 * kLanes), read(n + 3 * kLanes))));
      }
      const float found = across_lanes(best, better);
      extremes[plane] = smallest ? -found : found;
    }
  });
}

bool has_whole_planes(const Pooling& p) {
  auto is_whole = [](const Axis& a) {
    return a.window == a.size && a.dilation == 1 && a.before == 0 && a.outputs == 1;
  };
  return p.planes && product(p.axes, &Axis::size) >= kLanes &&
         std::all_of(p.axes.begin(), p.axes.end(), is_whole);
}

}  // namespace

void sum_windows(const Workers& workers, const Pooling& p, Direction direction, const float* from,
                 float* to) {
  pool<Sum>(workers, p, direction, {from, nullptr, to, nullptr});
}

void find_extremes(const Workers& workers, const Pooling& p, bool smallest, const float* input,
                   float* extremes, uint8_t* taps) {
  if (!taps && has_whole_planes(p))
    return find_in_whole_planes(workers, p, smallest, input, extremes);
  const auto find = taps ? pool<Winner> : pool<Extreme>;
  find(workers, p, Direction::kForward, {input, nullptr, extremes, taps}, smallest);
}

void scatter_to_winners(const Workers& workers, const Pooling& p, const float* gradient,
                        const uint8_t* taps, float* result) {
  pool<Scatter>(workers, p, Direction::kBackward, {gradient, taps, result, nullptr});
}

}  // namespace jaxpool
