// All that is written in PTX. The tests replace this file to run the kernels on a CPU.
#pragma once

#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// A word holds one float32 or two halves, the first in its low bits. `larger` and `smaller` keep
// NaN, and `exceeds` sets every bit of each number for which it holds.
using Word = unsigned;

struct Float32 {
  static constexpr int kBytes = 4;
  static constexpr Word kInfinity = 0x7f800000, kSigns = 0x80000000;

  static float widened(Word word, int) { return __uint_as_float(word); }
  static Word rounded(float value, float) { return __float_as_uint(value); }
  static Word exceeds(Word a, Word b) { return widened(a, 0) > widened(b, 0) ? ~0u : 0; }
  static Word larger(Word a, Word b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  static Word smaller(Word a, Word b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
};

#define PAIRED_INSTRUCTIONS(pair)                                              \
  static Word rounded(float low, float high) {                                 \
    Word word;                                                                 \
    asm("cvt.rn." pair ".f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low)); \
    return word;                                                               \
  }                                                                            \
  static Word larger(Word a, Word b) {                                         \
    asm("max.NaN." pair " %0, %0, %1;" : "+r"(a) : "r"(b));                    \
    return a;                                                                  \
  }                                                                            \
  static Word smaller(Word a, Word b) {                                        \
    asm("min.NaN." pair " %0, %0, %1;" : "+r"(a) : "r"(b));                    \
    return a;                                                                  \
  }

struct Bfloat16 {
  static constexpr int kBytes = 2;
  static constexpr Word kInfinity = 0x7f807f80, kSigns = 0x80008000;

  static float widened(Word word, int half) {
    return __uint_as_float(half ? word & 0xffff0000 : word << 16);
  }
  static Word exceeds(Word a, Word b) {
#if __CUDA_ARCH__ >= 900
    asm("set.gt.u32.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    return (widened(a, 0) > widened(b, 0) ? 0xffff : 0) |
           (widened(a, 1) > widened(b, 1) ? 0xffff0000 : 0);
#endif
  }
  PAIRED_INSTRUCTIONS("bf16x2")
};

struct Float16 {
  static constexpr int kBytes = 2;
  static constexpr Word kInfinity = 0x7c007c00, kSigns = 0x80008000;

  static float widened(Word word, int half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(word >> 16 * half)));
    return value;
  }
  static Word exceeds(Word a, Word b) {
    asm("set.gt.u32.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  PAIRED_INSTRUCTIONS("f16x2")
};

// Exact for powers of two, and otherwise within a unit in the last place.
inline float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Within two units in the last place, as XLA's is.
inline float quotient(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Keeps a value in a register, where the compiler would work it out again at each use.
inline float pinned(float value) {
  asm volatile("" : "+f"(value));
  return value;
}
