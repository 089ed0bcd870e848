// Elementary functions, within a few units in the last place. NaN gives NaN.
#pragma once

#include <cmath>

#include "simd/simd.h"

namespace jaxpool {

// The coefficients start with the constant.
template <size_t N>
JAXPOOL_INLINE Floats polynomial(Floats x, const float (&coefficients)[N]) {
  Floats sum = splat(coefficients[N - 1]);
  unroll<N - 1>([&](auto n) JAXPOOL_INLINED { sum = sum * x + coefficients[N - 2 - n]; });
  return sum;
}

JAXPOOL_INLINE Floats with_sign_of(Floats x, Floats positive) {
  return Floats(Ints(positive) | (Ints(x) & INT32_MIN));
}

// x is n * log(2) + rest. Below 2e-38 its exponential is 0, where XLA's is about to be flushed.
struct Exponential {
  Floats half_power, rest;  // 2^n itself may be no float

  JAXPOOL_INLINE explicit Exponential(Floats x) {
    using Bits = uint32_t __attribute__((vector_size(sizeof(Floats))));
    constexpr float kRounder = 0x1.8p23f + 126;  // leaves the biased exponent in the last bits
    x = minimum(splat(89), maximum(splat(-87.3f), x));
    const Floats shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
    rest = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    half_power = Floats(Bits(shifted) << 23);
  }
};

JAXPOOL_INLINE Floats exp(Floats x) {
  const Exponential e(x);
  return e.half_power * polynomial(e.rest, {2.f, 1.99999940f, 0.999983013f, 0.333352745f,
                                            0.0837959498f, 0.0165806133f});
}

JAXPOOL_INLINE Floats expm1(Floats x) {
  const Exponential e(x);
  const Floats r = e.rest;
  const Floats near =
      r + r * r * polynomial(r, {1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f});
  return e.half_power == 0.5f ? near : (2 + 2 * near) * e.half_power - 1;
}

JAXPOOL_INLINE Floats logistic(Floats x) { return 1 / (1 + exp(-x)); }

JAXPOOL_INLINE Floats silu(Floats x) { return x / (1 + exp(-x)); }

// 1 + tanh(u) is twice the logistic of 2u.
JAXPOOL_INLINE Floats gelu_by_tanh(Floats x) {
  constexpr float kScale = -1.59576912f;
  return x / (1 + exp(x * (kScale + kScale * 0.044715f * (x * x))));
}

JAXPOOL_INLINE Floats tanh(Floats x) {
  const Floats grown = expm1(2 * minimum(splat(10), magnitude(x)));
  return with_sign_of(x, magnitude(grown / (grown + 2)));
}

// With x = 2^n * m and m near 1, log(m) is a short series in (m - 1) / (m + 1).
JAXPOOL_INLINE Floats log(Floats x) {
  const Ints bits = Ints(x) & INT32_MAX, steps = (bits - 0x3f3504f3) & ~0x7fffff;
  const Floats m = Floats(bits - steps), s = (m - 1) / (m + 1);
  const Floats result = __builtin_convertvector(steps >> 23, Floats) * 0.693147181f +
                        s * polynomial(s * s, {2.f, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f});
  return x > 0 ? (x < INFINITY ? result : x) : x == 0 ? splat(-INFINITY) : splat(NAN);
}

// The quotient undoes the rounding of 1 + x.
JAXPOOL_INLINE Floats log1p(Floats x) {
  const Floats sum = 1 + x;
  return ((sum == 1) | (sum == INFINITY)) ? x : log(sum) * (x / (sum - 1));
}

// erfc(z) / exp(-z^2), for t = 2 / (2 + z). The polynomials are fits of the relative error.
JAXPOOL_INLINE Floats scaled_erfc(Floats t) {
  return t * polynomial(t - 0.5f,
                        {0.510791361f, 0.687160969f, 0.558939397f, 0.145739779f, -0.171872243f,
                         -0.102973051f, 0.0953377485f, 0.0481387228f, -0.0588906072f});
}

JAXPOOL_INLINE Floats erfc(Floats x) {
  const Floats tail = exp(-x * x) * scaled_erfc(2 / (2 + magnitude(x)));
  return x < 0 ? 2 - tail : tail;
}

JAXPOOL_INLINE Floats gelu(Floats x) {
  constexpr float kRootOfEight = 2.82842712f;
  const Floats half = 0.5f * x;
  const Floats tail = exp(-half * x) * scaled_erfc(kRootOfEight / (kRootOfEight + magnitude(x)));
  return half * (x > 0 ? 2 - tail : tail);
}

JAXPOOL_INLINE Floats erf(Floats x) {
  const Floats near =
      x * polynomial(x * x, {1.12837917f, -0.376126256f, 0.112835823f, -0.0268536926f,
                             0.00518810065f, -0.000800819734f, 7.84726573e-05f});
  return magnitude(x) < 1 ? near : with_sign_of(x, magnitude(1 - erfc(magnitude(x))));
}

}  // namespace jaxpool
