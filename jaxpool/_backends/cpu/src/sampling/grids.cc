// Sampling on a grid, and its gradients. A vector holds neighbouring points of one channel.

#include "sampling/sampling.h"
#include "simd/simd.h"

namespace jaxpool {
namespace {

constexpr float kFar = 1 << 30;

JAXPOOL_INLINE Floats as_floats(Ints v) { return __builtin_convertvector(v, Floats); }

// It gives 0 for NaN.
JAXPOOL_INLINE Ints floor_of(Floats v) {
  return __builtin_convertvector(round_down(Floats(Ints(v) & (v == v))), Ints);
}

// Moves places onto the image as the padding says, and multiplies `slope` by the derivative.
JAXPOOL_INLINE Floats on_image(const Grid& g, float size, Floats place, Floats& slope) {
  if (g.padding == GridPadding::kZeros) return place;
  if (g.padding == GridPadding::kReflection) {
    const float edge = g.align_corners ? 0 : -0.5f;
    const float span = g.align_corners ? std::max(size - 1, 1.f) : size;
    Floats phase = place - edge;
    phase -= as_floats(floor_of(phase / (2 * span))) * (2 * span);
    slope = phase < span ? slope : -slope;
    place = edge + magnitude(phase < span ? phase : 2 * span - phase);
  }
  slope = ((place <= 0) | (place >= size - 1)) ? 0 : slope;
  return place <= 0 ? 0 : place >= size - 1 ? size - 1 : place;
}

// The taps along one axis, with their weights' derivatives. Those outside read pixel 0.
template <int Taps>
struct AxisTaps {
  Ints pixels[Taps];
  Floats weights[Taps], slopes[Taps];

  JAXPOOL_INLINE void place(const Grid& g, int32_t size, Floats coordinate) {
    const float scale = (size - g.align_corners) / 2.f;
    Floats at = (coordinate + 1) * scale - (g.align_corners ? 0 : 0.5f), slope = splat(scale);
    at = minimum(splat(kFar), maximum(splat(-kFar), at));  // in this order, they keep a NaN
    if (Taps < 4) at = on_image(g, size, at, slope);
    const Ints before = floor_of(at);
    const Floats beyond = at - as_floats(before);
    unroll<Taps>([&](auto t) JAXPOOL_INLINED {
      Ints pixel = before + int(t);
      Floats weight = t ? beyond : 1 - beyond, rise = t ? slope : -slope;
      if constexpr (Taps == 1) {
        pixel -= (beyond > 0.5f) | ((beyond == 0.5f) & ((before & 1) != 0));
        weight = beyond == beyond ? 1 : beyond, rise = Floats{};
      } else if constexpr (Taps == 4) {
        pixel = floor_of(on_image(g, size, as_floats(pixel - 1), rise));
        const Floats near = t < 2 ? beyond : 1 - beyond, far = 1 - near;
        const bool is_outer = t == 0 || t == 3;
        weight = is_outer ? -0.75f * near * far * far : (1.25f * near - 2.25f) * near * near + 1;
        rise = is_outer ? -0.75f * far * (1 - 3 * near) : (3.75f * near - 4.5f) * near;
        rise *= t < 2 ? slope : -slope;
      }
      const Ints inside = (pixel >= 0) & (pixel < size);
      pixels[t] = pixel & inside, weights[t] = Floats(Ints(weight) & inside),
      slopes[t] = Floats(Ints(rise) & inside);
    });
  }
};

// Zero times NaN would carry a NaN to points that never read it.
JAXPOOL_INLINE Floats weighted(Floats values, Floats weights) {
  return weights * Floats(Ints(values) & (weights != 0));
}

// The steps between an array's channels, and between its pixels.
struct Steps {
  Index channel, pixel;
  Steps(const Grid& g, Index pixels)
      : channel(g.planes ? pixels : 1), pixel(g.planes ? 1 : g.channels) {}
};

// Up to a vector of points, and all of their taps.
template <int Axes, int Taps>
struct Points {
  static constexpr int kTaps = Taps * Taps * (Axes == 3 ? Taps : 1);
  static constexpr int digit(int tap, int axis) {
    return axis ? digit(tap / Taps, axis - 1) : tap % Taps;
  }

  Index count;
  AxisTaps<Taps> axes[Axes];
  int32_t offsets[kTaps][kLanes];
  Floats weights[kTaps];

  JAXPOOL_INLINE Points(const Grid& g, Index image, Index first)
      : count(std::min(kLanes, g.points - first)) {
    const float* coordinates = g.coordinates + (image * g.points + first) * Axes;
    unroll<Axes>([&](auto a) JAXPOOL_INLINED {
      axes[a].place(g, g.sizes[a],
                    count == kLanes ? deinterleaved<Axes, a>(coordinates)
                                    : load_strided(coordinates + a, Axes, count));
    });
    unroll<kTaps>([&](auto t) JAXPOOL_INLINED {
      Ints pixel{};
      unroll<Axes>([&](auto n) JAXPOOL_INLINED {
        constexpr int a = Axes - 1 - n;
        pixel = pixel * int32_t(g.sizes[a]) + axes[a].pixels[digit(t, a)];
      });
      pixel *= int32_t(Steps(g, 0).pixel);
      std::memcpy(offsets[t], &pixel, sizeof pixel);
      weights[t] = product(t, Constant<-1>());
    });
  }

  JAXPOOL_INLINE Floats read(const float* channel, int tap) const {
    return gather(channel, [&](int n) JAXPOOL_INLINED { return offsets[tap][n]; });
  }

