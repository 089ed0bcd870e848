// The terms in which a kernel's constants are stated, and arithmetic on them.
#pragma once

#include "hardware.cuh"

enum class Reduction { sum, max, min };

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a > b ? a : b; }
constexpr int floor_div(int a, int b) { return a / b - (a % b < 0); }
constexpr int ceil_div(int a, int b) { return floor_div(a + b - 1, b); }
constexpr int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }
constexpr bool within(int index, int size) { return unsigned(index) < unsigned(size); }

// What one instruction moves.
template <int Bytes>
struct alignas(Bytes) Memory {
  Word words[Bytes / 4];
};
template <>
struct Memory<2> {
  unsigned short words[1];
};
template <>
struct Memory<1> {
  unsigned char words[1];
};

// Tap `j` of output `o` reads input `o * stride - before + j * dilation`. A mean divides by the
// taps from input `CountFrom` up to `CountTo`.
template <int Size, int Window, int Stride, int Dilation, int Before, int Outputs,
          int CountFrom = 0, int CountTo = 0>
struct Axis {
  static constexpr int kSize = Size, kWindow = Window, kStride = Stride, kDilation = Dilation;
  static constexpr int kBefore = Before, kOutputs = Outputs, kSpan = (Window - 1) * Dilation + 1;
  static constexpr bool kCountsAll =
      CountFrom <= -Before && (Outputs - 1) * Stride - Before + kSpan <= CountTo;

  static constexpr int input(int output, int tap) {
    return output * Stride - Before + tap * Dilation;
  }
  static constexpr int count(int output) {
    if (kCountsAll) return Window;
    return greater(taps_below(output, CountTo) - taps_below(output, CountFrom), 1);
  }

 private:
  static constexpr int taps_below(int output, int bound) {
    return (lesser(greater(bound - input(output, 0), 0), kSpan) + Dilation - 1) / Dilation;
  }
};

// The better of two words of numbers, and the word that loses to all others.
template <class Type, Reduction Which>
struct Contest {
  static constexpr bool kMax = Which == Reduction::max;
  static constexpr Word kWorst = Type::kInfinity | (kMax ? Type::kSigns : 0);

  static Word best(Word a, Word b) { return kMax ? Type::larger(a, b) : Type::smaller(a, b); }
  static Word beats(Word a, Word b) { return kMax ? Type::exceeds(a, b) : Type::exceeds(b, a); }
};

// `sum / count`, given the reciprocal `share`. With `Exact`, a whole number comes out as one.
template <bool Exact>
float mean(float sum, float count, float share) {
  float quotient = sum * share, whole = rintf(quotient);
  return Exact && fabsf(fmaf(whole, count, -sum)) < fabsf(sum) * 0x1p-23f ? whole : quotient;
}
