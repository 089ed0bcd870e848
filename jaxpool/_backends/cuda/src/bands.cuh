// One output of a resized axis, as a weighted sum over a band of neighbouring inputs.
#pragma once

#include "geometry.cuh"

// A table is (quads, outputs). An output's words are its first input and then its weights.
using Quad = Memory<16>;
template <class Axis>
constexpr int kQuads = ceil_div(Axis::kWindow + 1, 4);

// An array whose resized axis moves by `Step` numbers.
template <class Type, int Lanes, int Step>
struct Lines {
  using Vector = Memory<Lanes * Type::kBytes>;
  static constexpr int kPerWord = 4 / Type::kBytes;

  template <class Add>
  static void read(const void* array, int place, int tap, Add add) {
    const char* first = static_cast<const char*>(array) + (long long)place * Type::kBytes;
    const Vector vector = reinterpret_cast<const Vector*>(first)[(long long)tap * (Step / Lanes)];
    UNROLLED for (int n = 0; n < Lanes; ++n) {
      add(n, Type::widened(vector.words[n / kPerWord], n % kPerWord));
    }
  }
  static void write(void* array, int place, const float (&numbers)[Lanes]) {
    Vector vector;
    UNROLLED for (int n = 0; n < Lanes; n += kPerWord) {
      vector.words[n / kPerWord] = Type::rounded(numbers[n], numbers[lesser(n + 1, Lanes - 1)]);
    }
    *reinterpret_cast<Vector*>(static_cast<char*>(array) + (long long)place * Type::kBytes) =
        vector;
  }
};

// Makes `Lanes` numbers on each of `Count` lines, which share the weights. `source(n)` is the place
// of input 0 on line `n`, and `target(n)` that of the output.
template <class Axis, class From, class To, int Lanes, int Step, int Count, class Source,
          class Target>
void weigh(const Quad* band, const void* from, Source source, void* to, Target target) {
  using Input = Lines<From, Lanes, Step>;
  Quad quads[kQuads<Axis>];
  UNROLLED for (int q = 0; q < kQuads<Axis>; ++q) quads[q] = band[q * Axis::kOutputs];
  const int first = quads[0].words[0] * Step;
  float sums[Count][Lanes] = {}, total = 0;
  UNROLLED for (int tap = 0; tap < Axis::kWindow; ++tap) {
    const float weight = __uint_as_float(quads[(tap + 1) / 4].words[(tap + 1) % 4]);
    UNROLLED for (int n = 0; n < Count; ++n) {
      Input::read(from, source(n) + first, tap,
                  [&](int lane, float number) { sums[n][lane] += weight * number; });
    }
  }
  UNROLLED for (int n = 0; n < Count * Lanes; ++n) total += sums[n / Lanes][n % Lanes];
  // A tap with no weight must spread no NaN. Testing each would make its load wait for its weight.
  if (total != total) {
    UNROLLED for (int n = 0; n < Count * Lanes; ++n) sums[n / Lanes][n % Lanes] = 0;
    ROLLED for (int tap = 0; tap < Axis::kWindow; ++tap) {
      const float weight =
          __uint_as_float(band[(tap + 1) / 4 * Axis::kOutputs].words[(tap + 1) % 4]);
      if (weight == 0) continue;
      UNROLLED for (int n = 0; n < Count; ++n) {
        Input::read(from, source(n) + first, tap,
                    [&](int lane, float number) { sums[n][lane] += weight * number; });
      }
    }
  }
  UNROLLED for (int n = 0; n < Count; ++n) Lines<To, Lanes, 0>::write(to, target(n), sums[n]);
}
