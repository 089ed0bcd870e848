// Stands in for the kernels' hardware.cuh, and for what CUDA has built in.
#pragma once

#include <math.h>
#include <stddef.h>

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
// What each thread of this one's warp gave. All threads of a block take part.
const void* const* in_warp(const void* mine);

inline float __shfl_xor_sync(unsigned, float value, int apart) {
  const float other = *static_cast<const float*>(in_warp(&value)[threadIdx.x % 32 ^ apart]);
  __syncthreads();
  return other;
}

inline void load_transposed(Word (&words)[4], const void* row) {
  const auto rows = reinterpret_cast<const unsigned short* const*>(in_warp(row));
  const int lane = threadIdx.x % 32;
  for (int n = 0, k = lane % 4 * 2; n < 4; ++n, k += 8) {
    words[n] = rows[k][lane / 4] | Word(rows[k + 1][lane / 4]) << 16;
  }
  __syncthreads();
}

// A copy spoils its target at once, and arrives as late as it may.
void copy_later(void* shared, const void* source, bool wanted);
void close_copies();
void await_copies(int pending);
template <int Pending>
void await_copies() {
  await_copies(Pending);
}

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

  static void add_product(float (&sums)[4], const Word (&a)[4], Word b0, Word b1) {
    const Word mine[] = {a[0], a[1], a[2], a[3], b0, b1};
    const auto words = reinterpret_cast<const Word* const*>(in_warp(mine));
    const int lane = threadIdx.x % 32;
    for (int n = 0; n < 4; ++n) {
      for (int k = 0; k < 16; ++k) {
        const Word left = words[lane / 4 * 4 + k % 8 / 2][k / 8 * 2 + n / 2];
        const Word right = words[(lane % 4 * 2 + n % 2) * 4 + k % 8 / 2][4 + k / 8];
        sums[n] += widened(left, k % 2) * widened(right, k % 2);
      }
    }
    __syncthreads();
  }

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
