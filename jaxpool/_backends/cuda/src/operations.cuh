// The operations of a fused pass. Truth is 0 or 1.
//
// No product is left for the compiler to fuse with a sum, so a term that two passes compute has the
// same bits in both.
#pragma once

#include "geometry.cuh"

namespace op {

inline float add(float a, float b) { return a + b; }
inline float sub(float a, float b) { return a - b; }
inline float mul(float a, float b) { return __fmul_rn(a, b); }
inline float div(float a, float b) { return quotient(a, b); }
inline float mul_add(float a, float b, float c) { return fmaf(a, b, c); }
inline float max(float a, float b) {
  return __uint_as_float(Float32::larger(__float_as_uint(a), __float_as_uint(b)));
}
inline float min(float a, float b) {
  return __uint_as_float(Float32::smaller(__float_as_uint(a), __float_as_uint(b)));
}

inline float lt(float a, float b) { return a < b; }
inline float le(float a, float b) { return a <= b; }
inline float gt(float a, float b) { return a > b; }
inline float ge(float a, float b) { return a >= b; }
inline float eq(float a, float b) { return a == b; }
inline float ne(float a, float b) { return a != b; }
inline float select(float which, float yes, float no) { return which != 0 ? yes : no; }

// The bounds are constants, so the tests of them are made while compiling.
inline float clamp(float x, float low, float high) {
  const float infinity = __uint_as_float(Float32::kInfinity);
  if (low > -infinity) x = max(x, low);
  return high < infinity ? min(x, high) : x;
}
// A `high` of NaN is no bound.
inline float within(float x, float yes, float low, float high) {
  return x > low && !(x >= high) ? yes : 0;
}

inline float neg(float x) { return -x; }
inline float abs(float x) { return fabsf(x); }
inline float sqrt(float x) { return sqrtf(x); }
inline float exp(float x) { return expf(x); }
inline float expm1(float x) { return expm1f(x); }
inline float log(float x) { return logf(x); }
inline float log1p(float x) { return log1pf(x); }
inline float tanh(float x) { return tanhf(x); }
inline float logistic(float x) { return quotient(1, 1 + expf(-x)); }
inline float erf(float x) { return erff(x); }
inline float erfc(float x) { return erfcf(x); }

inline float to_bfloat16(float x) { return __uint_as_float(Bfloat16::rounded(0, x)); }
inline float to_float16(float x) { return Float16::widened(Float16::rounded(x, 0), 0); }

}  // namespace op
