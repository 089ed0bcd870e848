// Calls with some of their arrays in an arena. They form a chain, along which a lease is passed.

#include "runtime/arena.h"

#include "handlers/call.h"

namespace jaxpool {
namespace {

// Each place is a position among the arrays, an offset in bytes, a size and a type.
void insert(std::vector<Array>& arrays, Numbers places, const Array& arena) {
  require(places.size % 4 == 0, "an attribute has the wrong length");
  for (const Index* at = places.data; at != places.data + places.size; at += 4) {
    require(size_t(at[0]) <= arrays.size(), "there is no such array");
    arrays.insert(arrays.begin() + at[0], arena.part(at[1], at[2], at[3]));
  }
}

arena::Lease* take_lease(std::vector<Array>& arrays) {
  require(!arrays.empty(), "wrong number of arrays");
  arena::Lease* const lease = arrays.back().data<arena::Lease>({1});
  return arrays.pop_back(), lease;
}

}  // namespace

void handle_in_arena(Call& call) {
  const auto [bytes, is_first, is_last] = call.tuple<3>("arena");
  arena::Lease* const passed = take_lease(call.results);
  const arena::Lease lease = *passed =
      is_first ? arena::acquire(passed, checked_product({bytes})) : *take_lease(call.operands);
  try {
    char* const memory = arena::memory(lease, bytes);
    require(memory, "the arena is not this run's");
    insert(call.operands, call.numbers("kept_operands"), {memory, bytes, Type::kByte});
    insert(call.results, call.numbers("kept_results"), {memory, bytes, Type::kByte});
    handle(call);
  } catch (...) {
    arena::release(lease);
    throw;
  }
  if (is_last) arena::release(lease);
}

}  // namespace jaxpool
