// Vectors of floats. This is the only file that knows the instruction sets.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "runtime/geometry.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "The kernels need AVX-512, AVX2 or NEON."
#endif

// Loops over registers only stay in registers if everything in them is inlined.
// A sanitizer would take many minutes to instrument all those copies.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define JAXPOOL_INLINED
#else
#define JAXPOOL_INLINED __attribute__((always_inline))
#endif
#define JAXPOOL_INLINE inline JAXPOOL_INLINED

namespace jaxpool {

#if defined(__AVX512F__)
constexpr Index kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr Index kLanes = 8, kRegisters = 16;
#else
constexpr Index kLanes = 4, kRegisters = 32;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

template <int N>
using Constant = std::integral_constant<int, N>;

template <class Body, int... N>
JAXPOOL_INLINE void unroll(Body&& body, std::integer_sequence<int, N...>) {
  (body(Constant<N>()), ...);
}

// Calls `body` with the constants 0 to N - 1.
template <int N, class Body>
JAXPOOL_INLINE void unroll(Body&& body) {
  unroll(body, std::make_integer_sequence<int, N>());
}

// Calls `body` with `n`, which is from 1 to Most, as a constant.
template <int Most, class Body>
JAXPOOL_INLINE void with_constant(Index n, Body&& body) {
  if constexpr (Most > 1) {
    if (n < Most) return with_constant<Most - 1>(n, body);
  }
  body(Constant<Most>());
}

// Stepping one offset is cheaper than the table of its multiples that a compiler would spill.
JAXPOOL_INLINE void keep_in_register(Index& offset) { asm("" : "+r"(offset)); }

// In a loop that waits for another thread.
JAXPOOL_INLINE void pause() {
#if defined(__AVX2__)
  _mm_pause();
#else
  asm volatile("isb");
#endif
}

JAXPOOL_INLINE Floats splat(float value) { return value - Floats{}; }

JAXPOOL_INLINE Floats load(const float* from) {
  Floats v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

JAXPOOL_INLINE void store(float* to, Floats v) { std::memcpy(to, &v, sizeof v); }

JAXPOOL_INLINE Floats magnitude(Floats v) { return Floats(Ints(v) & INT32_MAX); }

// These two may drop a NaN.
inline constexpr auto maximum = [](Floats a, Floats b) JAXPOOL_INLINED { return a > b ? a : b; };
inline constexpr auto minimum = [](Floats a, Floats b) JAXPOOL_INLINED { return a < b ? a : b; };

JAXPOOL_INLINE Floats square_root(Floats v) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, v);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(v);
#else
  return vsqrtq_f32(v);
#endif
}

JAXPOOL_INLINE Floats round_down(Floats v) {
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xffff, v, _MM_FROUND_FLOOR);
#elif defined(__AVX2__)
  return _mm256_floor_ps(v);
#else
  return vrndmq_f32(v);
#endif
}

// AddressSanitizer does not see masked loads and stores, so it is shown their first and last lanes.
template <class T>
JAXPOOL_INLINE T* accessed(T* at, [[maybe_unused]] Index count) {
#if defined(__SANITIZE_ADDRESS__)
  [[maybe_unused]] volatile T first = at[0], last = at[count - 1];
#endif
  return at;
}

// `Lanes` loads and stores the first lanes of a vector, and touches no memory beyond them. Without
// masks that takes a branch, which `AllLanes` spares whole vectors. Bytes become floats of the same
// value. `larger` keeps NaN, `permute` picks lanes by number, and `zip` interleaves two vectors in
// place.
#if defined(__AVX512F__)

class Lanes {
 public:
  explicit Lanes(Index count) : mask_((1u << std::min(count, kLanes)) - 1) {}
  Floats load(const float* from) const {
    return _mm512_maskz_loadu_ps(mask_, accessed(from, count()));
  }
  void store(float* to, Floats v) const { _mm512_mask_storeu_ps(accessed(to, count()), mask_, v); }
  Floats load(const uint8_t* from) const {
    const __m128i bytes = _mm_maskz_loadu_epi8(mask_, accessed(from, count()));
    return __builtin_convertvector(Ints(_mm512_maskz_cvtepu8_epi32(mask_, bytes)), Floats);
  }
  void store(uint8_t* to, Floats v) const {
    const __m512i numbers = __m512i(__builtin_convertvector(v, Ints));
    _mm_mask_storeu_epi8(accessed(to, count()), mask_, _mm512_maskz_cvtepi32_epi8(mask_, numbers));
  }

 private:
  Index count() const { return __builtin_popcount(mask_); }

