#include "handlers/call.h"

namespace jaxpool {

Index checked_product(std::initializer_list<Index> factors) {
  Index result = 1;
  for (Index factor : factors) {
    require(factor >= 1, "sizes must be at least 1");
    require(!__builtin_mul_overflow(result, factor, &result) && result < Index(1) << 60,
            "the sizes are too large");
  }
  return result;
}

Array Array::part(Index offset, Index elements, Index kind) const {
  require(kind >= 0 && kind < Index(Type::kOther) && type != Type::kOther,
          "an array has the wrong type");
  auto bytes = [](Index count, Type of) { return count * (of == Type::kByte ? 1 : 4); };
  const Index length = bytes(checked_product({elements}), Type(kind));
  require(offset >= 0 && offset % 64 == 0 && offset <= bytes(size, type) - length,
          "an array lies outside its memory");
  return {static_cast<char*>(untyped) + offset, elements, Type(kind), true};
}

void handle(const Call& call) {
  const std::string_view name = call.text("handler");
  for (const Array& result : call.results) {
    if (result.type == Type::kFloat && !result.is_a_part)
      prefer_huge_pages(result.data({result.size}), result.size);
  }
  if (name == "convolve" || name == "fused_convolve") return handle_convolve(call);
  if (name == "pass") return BoundPass(call).pass.run(call.workers);
  if (name == "sequence") return handle_sequence(call);
  if (name == "pool") return handle_pool(call);
  if (name == "resize") return handle_resize(call);
  if (name == "boxes") return handle_boxes(call);
  if (name == "grid") return handle_grid(call);
  if (name == "join") return handle_join(call);
  require(name == "transpose", "unknown handler");
  handle_transpose(call);
}

}  // namespace jaxpool
