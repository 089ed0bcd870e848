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

// `add_product` is a warp's: it adds 16x16 times 16x8 numbers, which its threads hold in turn.
#define PAIRED_INSTRUCTIONS(type, pair)                                            \
  static Word rounded(float low, float high) {                                     \
    Word word;                                                                     \
    asm("cvt.rn." pair ".f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));     \
    return word;                                                                   \
  }                                                                                \
  static void add_product(float (&sums)[4], const Word(&a)[4], Word b0, Word b1) { \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                     \
        ".f32 "                                                                    \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));           \
  }                                                                                \
  static Word larger(Word a, Word b) {                                             \
    asm("max.NaN." pair " %0, %0, %1;" : "+r"(a) : "r"(b));                        \
    return a;                                                                      \
  }                                                                                \
  static Word smaller(Word a, Word b) {                                            \
    asm("min.NaN." pair " %0, %0, %1;" : "+r"(a) : "r"(b));                        \
    return a;                                                                      \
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
  PAIRED_INSTRUCTIONS("bf16", "bf16x2")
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
  PAIRED_INSTRUCTIONS("f16", "f16x2")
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

// Starts to copy 16 bytes to shared memory, or zeros if they are not `wanted`.
inline void copy_later(void* shared, const void* source, bool wanted) {
  const unsigned target = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(wanted ? 16 : 0)
               : "memory");
}

// Ends a group of such copies. A thread can wait for all its groups but the last `Pending`.
inline void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// A warp loads four matrices of 8x8 halves, each thread pointing at one row. Thread `t` gets of
// each the numbers in column `t / 4`, from row `t % 4 * 2` and the next.
inline void load_transposed(Word (&words)[4], const void* row) {
  const unsigned source = __cvta_generic_to_shared(row);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(source)
               : "memory");
}
