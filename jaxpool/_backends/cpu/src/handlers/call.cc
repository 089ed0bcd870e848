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

void handle(const Call& call) {
  const std::string_view name = call.text("handler");
  for (const Array& result : call.results) {
    if (result.type == Type::kFloat && !result.is_kept)
      prefer_huge_pages(result.data({result.size}), result.size);
  }
  if (name == "convolve") return handle_convolve(call, nullptr);
  if (name == "fused_convolve") {
    BoundPass bound(call);
    return handle_convolve(call, &bound.pass);
  }
  if (name == "pass") return BoundPass(call).pass.run(call.workers);
  if (name == "pool") return handle_pool(call);
  if (name == "resize") return handle_resize(call);
  if (name == "boxes") return handle_boxes(call);
  if (name == "grid") return handle_grid(call);
  if (name == "join") return handle_join(call);
  require(name == "transpose", "unknown handler");
  handle_transpose(call);
}

}  // namespace jaxpool
