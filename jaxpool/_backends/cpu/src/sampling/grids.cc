// Sampling on a grid, and its gradients. A vector holds one point's channels if they are last and
// many, and otherwise neighbouring points of one channel.

#include "sampling/points.h"

namespace jaxpool {
namespace {

bool has_channel_vectors(const Grid& g) { return !g.planes && g.channels >= 8; }

template <class Some>
JAXPOOL_INLINE void sample_channels(const Some& p, Index channels, const float* image, float* to) {
  for (int n = 0; n < p.count; ++n, to += channels) {
    for (Index c = 0; c < channels; c += kLanes) {
      const Lanes lanes(channels - c);
      Floats sum{};
      for (int t = 0; t < p.kTaps; ++t)
        sum += weighted(lanes.load(image + p.offsets[t][n] + c), splat(p.weights[t][n]));
      lanes.store(to + c, sum);
    }
  }
}

// Onto the pixels whose offsets lie in `own`.
template <class Some>
JAXPOOL_INLINE void spread_channels(const Some& p, Index channels, const float* from, float* image,
                                    Range own) {
  for (int n = 0; n < p.count; ++n, from += channels) {
    for (int t = 0; t < p.kTaps; ++t) {
      const Index offset = p.offsets[t][n];
      const float weight = p.weights[t][n];
      if (weight == 0 || offset < own.begin || offset >= own.end) continue;
      for (Index c = 0; c < channels; c += kLanes) {
        const Lanes lanes(channels - c);
        float* const to = image + offset + c;
        lanes.store(to, lanes.load(to) + weight * lanes.load(from + c));
      }
    }
  }
}

// The same two for pixels of a few channels, which a loop over vectors would spend its time around.
constexpr int kFewChannels = 4;
using Pixel = float __attribute__((vector_size(4 * kFewChannels)));

bool has_small_pixels(const Grid& g) {
  return !g.planes && g.channels > 1 && g.channels <= kFewChannels;
}

template <int Channels>
JAXPOOL_INLINE Pixel load_pixel(const float* from) {
  return Pixel{from[0], Channels > 1 ? from[1] : 0, Channels > 2 ? from[2] : 0,
               Channels > 3 ? from[3] : 0};
}

template <int Channels>
JAXPOOL_INLINE void store_pixel(float* to, Pixel pixel) {
  unroll<Channels>([&](auto c) JAXPOOL_INLINED { to[c] = pixel[int(c)]; });
}

template <int Channels, class Some>
JAXPOOL_INLINE void sample_pixels(const Some& p, const float* image, float* to) {
  for (int n = 0; n < p.count; ++n, to += Channels) {
    Pixel sum{};
    unroll<Some::kTaps>([&](auto t) JAXPOOL_INLINED {
      const float weight = p.weights[t][n];
      if (weight != 0) sum += weight * load_pixel<Channels>(image + p.offsets[t][n]);
    });
    store_pixel<Channels>(to, sum);
  }
}

template <int Channels, class Some>
JAXPOOL_INLINE void spread_pixels(const Some& p, const float* from, float* image, uint32_t begin,
                                  uint32_t size) {
  for (int n = 0; n < p.count; ++n, from += Channels) {
    const Pixel pixel = load_pixel<Channels>(from);
    unroll<Some::kTaps>([&](auto t) JAXPOOL_INLINED {
      const uint32_t offset = p.offsets[t][n];
      const float weight = p.weights[t][n];
      if (weight != 0 && offset - begin < size)
        store_pixel<Channels>(image + offset,
                              load_pixel<Channels>(image + offset) + weight * pixel);
    });
  }
}

// For each tap, the points' sums of its pixel times their `factors`.
template <class Some>
JAXPOOL_INLINE void dot_channels(const Some& p, Index channels, const float* image,
                                 const float* factors, Floats* dots) {
  for (int t = 0; t < p.kTaps; ++t) {
    Floats sums[kLanes];
    for (int n = 0; n < kLanes; ++n) {
      Floats sum{};
      for (Index c = 0; c < channels && n < p.count; c += kLanes) {
        const Lanes lanes(channels - c);
        sum += weighted(lanes.load(image + p.offsets[t][n] + c),
                        lanes.load(factors + n * channels + c));
      }
      sums[n] = sum;
    }
    dots[t] = across_each(sums, std::plus<>());
  }
}

// By value, so that no store can seem to change them.
template <class Some, class Job>
void over_vectors(const Grid g, Index image, Range vectors, const Job job) {
  // Placing points is one long chain of operations. In a loop of their own, several overlap.
  constexpr Index kTogether = 8;
  Some placed[kTogether];
  for (Index first = vectors.begin; first < vectors.end; first += kTogether) {
    const Index count = std::min(kTogether, vectors.end - first);
    for (Index n = 0; n < count; ++n) placed[n].place(g, image, (first + n) * kLanes);
    for (Index n = 0; n < count; ++n) job(placed[n], image, (first + n) * kLanes);
  }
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
  const bool by_channels = has_channel_vectors(g);
  for_all_points(workers, g, [=](const auto& p, Index number, Index first) JAXPOOL_INLINED {
    const float* from = image + number * g.pixels() * g.channels;
    float* to = samples + number * g.points * g.channels + first * out.pixel;
    if (by_channels) return sample_channels(p, g.channels, from, to);
    if (has_small_pixels(g))
      return with_constant<kFewChannels>(
          g.channels, [&](auto c) JAXPOOL_INLINED { sample_pixels<c>(p, from, to); });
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
  const bool by_channels = has_channel_vectors(g);
  const Index bands = workers.threads() / std::gcd(workers.threads(), g.batch);
  workers.run(g.batch * bands, [&](Index job) {
    const Range own = share(g.pixels(), bands, job % bands);
    float* const planes = image + job / bands * g.pixels() * g.channels;
    for (Index c = 0; c < (g.planes ? g.channels : 1); ++c)
      std::fill_n(planes + c * in.channel + own.begin * in.pixel, own.size() * in.pixel, 0.f);
    const uint32_t begin = own.begin * in.pixel, size = own.size() * in.pixel;
    auto add = [=](const auto& p, Index number, Index first) JAXPOOL_INLINED {
      const float* from = samples + number * g.points * g.channels + first * out.pixel;
      if (by_channels)
        return spread_channels(p, g.channels, from, planes, {begin, Index(begin) + size});
      if (has_small_pixels(g))
        return with_constant<kFewChannels>(g.channels, [&](auto c) JAXPOOL_INLINED {
          spread_pixels<c>(p, from, planes, begin, size);
        });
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
  const bool by_channels = has_channel_vectors(g);
  for_all_points(workers, g, [=](const auto& p, Index number, Index first) JAXPOOL_INLINED {
    using Own = std::decay_t<decltype(p)>;
    const float* pixels = image + number * g.pixels() * g.channels;
    const float* from = samples + number * g.points * g.channels + first * out.pixel;
    Floats dots[Own::kTaps] = {};
    if (by_channels) dot_channels(p, g.channels, pixels, from, dots);
    for (Index c = 0; c < g.channels && !by_channels;
         ++c, pixels += in.channel, from += out.channel) {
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
