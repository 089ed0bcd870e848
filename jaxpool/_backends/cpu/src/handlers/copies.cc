// Moving floats: transposing, and joining or slicing along one axis.

#include "handlers/call.h"
#include "kernels.h"

namespace jaxpool {

void handle_transpose(const Call& call) {
  call.expect_arrays(1, 1);
  const auto [batch, rows, columns] = call.tuple<3>("shape");
  transpose_all(call.workers, batch, rows, columns, call.operands[0].data({batch, rows, columns}),
                call.results[0].data({batch, rows, columns}));
}

// Each operand has a width, and the first and the number of the columns that the result takes.
void handle_join(const Call& call) {
  const Index rows = call.number("rows");
  const Numbers pieces = call.numbers("pieces");
  call.expect_arrays(pieces.size / 3, 1);
  std::vector<std::tuple<const float*, Index, Index>> sources;
  Index total = 0;
  for (const Array& operand : call.operands) {
    const Index* at = pieces.data + 3 * sources.size();
    const float* const data = operand.data({rows, at[0]});
    require(at[1] >= 0 && at[2] > 0 && at[2] <= at[0] - at[1], "a piece lies outside its array");
    sources.emplace_back(data + at[1], at[0], at[2]), total += at[2];
  }
  float* const result = call.results[0].data({rows, total});
  call.workers.sized_for(double(rows) * total / 4).run_ranges(rows, [&](Range some) {
    float* to = result + some.begin * total;
    for (Index row = some.begin; row < some.end; ++row) {
      for (const auto& [from, width, count] : sources)
        to = std::copy_n(from + row * width, count, to);
    }
  });
}

}  // namespace jaxpool
