// Where the points of a grid lie on an image, a vector of them at a time.
#pragma once

#include "sampling/sampling.h"
#include "simd/simd.h"

namespace jaxpool {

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

  JAXPOOL_INLINE void place(const Grid& g, Index image, Index first) {
    count = std::min(kLanes, g.points - first);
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

}  // namespace jaxpool