  __mmask16 mask_;
};

using AllLanes = Lanes;

// Whether `value` is a number, and `best` is larger or NaN.
JAXPOOL_INLINE __mmask16 trails(Floats value, Floats best) {
  return _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(value, value, _CMP_ORD_Q), value, best,
                                 _CMP_NGE_UQ);
}
JAXPOOL_INLINE Floats choose(__mmask16 first, Floats a, Floats b) {
  return _mm512_mask_mov_ps(b, first, a);
}
JAXPOOL_INLINE Floats larger(Floats value, Floats best) {
  return choose(trails(value, best), best, value);
}

JAXPOOL_INLINE Floats permute(Floats v, Ints lanes) {
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(lanes), v);
}

JAXPOOL_INLINE void zip(Floats& a, Floats& b) {
  const Ints low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  const Floats first = _mm512_permutex2var_ps(a, __m512i(low), b);
  b = _mm512_permutex2var_ps(a, __m512i(low + 8), b);
  a = first;
}

#else

struct AllLanes {
  explicit AllLanes(Index) {}
  static Floats load(const float* from) { return jaxpool::load(from); }
  static void store(float* to, Floats v) { jaxpool::store(to, v); }

#if defined(__AVX2__)
  static Floats load(const uint8_t* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
  }
  static void store(uint8_t* to, Floats v) {
    const __m256i n = _mm256_cvttps_epi32(v);
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(n), _mm256_extracti128_si256(n, 1));
    _mm_storeu_si64(to, _mm_packus_epi16(halves, halves));
  }
#else
  static Floats load(const uint8_t* from) {
    uint32_t bytes;
    std::memcpy(&bytes, from, sizeof bytes);
    return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes)))));
  }
  static void store(uint8_t* to, Floats v) {
    const uint16x4_t halves = vmovn_u32(vcvtq_u32_f32(v));
    const uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
    std::memcpy(to, &bytes, kLanes);
  }
#endif
};

class Lanes {
 public:
  explicit Lanes(Index count) : count_(std::min(count, kLanes)) {}

  template <class T>
  JAXPOOL_INLINE Floats load(const T* from) const {
    return __builtin_expect(count_ == kLanes, 1) ? AllLanes::load(from) : load_some(from);
  }

  template <class T>
  JAXPOOL_INLINE void store(T* to, Floats v) const {
    __builtin_expect(count_ == kLanes, 1) ? AllLanes::store(to, v) : store_some(to, v);
  }

 private:
#if defined(__AVX2__)
  __m256i mask() const { return __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count_)); }
  Floats load_some(const float* from) const {
    return _mm256_maskload_ps(accessed(from, count_), mask());
  }
  void store_some(float* to, Floats v) const {
    _mm256_maskstore_ps(accessed(to, count_), mask(), v);
  }
#endif

  template <class T>
  JAXPOOL_INLINE Floats load_some(const T* from) const {
    Floats v{};
    unroll<kLanes - 1>([&](auto n) JAXPOOL_INLINED {
      if (n < count_) v[int(n)] = from[n];
    });
    return v;
  }

  template <class T>
  JAXPOOL_INLINE void store_some(T* to, Floats v) const {
    unroll<kLanes - 1>([&](auto n) JAXPOOL_INLINED {
      if (n < count_) to[n] = T(v[int(n)]);
    });
  }

  Index count_;
};

JAXPOOL_INLINE Ints trails(Floats value, Floats best) {
  return ~(value >= best) & (value == value);
}
JAXPOOL_INLINE Floats choose(Ints first, Floats a, Floats b) { return first ? a : b; }

#if defined(__AVX2__)
// The instruction gives `best` if either is NaN, and a true comparison has a NaN's bits.
JAXPOOL_INLINE Floats larger(Floats value, Floats best) {
  return Floats(Ints(_mm256_max_ps(value, best)) | (value != value));
}

JAXPOOL_INLINE Floats permute(Floats v, Ints lanes) {
  return _mm256_permutevar8x32_ps(v, __m256i(lanes));
}

// Within each half, since crossing between them is slow.
JAXPOOL_INLINE void zip(Floats& a, Floats& b) {
  const Floats first = _mm256_unpacklo_ps(a, b);
  b = _mm256_unpackhi_ps(a, b);
  a = first;
}
#else
JAXPOOL_INLINE Floats larger(Floats value, Floats best) { return vmaxq_f32(value, best); }

JAXPOOL_INLINE Floats permute(Floats v, Ints lanes) {
  return Floats(vqtbl1q_u8(uint8x16_t(v), uint8x16_t(lanes * 0x04040404 + 0x03020100)));
}

