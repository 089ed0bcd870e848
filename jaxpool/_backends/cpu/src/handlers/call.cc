#include "handlers/call.h"

#include "kernels.h"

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
    if (result.type == Type::kFloat) prefer_huge_pages(result.data({result.size}), result.size);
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
  require(name == "transpose", "unknown handler");
  call.expect_arrays(1, 1);
  const auto [batch, rows, columns] = call.tuple<3>("shape");
  transpose_all(call.workers, batch, rows, columns, call.operands[0].data({batch, rows, columns}),
                call.results[0].data({batch, rows, columns}));
}

}  // namespace jaxpool
