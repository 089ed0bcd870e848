#include "passes/program.h"

#include "simd/functions.h"
#include "simd/prefetch.h"

namespace jaxpool {
namespace {

constexpr int kVectors = 8;

// Out of line, so that the other operations keep the accumulator in registers.
__attribute__((noinline)) void apply_function(Operation operation, float* strip) {
  auto each = [=](auto function) JAXPOOL_INLINED {
#pragma GCC unroll 4
    for (Index n = 0; n < kVectors * kLanes; n += kLanes)
      store(strip + n, function(load(strip + n)));
  };
  switch (operation) {
    case Operation::kExp:
      return each([](Floats x) JAXPOOL_INLINED { return exp(x); });
    case Operation::kExpm1:
      return each([](Floats x) JAXPOOL_INLINED { return expm1(x); });
    case Operation::kLog:
      return each([](Floats x) JAXPOOL_INLINED { return log(x); });
    case Operation::kLog1p:
      return each([](Floats x) JAXPOOL_INLINED { return log1p(x); });
    case Operation::kTanh:
      return each([](Floats x) JAXPOOL_INLINED { return tanh(x); });
    case Operation::kErf:
      return each([](Floats x) JAXPOOL_INLINED { return erf(x); });
    case Operation::kErfc:
      return each([](Floats x) JAXPOOL_INLINED { return erfc(x); });
    default:
      return each([](Floats x) JAXPOOL_INLINED { return 1 / (1 + exp(-x)); });
  }
}

JAXPOOL_INLINE Floats truth(Ints holds) { return Floats(holds & Ints(splat(1))); }

}  // namespace

const Index kStrip = kVectors * kLanes;

void interpret(const std::vector<Instruction>& program, const Slot* slots, Index count) {
  const Instruction *const first = program.data(), *const end = first + program.size();
  Floats strip[kVectors] = {};
  for (Index at = 0; at < count; at += kVectors * kLanes) {
    for (const Instruction* next = first; next != end; ++next) {
      float* const slot = slots[next->slot].data + (at & slots[next->slot].mask);
#define JAXPOOL_EACH(name, result)                                             \
  case Operation::name:                                                        \
    unroll<kVectors>([&](auto n) JAXPOOL_INLINED {                             \
      [[maybe_unused]] const Floats a = strip[n], b = load(slot + n * kLanes); \
      strip[n] = result;                                                       \
    });                                                                        \
    break;
      switch (next->operation) {
        JAXPOOL_EACH(kLoad, b)
        JAXPOOL_EACH(kAdd, a + b)
        JAXPOOL_EACH(kSubtract, a - b)
        JAXPOOL_EACH(kSubtractFrom, b - a)
        JAXPOOL_EACH(kMultiply, a * b)
        JAXPOOL_EACH(kDivide, a / b)
        JAXPOOL_EACH(kDivideInto, b / a)
        JAXPOOL_EACH(kMax, larger(a, b))
        JAXPOOL_EACH(kMin, Floats(Ints(minimum(a, b)) | (a != a)))
        JAXPOOL_EACH(kLess, truth(a < b))
        JAXPOOL_EACH(kLessOrEqual, truth(a <= b))
        JAXPOOL_EACH(kGreater, truth(a > b))
        JAXPOOL_EACH(kGreaterOrEqual, truth(a >= b))
        JAXPOOL_EACH(kEqual, truth(a == b))
        JAXPOOL_EACH(kUnequal, truth(a != b))
        JAXPOOL_EACH(kNegate, -a)
        JAXPOOL_EACH(kAbs, magnitude(a))
        JAXPOOL_EACH(kSqrt, square_root(a))
#undef JAXPOOL_EACH
        case Operation::kStore:
          unroll<kVectors>([&](auto n) JAXPOOL_INLINED { store(slot + n * kLanes, strip[n]); });
          break;
        case Operation::kSelect: {
          const float* const other = slots[next->other].data + (at & slots[next->other].mask);
          unroll<kVectors>([&](auto n) JAXPOOL_INLINED {
            const Floats a = load(slot + n * kLanes), b = load(other + n * kLanes);
            strip[n] = strip[n] != 0 ? a : b;
          });
          break;
        }
        default: {
          alignas(64) float spilled[kVectors * kLanes];
          unroll<kVectors>([&](auto n) JAXPOOL_INLINED { store(spilled + n * kLanes, strip[n]); });
          apply_function(next->operation, spilled);
          unroll<kVectors>([&](auto n) JAXPOOL_INLINED { strip[n] = load(spilled + n * kLanes); });
        }
      }
    }
  }
}

}  // namespace jaxpool
