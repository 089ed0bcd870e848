// Fused passes, alone or as a convolution's epilogue.

#include "handlers/call.h"

namespace jaxpool {

// Each slot is a role and a number: of an operand, or from -1 down of a result. A constant has its
// bits and the role after the last.
BoundPass::BoundPass(const Call& call) {
  const auto [blocks, rows, columns] = call.tuple<3>("extent");
  pass.blocks = blocks, pass.rows = rows, pass.columns = columns;
  const Index size = checked_product({blocks, rows, columns});
  const Numbers slots = call.numbers("slots"), code = call.numbers("program");
  require(slots.size % 2 == 0 && code.size % 4 == 0, "an attribute has the wrong length");
  constants_.reserve(slots.size), pass.arrays.reserve(slots.size / 2),
      pass.program.reserve(code.size / 4);
  using Role = Pass::Role;
  for (const Index* at = slots.data; at != slots.data + slots.size; at += 2) {
    const Index number = at[1], kinds = Index(Role::kTemporary) + 1;
    require(at[0] >= 0 && at[0] <= kinds, "unknown role");
    const Role role = at[0] == kinds ? Role::kScalar : Role(at[0]);
    float* data = nullptr;
    if (at[0] == kinds) {
      data = &constants_.emplace_back(__builtin_bit_cast(float, int32_t(number)));
    } else if (role != Role::kTemporary) {
      const bool is_read = role != Role::kStored && role < Role::kColumnSum;
      const auto& arrays = number < 0 ? call.results : call.operands;
      const size_t place = number < 0 ? -1 - number : number;
      require(place < arrays.size() && (is_read || number < 0), "a slot has no such array");
      const bool per_column = role == Role::kPerColumn || role == Role::kColumnSum;
      const bool per_row = role == Role::kPerRow || role == Role::kRowSum;
      data = arrays[place].data({per_column              ? blocks * columns
                                 : per_row               ? blocks * rows
                                 : role == Role::kScalar ? 1
                                                         : size});
    }
    pass.arrays.push_back({role, data});
  }
  for (const Index* at = code.data; at != code.data + code.size; at += 4) {
    require(at[0] >= 0 && at[0] < Index(Operation::kCount), "unknown operation");
    for (size_t slot : {at[1], at[2], at[3]})
      require(slot < pass.arrays.size(), "there is no such slot");
    const Role role = pass.arrays[at[1]].role;
    require(
        Operation(at[0]) >= Operation::kLoad || role == Role::kStored || role >= Role::kColumnSum,
        "an operand cannot be stored to");
    pass.program.push_back({Operation(at[0]), {int32_t(at[1]), int32_t(at[2]), int32_t(at[3])}});
  }
}

}  // namespace jaxpool
