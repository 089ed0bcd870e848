// Stands in for the kernels' hardware.cuh, and for what CUDA has built in.
#pragma once

#include <math.h>

#define UNROLLED
#define ROLLED
#define __global__
#define __launch_bounds__(...)
#define __shared__ static

using Word = unsigned;

struct Index {
  unsigned x;
};
extern Index blockIdx, threadIdx;
void __syncthreads();
float __shfl_xor_sync(unsigned, float value, int apart);

inline float __uint_as_float(Word word) { return __builtin_bit_cast(float, word); }
inline Word __float_as_uint(float value) { return __builtin_bit_cast(Word, value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float quotient(float a, float b) { return a / b; }
inline float pinned(float value) { return value; }
inline float reciprocal(float value) { return 1 / value; }

inline Word __byte_perm(Word low, Word high, int digits) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  Word word = 0;
  for (int n = 0; n < 4; ++n) word |= Word(bytes >> 8 * (digits >> 4 * n & 7) & 0xff) << 8 * n;
  return word;
}

// `Format` converts one number's bits to float32 and back.
template <class Format, int Bytes, Word Infinity>
struct Emulated {
  static constexpr int kBytes = Bytes;
  static constexpr Word kOnes = ~0u >> (32 - 8 * Bytes), kEach = ~0u / kOnes;
  static constexpr Word kInfinity = Infinity * kEach, kSigns = (kOnes / 2 + 1) * kEach;

  static float widened(Word word, int half) { return Format::from(word >> 16 * half & kOnes); }
  static Word rounded(float low, float high) {
    return Format::to(low) | (Bytes == 2 ? Format::to(high) << 16 : 0);
  }
  static Word exceeds(Word a, Word b) {
    return where(a, b, [](float x, float y) { return x > y; });
  }
  static Word larger(Word a, Word b) { return kept(a, b, exceeds(a, b)); }
  static Word smaller(Word a, Word b) { return kept(a, b, exceeds(b, a)); }

 private:
  static Word where(Word a, Word b, bool (*holds)(float, float)) {
    Word mask = 0;
    for (int half = 0; half < 4 / Bytes; ++half) {
      if (holds(widened(a, half), widened(b, half))) mask |= kOnes << 16 * half;
    }
    return mask;
  }
  static Word kept(Word a, Word b, Word mask) {
    mask |= where(a, b, [](float x, float) { return x != x; });
    return (a & mask) | (b & ~mask);
  }
};

struct Single {
  static float from(Word bits) { return __uint_as_float(bits); }
  static Word to(float value) { return __float_as_uint(value); }
};
struct Brain {
  static float from(Word bits) { return __uint_as_float(bits << 16); }
  static Word to(float value) {
    Word bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};
struct Half {
  static float from(Word bits) { return __builtin_bit_cast(_Float16, (unsigned short)bits); }
  static Word to(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
};

using Float32 = Emulated<Single, 4, 0x7f800000>;
using Bfloat16 = Emulated<Brain, 2, 0x7f80>;
using Float16 = Emulated<Half, 2, 0x7c00>;
