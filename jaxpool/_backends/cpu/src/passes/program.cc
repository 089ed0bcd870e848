#include "passes/program.h"

#include "simd/functions.h"
#include "simd/prefetch.h"

namespace jaxpool {
namespace {

constexpr int kVectors = 8;

JAXPOOL_INLINE Floats truth(Ints holds) { return Floats(holds & Ints(splat(1))); }

}  // namespace

const Index kStrip = kVectors * kLanes;

// Out of line, so that the other operations keep the accumulator in registers.
__attribute__((noinline)) void apply_function(Operation operation, float* values, Index count) {
  auto each = [=](auto function) JAXPOOL_INLINED {
    Index n = 0;
#pragma GCC unroll 2
    for (; n + kLanes <= count; n += kLanes) store(values + n, function(load(values + n)));
    if (n < count) Lanes(count - n).store(values + n, function(Lanes(count - n).load(values + n)));
  };
#define JAXPOOL_CASE(name, function) \
  case Operation::name:              \
    return each([](Floats x) JAXPOOL_INLINED { return function(x); });
  switch (operation) {
    JAXPOOL_CASE(kExp, exp)
    JAXPOOL_CASE(kExpm1, expm1)
    JAXPOOL_CASE(kLog, log)
    JAXPOOL_CASE(kLog1p, log1p)
    JAXPOOL_CASE(kTanh, tanh)
    JAXPOOL_CASE(kLogistic, logistic)
    JAXPOOL_CASE(kErf, erf)
    JAXPOOL_CASE(kErfc, erfc)
    JAXPOOL_CASE(kSilu, silu)
    JAXPOOL_CASE(kGelu, gelu)
    JAXPOOL_CASE(kGeluByTanh, gelu_by_tanh)
#undef JAXPOOL_CASE
    default:
      return;
  }
}

void interpret(const std::vector<Instruction>& program, const Slot* slots, Index count,
               const std::vector<const float*>& upcoming) {
  const Instruction *const first = program.data(), *const end = first + program.size();
  Floats strip[kVectors] = {};
  for (Index at = 0; at < count; at += kVectors * kLanes) {
    for (const float* array : upcoming)
      unroll<kVectors * kLanes / kLine>([&](auto n)
                                            JAXPOOL_INLINED { prefetch(array, at + n * kLine); });
    for (const Instruction* next = first; next != end; ++next) {
      auto slot = [&](int n) JAXPOOL_INLINED {
        return slots[next->slots[n]].data + (at & slots[next->slots[n]].mask);
      };
      float* const to = slot(0);
      // The compiler drops the loads that a step does not use.
      auto each = [&](auto step) JAXPOOL_INLINED {
        const float* const other = slot(1);
        unroll<kVectors>([&](auto n) JAXPOOL_INLINED {
          strip[n] =
              step(strip[n], load(to + n * kLanes), load(other + n * kLanes), to + n * kLanes);
        });
      };
#define JAXPOOL_CASE(name, ...)                                                               \
  case Operation::name:                                                                       \
    each([&]([[maybe_unused]] Floats a, [[maybe_unused]] Floats b, [[maybe_unused]] Floats c, \
             [[maybe_unused]] float* where) JAXPOOL_INLINED { return __VA_ARGS__; });         \
    break;
      switch (next->operation) {
        JAXPOOL_CASE(kStore, store(where, a), a)
        JAXPOOL_CASE(kAccumulate, store(where, b + a), a)
        JAXPOOL_CASE(kAccumulateProduct, store(where, b + a * c), a)
        JAXPOOL_CASE(kLoad, b)
        JAXPOOL_CASE(kAdd, a + b)
        JAXPOOL_CASE(kSubtract, a - b)
        JAXPOOL_CASE(kSubtractFrom, b - a)
        JAXPOOL_CASE(kMultiply, a * b)
        JAXPOOL_CASE(kDivide, a / b)
        JAXPOOL_CASE(kDivideInto, b / a)
        JAXPOOL_CASE(kMax, larger(a, b))
        JAXPOOL_CASE(kMin, -larger(-a, -b))
        JAXPOOL_CASE(kLess, truth(a < b))
        JAXPOOL_CASE(kLessOrEqual, truth(a <= b))
        JAXPOOL_CASE(kGreater, truth(a > b))
        JAXPOOL_CASE(kGreaterOrEqual, truth(a >= b))
        JAXPOOL_CASE(kEqual, truth(a == b))
        JAXPOOL_CASE(kUnequal, truth(a != b))
        JAXPOOL_CASE(kMultiplyAdd, a * b + c)
        JAXPOOL_CASE(kAddProduct, a + b * c)
        JAXPOOL_CASE(kSelect, a != 0 ? b : c)
        JAXPOOL_CASE(kNegate, -a)
        JAXPOOL_CASE(kAbs, magnitude(a))
        JAXPOOL_CASE(kSqrt, square_root(a))
#undef JAXPOOL_CASE
        case Operation::kClamp: {
          const Floats low = load(to), high = load(slot(1));
          each([&](Floats a, auto...) JAXPOOL_INLINED { return minimum(high, maximum(low, a)); });
          break;
        }
        case Operation::kWithin: {
          const Floats low = load(slot(1)), high = load(slot(2));
          each([&](Floats a, Floats b, auto...)
                   JAXPOOL_INLINED { return Floats(Ints(b) & (a > low) & ~(a >= high)); });
          break;
        }
        default: {
          alignas(64) float spilled[kVectors * kLanes];
          unroll<kVectors>([&](auto n) JAXPOOL_INLINED { store(spilled + n * kLanes, strip[n]); });
          apply_function(next->operation, spilled, kVectors * kLanes);
          unroll<kVectors>([&](auto n) JAXPOOL_INLINED { strip[n] = load(spilled + n * kLanes); });
        }
      }
    }
  }
}

}  // namespace jaxpool
