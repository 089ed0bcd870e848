// Elementwise programs for a machine with one accumulator, which is a strip of vector registers.
#pragma once

#include "runtime/geometry.h"

namespace jaxpool {

// In the order of `OPERATIONS` in passes.py. Below, `a` is the accumulator, and `b`, `c` and `d`
// are the instruction's slots. Truth is 1 or 0.
// clang-format off
enum class Operation : int32_t {
  kStore, kAccumulate, kAccumulateProduct,  // b = a, b += a, b += a * c
  kLoad, kAdd, kSubtract, kSubtractFrom, kMultiply, kDivide, kDivideInto, kMax, kMin,
  kLess, kLessOrEqual, kGreater, kGreaterOrEqual, kEqual, kUnequal,
  kMultiplyAdd, kAddProduct, kSelect,  // a * b + c, a + b * c, a ? b : c
  kClamp,  // between the constants b and c
  kWithin,  // b where a is above the constant c and not d or more, and else 0
  kNegate, kAbs, kSqrt, kExp, kExpm1, kLog, kLog1p, kTanh, kLogistic, kErf, kErfc,
  kSilu, kGelu, kGeluByTanh, kCount
};
// clang-format on

inline int slots_of(Operation operation) {
  if (operation >= Operation::kNegate) return 0;
  if (operation == Operation::kWithin) return 3;
  return 1 + (operation == Operation::kAccumulateProduct || operation >= Operation::kMultiplyAdd);
}

inline bool is_a_function(Operation operation) { return operation >= Operation::kExp; }

// In place.
void apply_function(Operation, float* values, Index count);

struct Instruction {
  Operation operation;
  int32_t slots[3];
};

// Element n is at `data[n & mask]`. With no mask a slot holds one strip, which serves for all.
struct Slot {
  float* data;
  Index mask;
};

extern const Index kStrip;

// Runs the program on `count` elements, which are whole strips, and fetches as many of each
// `upcoming` array.
void interpret(const std::vector<Instruction>&, const Slot* slots, Index count,
               const std::vector<const float*>& upcoming = {});

}  // namespace jaxpool