JAXPOOL_INLINE void zip(Floats& a, Floats& b) {
  const Floats first = vzip1q_f32(a, b);
  b = vzip2q_f32(a, b);
  a = first;
}
#endif
#endif

// Transposes squares of `Side` vectors. Each round of zips rotates the bits of (row, lane) by one.
template <int Side>
JAXPOOL_INLINE void zip_rounds(Floats* rows) {
  unroll<__builtin_ctz(Side)>([&](auto) JAXPOOL_INLINED {
    Floats zipped[Side];
    unroll<Side / 2>([&](auto n) JAXPOOL_INLINED {
      zipped[2 * n] = rows[n], zipped[2 * n + 1] = rows[n + Side / 2];
      zip(zipped[2 * n], zipped[2 * n + 1]);
    });
    unroll<Side>([&](auto n) JAXPOOL_INLINED { rows[n] = zipped[n]; });
  });
}

JAXPOOL_INLINE void transpose_square(Floats (&rows)[kLanes]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  zip_rounds<4>(rows), zip_rounds<4>(rows + 4);
  unroll<4>([&](auto n) JAXPOOL_INLINED {
    const Floats low = _mm256_permute2f128_ps(rows[n], rows[n + 4], 0x20);
    rows[n + 4] = _mm256_permute2f128_ps(rows[n], rows[n + 4], 0x31);
    rows[n] = low;
  });
#else
  zip_rounds<kLanes>(rows);
#endif
}

template <class Combine>
JAXPOOL_INLINE float across_lanes(Floats v, Combine&& combine) {
  unroll<__builtin_ctz(kLanes)>([&](auto round) JAXPOOL_INLINED {
    Ints partners;
    unroll<kLanes>([&](auto n) JAXPOOL_INLINED { partners[int(n)] = n ^ (1 << round); });
    v = combine(v, permute(v, partners));
  });
  return v[0];
}

// Lane n combines the lanes of vector n. The vectors are spent.
template <class Combine>
JAXPOOL_INLINE Floats across_each(Floats (&vectors)[kLanes], Combine&& combine) {
  transpose_square(vectors);
  Floats all = vectors[0];
  unroll<kLanes - 1>([&](auto n) JAXPOOL_INLINED { all = combine(all, vectors[n + 1]); });
  return all;
}

template <class Offset, int... N>
JAXPOOL_INLINE Floats gather(const float* from, Offset offset, std::integer_sequence<int, N...>) {
  return Floats{from[offset(N)]...};
}

// Lane n is `from[offset(n)]`. Single loads are faster than AMD's instruction for this.
template <class Offset>
JAXPOOL_INLINE Floats gather(const float* from, Offset offset) {
  return gather(from, offset, std::make_integer_sequence<int, kLanes>());
}

// The lanes from `count` on hold nothing of use.
JAXPOOL_INLINE Floats load_strided(const float* from, Index step, Index count) {
  if (step == 1) return Lanes(count).load(from);
  if (count == kLanes) return gather(from, [=](int n) JAXPOOL_INLINED { return n * step; });
  return gather(from, [=](int n) JAXPOOL_INLINED { return n < count ? n * step : 0; });
}

// Every `Step`th of that many vectors' floats, from number `First` on.
template <int Step, int First>
JAXPOOL_INLINE Floats deinterleaved(const float* from) {
  Ints places;
  unroll<kLanes>([&](auto n) JAXPOOL_INLINED { places[int(n)] = n * Step + First; });
  Floats result{};
  unroll<Step>([&](auto k) JAXPOOL_INLINED {
    const Floats picked = permute(load(from + k * kLanes), places & int(kLanes - 1));
    result = places >= k * int(kLanes) ? picked : result;
  });
  return result;
}

JAXPOOL_INLINE void store_strided(float* to, Index step, Index count, Floats v) {
  if (step == 1) return Lanes(count).store(to, v);
  unroll<kLanes>([&](auto n) JAXPOOL_INLINED {
    if (n < count) to[n * step] = v[int(n)];
  });
}

// Copies `count` floats, and fills the last vector written up with zeros.
JAXPOOL_INLINE void copy_to_vectors(const float* from, float* to, Index count) {
  Index n = 0;
  for (; n + kLanes <= count; n += kLanes) {
    store(to + n, load(from + n));
    keep_in_register(n);  // or the compiler calls memcpy, which is slow on short runs
  }
  if (n < count) store(to + n, Lanes(count - n).load(from + n));
}

}  // namespace jaxpool
