// Resizing, the bins of boxes, and grids.

#include "sampling/sampling.h"

#include "handlers/call.h"

namespace jaxpool {
namespace {

// `arrays` are the starts, the sources and the weights.
Taps read_taps(const Call& call, std::string_view name, const Array* arrays) {
  const auto [size, outputs, head, period, shift, skipped] = call.tuple<6>(name);
  for (Index number : {size, outputs, head + 1, period, shift, skipped + 1})
    require(number >= 1 && number <= INT32_MAX, "an axis has a size or step out of range");
  const Index rows = outputs - skipped * period, entries = arrays[1].size;
  require(skipped == 0 || head + period <= rows, "the period lies outside the table");
  const Taps taps{size,
                  outputs,
                  head,
                  period,
                  shift,
                  skipped,
                  arrays[0].data<int32_t>({rows + 1}),
                  arrays[1].data<int32_t>({entries}),
                  arrays[2].data({entries})};
  require(taps.starts[0] == 0 && taps.starts[rows] == entries &&
              std::is_sorted(taps.starts, taps.starts + rows + 1),
          "the table's rows are out of order");
  const auto [least, most] = std::minmax_element(taps.sources, taps.sources + entries);
  require(*least >= 0 && *most + skipped * shift < size, "a tap lies outside the data");
  return taps;
}

}  // namespace

void handle_resize(const Call& call) {
  const bool has_rows = call.operands.size() == 7;
  call.expect_arrays(has_rows ? 7 : 4, 1);
  const Resizing r{call.number("batch"), call.number("channels"),
                   has_rows ? read_taps(call, "rows", &call.operands[4]) : Taps{},
                   read_taps(call, "columns", &call.operands[1])};
  resize(call.workers, r, call.operands[0].data({r.batch, r.y.size, r.x.size, r.channels}),
         call.results[0].data({r.batch, r.y.outputs, r.x.outputs, r.channels}));
}

void handle_boxes(const Call& call) {
  call.expect_arrays(5, 1);
  const auto [batch, height, width, channels] = call.tuple<4>("image");
  const auto [count, rows, row_taps, columns, column_taps] = call.tuple<5>("boxes");
  require(checked_product({height, width}) <= INT32_MAX, "the sizes are too large");
  const Array* a = call.operands.data();
  Boxes b{batch, count, channels, {{{height, rows, row_taps}, {width, columns, column_taps}}}};
  auto image = [&b](const Array& x) {
    return x.data({b.batch, b.axes[0].size, b.axes[1].size, b.channels});
  };
  auto bins = [&b](const Array& y) {
    return y.data({b.batch, b.count, b.axes[0].bins, b.axes[1].bins, b.channels});
  };
  auto weights = [&b](const Array& w, Index n) {
    return w.data({b.batch, b.count, b.axes[n].bins, b.axes[n].taps});
  };
  for (Index n : {0, 1})
    b.axes[n].indices = a[3 + n].data<int32_t>({batch, count, b.axes[n].bins, b.axes[n].taps});
  const std::string_view kind = call.text("kind");
  if (kind == "box_weight_gradient") {
    const Index along = call.number("along") != 0;
    b.axes[1 - along].weights = weights(a[2], 1 - along);
    return box_weight_gradient(call.workers, b, along, image(a[0]), bins(a[1]),
                               weights(call.results[0], along));
  }
  for (Index n : {0, 1}) b.axes[n].weights = weights(a[1 + n], n);
  if (kind == "read_boxes") return read_boxes(call.workers, b, image(a[0]), bins(call.results[0]));
  require(kind == "add_to_boxes", "unknown kind of sampling");
  add_to_boxes(call.workers, b, bins(a[0]), image(call.results[0]));
}

void handle_grid(const Call& call) {
  const auto [batch, points, channels, count] = call.tuple<4>("shape");
  const auto [taps, padding, align_corners, planes] = call.tuple<4>("sampler");
  const std::string_view kind = call.text("kind");
  call.expect_arrays(kind == "grid_gradient" ? 3 : 2, 1);
  const Grid g{batch,
               points,
               channels,
               count,
               taps,
               call.tuple<3>("sizes"),
               GridPadding(padding),
               align_corners != 0,
               planes != 0,
               call.operands.back().data({batch, points, count})};
  require(checked_product({g.sizes[0], g.sizes[1], g.sizes[2], channels}) <= INT32_MAX,
          "the sizes are too large");
  require((count == 2 || count == 3) && (taps == 1 || taps == 2 || (taps == 4 && count == 2)),
          "unknown kind of sampling");
  auto image = [&g](const Array& x) { return x.data({g.batch, g.pixels(), g.channels}); };
  auto samples = [&g](const Array& y) { return y.data({g.batch, g.points, g.channels}); };
  const Array &a = call.operands[0], &result = call.results[0];
  if (kind == "grid_sample") return sample_grid(call.workers, g, image(a), samples(result));
  if (kind == "grid_spread") return spread_grid(call.workers, g, samples(a), image(result));
  require(kind == "grid_gradient", "unknown kind of sampling");
  grid_gradient(call.workers, g, image(a), samples(call.operands[1]),
                result.data({batch, points, count}));
}

}  // namespace jaxpool
