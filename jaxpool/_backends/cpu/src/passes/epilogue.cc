#include "passes/epilogue.h"

#include <cmath>

namespace jaxpool {

Epilogue::Epilogue(Pass& pass, float* result) : pass_(pass), result_(result) {
  using Role = Pass::Role;
  std::vector<Instruction>& program = pass.program;
  auto array = [&](const Instruction& i, int n) { return pass.arrays[i.slots[n]]; };
  auto touches = [&](const Instruction& i, Role role) {
    for (int n = 0; n < slots_of(i.operation); ++n) {
      if (array(i, n).role == role && array(i, n).data == result) return true;
    }
    return false;
  };
  auto reads = [&](const Instruction& i) { return touches(i, Role::kFull); };
  auto overwrites = [&](const Instruction& i) { return touches(i, Role::kStored); };
  if (pass.blocks > 1 || std::count_if(program.begin(), program.end(), reads) != 1 ||
      program[0].operation != Operation::kLoad || !reads(program[0]) || !overwrites(program.back()))
    return;

  auto next = program.begin() + 1;
  auto take = [&](Operation operation, Role role) {
    for (int n = 0; n < slots_of(operation); ++n) {
      if (next->operation != operation || array(*next, n).role != role) return false;
    }
    return ++next, true;
  };
  auto taken = [&](int n) { return array(next[-1], n).data; };
  Affine a{nullptr, nullptr, nullptr, nullptr, result, -INFINITY, INFINITY};
  if (take(Operation::kSubtract, Role::kPerColumn)) a.shift = taken(0);
  if (take(Operation::kMultiplyAdd, Role::kPerColumn)) {
    a.scale = taken(0), a.bias = taken(1);
  } else if (take(Operation::kMultiply, Role::kPerColumn)) {
    a.scale = taken(0);
  } else if (take(Operation::kAdd, Role::kPerColumn)) {
    a.bias = taken(0);
  }
  if (take(Operation::kAdd, Role::kFull)) a.residual = taken(0);
  auto take_clamp = [&](Affine& into) {
    if (!take(Operation::kClamp, Role::kScalar)) return false;
    return into.low = *taken(0), into.high = *taken(1), true;
  };
  auto take_gate = [&](Affine& into) {
    if (!take(Operation::kStore, Role::kTemporary)) return false;
    const int32_t kept = next[-1].slots[0];
    if (take(Operation::kAdd, Role::kScalar)) into.offset = *taken(0);
    if (!take_clamp(into)) return false;
    if (take(Operation::kMultiply, Role::kScalar)) into.before = *taken(0);
    if (!take(Operation::kMultiply, Role::kTemporary) || next[-1].slots[0] != kept) return false;
    if (take(Operation::kMultiply, Role::kScalar)) into.after = *taken(0);
    return into.has_gate = std::none_of(next, program.end(), [&](const Instruction& i) {
             return std::count(i.slots, i.slots + slots_of(i.operation), kept);
           });
  };
  const auto activation = next;
  if (Affine gated = a; take_gate(gated)) {
    a = gated;
  } else {
    next = activation, take_clamp(a);
  }
  if (next != program.begin() + 1) affine_ = a;
  if (is_a_function(next->operation)) function_ = next++->operation;
  program.erase(program.begin() + 1, next);
  if (program.size() == 2) program.clear();  // it would store what it loads
}

void Epilogue::run_function(Range pixels, Range channels, Index step) const {
  const Index count = step == 1 && channels.size() == columns() ? pixels.size() : 1;
  for (Index pixel = pixels.begin; pixel < pixels.end; pixel += count * step)
    apply_function(*function_, result_ + pixel * columns() + channels.begin,
                   count * channels.size());
}

}  // namespace jaxpool
