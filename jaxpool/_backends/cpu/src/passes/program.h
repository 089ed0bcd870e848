// Elementwise programs for a machine with one accumulator, which is a strip of vector registers.
#pragma once

#include "runtime/geometry.h"

namespace jaxpool {

// In the order of `OPERATIONS` in passes.py. Truth is 1 or 0.
enum class Operation : int32_t {
  // The accumulator is the left side, and a slot the right.
  kLoad,
  kStore,
  kAdd,
  kSubtract,
  kSubtractFrom,
  kMultiply,
  kDivide,
  kDivideInto,
  kMax,
  kMin,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kEqual,
  kUnequal,
  // It picks the slot where it is true, and else the other.
  kSelect,
  kNegate,
  kAbs,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kLogistic,
  kErf,
  kErfc,
  kCount
};

struct Instruction {
  Operation operation;
  int32_t slot, other;
};

// Element n is at `data[n & mask]`. With no mask a slot holds one strip, which serves for all.
struct Slot {
  float* data;
  Index mask;
};

extern const Index kStrip;

// Runs the program on `count` elements, which are whole strips.
void interpret(const std::vector<Instruction>&, const Slot* slots, Index count);

}  // namespace jaxpool
