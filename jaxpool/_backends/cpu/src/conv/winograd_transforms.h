// Winograd's F(4, 3) along one axis: 6 products give 4 outputs of a 3-tap filter.
//
// With B, G and A as matrices, outputs = A' ((B' inputs) * (G weights)). The polynomials are
// evaluated at 0, +-kA, +-kB and infinity; these points round several times less than +-1 and +-2.
#pragma once

#include "simd/simd.h"

namespace jaxpool::winograd {

constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;
constexpr float kScale0 = 1 / (kA2 * kB2);
constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2)), kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

template <int N>
using Line = std::array<Floats, N>;

// B'
struct FromInputs {
  static constexpr int kFrom = 6, kTo = 6;
  static JAXPOOL_INLINE Line<6> apply(const Line<6>& d) {
    const Floats even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
    const Floats even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
    return {kA2 * kB2 * d[0] + (d[4] - (kA2 + kB2) * d[2]),
            even_a + kA * odd_a,
            even_a - kA * odd_a,
            even_b + kB * odd_b,
            even_b - kB * odd_b,
            kA2 * kB2 * d[1] + (d[5] - (kA2 + kB2) * d[3])};
  }
};

// G
struct FromWeights {
  static constexpr int kFrom = 3, kTo = 6;
  static JAXPOOL_INLINE Line<6> apply(const Line<3>& w) {
    const Floats a = kScaleA * (w[0] + kA2 * w[2]), b = kScaleB * (w[0] + kB2 * w[2]);
    return {kScale0 * w[0],          a + kScaleA * kA * w[1], a - kScaleA * kA * w[1],
            b + kScaleB * kB * w[1], b - kScaleB * kB * w[1], w[2]};
  }
};

// A'
struct ToOutputs {
  static constexpr int kFrom = 6, kTo = 4;
  static JAXPOOL_INLINE Line<4> apply(const Line<6>& m) {
    const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4],
                 odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, kA * odd_a + kB * odd_b, kA2 * even_a + kB2 * even_b,
            kA2 * kA * odd_a + (kB2 * kB * odd_b + m[5])};
  }
};

// A, for the weights' gradient
struct FromOutputs {
  static constexpr int kFrom = 4, kTo = 6;
  static JAXPOOL_INLINE Line<6> apply(const Line<4>& g) {
    const Floats even_a = g[0] + kA2 * g[2], odd_a = g[1] + kA2 * g[3];
    const Floats even_b = g[0] + kB2 * g[2], odd_b = g[1] + kB2 * g[3];
    return {
        g[0], even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b,
        g[3]};
  }
};

// G', likewise
struct ToWeights {
  static constexpr int kFrom = 6, kTo = 3;
  static JAXPOOL_INLINE Line<3> apply(const Line<6>& u) {
    const Floats a = kScaleA * (u[1] + u[2]), b = kScaleB * (u[3] + u[4]);
    return {kScale0 * u[0] + a + b, kScaleA * kA * (u[1] - u[2]) + kScaleB * kB * (u[3] - u[4]),
            kA2 * a + (kB2 * b + u[5])};
  }
};

// For tiles that take direct sums
template <int Side>
struct Unchanged {
  static constexpr int kFrom = Side, kTo = Side;
  static JAXPOOL_INLINE Line<Side> apply(const Line<Side>& values) { return values; }
};

// The transform along both axes of a square: `read(row, column)`, `write(row, column, value)`.
template <class Transform, class Read, class Write>
JAXPOOL_INLINE void transform(Read&& read, Write&& write) {
  constexpr int kFrom = Transform::kFrom, kTo = Transform::kTo;
  Line<kTo> columns[kFrom];
  unroll<kFrom>([&](auto j) JAXPOOL_INLINED {
    Line<kFrom> column;
    unroll<kFrom>([&](auto i) JAXPOOL_INLINED { column[i] = read(i, j); });
    columns[j] = Transform::apply(column);
  });
  unroll<kTo>([&](auto i) JAXPOOL_INLINED {
    Line<kFrom> row;
    unroll<kFrom>([&](auto j) JAXPOOL_INLINED { row[j] = columns[j][i]; });
    const Line<kTo> result = Transform::apply(row);
    unroll<kTo>([&](auto j) JAXPOOL_INLINED { write(i, j, result[j]); });
  });
}

}  // namespace jaxpool::winograd