  // A tap's weight, or its derivative `along` an axis.
  template <int Tap, int Along>
  JAXPOOL_INLINE Floats product(Constant<Tap>, Constant<Along>) const {
    Floats result = splat(1);
    unroll<Axes>([&](auto a) JAXPOOL_INLINED {
      constexpr int t = digit(Tap, a);
      result *= a == Along ? axes[a].slopes[t] : axes[a].weights[t];
    });
    return result;
  }
};

// By value, so that no store can seem to change them.
template <class Some, class Job>
void over_vectors(const Grid g, Index image, Range vectors, const Job job) {
  for (Index n = vectors.begin; n < vectors.end; ++n)
    job(Some(g, image, n * kLanes), image, n * kLanes);
}

// Calls `job(points, image, first point)` for some vectors of points.
template <class Job>
void with_points(const Grid& g, Index image, Range vectors, const Job& job) {
  auto run = [&](auto axes, auto taps) {
    over_vectors<Points<axes, taps>>(g, image, vectors, job);
  };
  if (g.taps == 4) return run(Constant<2>(), Constant<4>());
  with_constant<2>(g.taps, [&](auto taps) {
    g.count == 2 ? run(Constant<2>(), taps) : run(Constant<3>(), taps);
  });
}

Workers sized_for(const Workers& all, const Grid& g) {
  return all.sized_for(double(g.batch) * g.points * (4 + g.channels * g.taps * g.count));
}

template <class Job>
void for_all_points(const Workers& all, const Grid& g, Job&& job) {
  const Workers workers = sized_for(all, g);
  const Index vectors = ceil_div(g.points, kLanes),
              parts = ceil_div(workers.balanced_jobs(), g.batch);
  workers.run(g.batch * parts,
              [&](Index n) { with_points(g, n / parts, share(vectors, parts, n % parts), job); });
}

}  // namespace

void sample_grid(const Workers& workers, const Grid& g, const float* image, float* samples) {
  const Steps in(g, g.pixels()), out(g, g.points);
  for_all_points(workers, g, [=](const auto& p, Index number, Index first) JAXPOOL_INLINED {
    const float* from = image + number * g.pixels() * g.channels;
    float* to = samples + number * g.points * g.channels + first * out.pixel;
    for (Index c = 0; c < g.channels; ++c, from += in.channel, to += out.channel) {
      Floats sum{};
      for (int t = 0; t < p.kTaps; ++t) sum += weighted(p.read(from, t), p.weights[t]);
      store_strided(to, out.pixel, p.count, sum);
    }
  });
}

// Each job owns some pixels of an image, so sums have one order.
void spread_grid(const Workers& all, const Grid& g, const float* samples, float* image) {
  const Workers workers = sized_for(all, g);
  const Steps in(g, g.pixels()), out(g, g.points);
  const Index bands = workers.threads() / std::gcd(workers.threads(), g.batch);
  workers.run(g.batch * bands, [&](Index job) {
    const Range own = share(g.pixels(), bands, job % bands);
    float* const planes = image + job / bands * g.pixels() * g.channels;
    for (Index c = 0; c < (g.planes ? g.channels : 1); ++c)
      std::fill_n(planes + c * in.channel + own.begin * in.pixel, own.size() * in.pixel, 0.f);
    const uint32_t begin = own.begin * in.pixel, size = own.size() * in.pixel;
    auto add = [=](const auto& p, Index number, Index first) JAXPOOL_INLINED {
      const float* from = samples + number * g.points * g.channels + first * out.pixel;
      for (Index c = 0; c < g.channels; ++c, from += out.channel) {
        const Floats values = load_strided(from, out.pixel, p.count);
        float* const to = planes + c * in.channel;
        for (int t = 0; t < p.kTaps; ++t) {
          const Floats terms = weighted(values, p.weights[t]);
          const bool owns_all = bands == 1 && p.count == kLanes;
          unroll<kLanes>([&](auto n) JAXPOOL_INLINED {
            const uint32_t offset = p.offsets[t][n];
            if (owns_all || (n < p.count && offset - begin < size)) to[offset] += terms[int(n)];
          });
        }
      }
    };
    with_points(g, job / bands, {0, ceil_div(g.points, kLanes)}, add);
  });
}

void grid_gradient(const Workers& workers, const Grid& g, const float* image, const float* samples,
                   float* gradient) {
  if (g.taps == 1) return void(std::fill_n(gradient, g.batch * g.points * g.count, 0.f));
  const Steps in(g, g.pixels()), out(g, g.points);
  for_all_points(workers, g, [=](const auto& p, Index number, Index first) JAXPOOL_INLINED {
    using Own = std::decay_t<decltype(p)>;
    const float* pixels = image + number * g.pixels() * g.channels;
    const float* from = samples + number * g.points * g.channels + first * out.pixel;
    Floats dots[Own::kTaps] = {};
    for (Index c = 0; c < g.channels; ++c, pixels += in.channel, from += out.channel) {
      const Floats factors = load_strided(from, out.pixel, p.count);
      for (int t = 0; t < p.kTaps; ++t) dots[t] += weighted(p.read(pixels, t), factors);
    }
    unroll<std::extent_v<decltype(Own::axes)>>([&](auto a) JAXPOOL_INLINED {
      Floats sum{};
      unroll<Own::kTaps>([&](auto t)
                             JAXPOOL_INLINED { sum += weighted(dots[t], p.product(t, a)); });
      store_strided(gradient + (number * g.points + first) * g.count + a, g.count, p.count, sum);
    });
  });
}

}  // namespace jaxpool
