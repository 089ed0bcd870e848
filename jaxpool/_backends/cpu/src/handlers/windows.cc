// Pooling and convolution.

#include "handlers/call.h"
#include "kernels.h"

namespace jaxpool {
namespace {

constexpr Index kLargest = INT32_MAX;

Index count(const Axes& axes, Index Axis::* field) {
  return checked_product({axes[0].*field, axes[1].*field, axes[2].*field});
}

// `channels` bounds those of any operand.
Images read_images(const Call& call, Index channels) {
  const Numbers numbers = call.numbers("axes");
  require(numbers.size == 18, "axes must hold six numbers for each of three axes");
  Images images{{}, call.number("batch"), call.number("planes") != 0};
  Index extent = checked_product({images.batch, channels});
  for (size_t n = 0; n < 3; ++n) {
    const Index* at = numbers.data + 6 * n;
    const Axis a = images.axes[n] = {at[0], at[1], at[2], at[3], at[4], at[5]};
    for (Index number : {a.size, a.window, a.stride, a.dilation, a.outputs}) {
      require(number >= 1 && number <= kLargest, "an axis has a size or step out of range");
    }
    require(a.before >= -kLargest && a.before <= kLargest, "an axis has padding out of range");
    // Offsets are computed for padding too, before they are skipped.
    const Index reach =
        checked_product({a.outputs + 16, a.stride}) + checked_product({a.window, a.dilation});
    extent = checked_product({extent, a.size + std::abs(a.before) + reach});
  }
  return images;
}

const Algorithm& algorithm_named(std::string_view name) {
  if (name == "small_groups") return kSmallGroups;
  if (name == "filter") return kFilter;
  if (name == "scattering") return kScattering;
  if (name == "pointwise") return kPointwise;
  if (name == "winograd") return kWinograd;
  require(name == "direct", "unknown algorithm");
  return kDirect;
}

}  // namespace

void handle_pool(const Call& call) {
  const Index channels = call.number("channels");
  const Pooling p{read_images(call, channels), channels};
  const std::string_view kind = call.text("kind");
  const bool finds = kind == "window_winner", scatters = kind == "scatter_winners";
  const bool backward = scatters || kind == "window_spread";
  call.expect_arrays(1 + scatters, 1 + finds);
  const Index inputs = count(p.axes, &Axis::size), outputs = count(p.axes, &Axis::outputs);
  const float* from = call.operands[0].data({p.batch, channels, backward ? outputs : inputs});
  float* to = call.results[0].data({p.batch, channels, backward ? inputs : outputs});
  uint8_t* taps = nullptr;
  if (finds || scatters) {
    require(count(p.axes, &Axis::window) <= UINT8_MAX, "tap numbers must fit a byte");
    taps = (finds ? call.results : call.operands)[1].data<uint8_t>({p.batch, channels, outputs});
  }
  if (scatters) return scatter_to_winners(call.workers, p, from, taps, to);
  if (finds || kind == "window_extreme")
    return find_extremes(call.workers, p, call.number("smallest"), from, to, taps);
  require(backward || kind == "window_sum", "unknown kind of pooling");
  sum_windows(call.workers, p, backward ? Direction::kBackward : Direction::kForward, from, to);
}

void handle_convolve(const Call& call, Pass* epilogue) {
  const Index groups = call.number("groups"), inputs = call.number("inputs"),
              outputs = call.number("outputs");
  Convolution c{read_images(call, checked_product({groups, std::max(inputs, outputs)})), groups,
                inputs, outputs};
  const Algorithm* algorithm = &algorithm_named(call.text("algorithm"));
  require(algorithm->accepts(c), "the algorithm does not take this convolution");
  const bool has_segments = !epilogue && call.operands.size() == 3;
  if (!epilogue) call.expect_arrays(2 + has_segments, 1);
  require(call.operands.size() >= 2 && !call.results.empty(), "wrong number of arrays");
  if (has_segments) {
    require(takes_segments(c), "segments need one axis that keeps its size");
    c.segments = call.operands[2].data<int32_t>({c.batch, c.axes[2].size});
  }
  auto input = [&](const Array& x) {
    return x.data({c.batch, count(c.axes, &Axis::size), groups, inputs});
  };
  auto output = [&](const Array& y) {
    return y.data({c.batch, count(c.axes, &Axis::outputs), groups, outputs});
  };
  auto weights = [&](const Array& w) {
    return w.data({count(c.axes, &Axis::window), inputs, groups, outputs});
  };
  const Array &a = call.operands[0], &b = call.operands[1], &result = call.results[0];
  const std::string_view kind = call.text("kind");
  if (epilogue) {
    const Index channels = groups * (kind == "conv" ? outputs : inputs);
    require(!c.planes && kind != "conv_kernel_gradient" && epilogue->columns == channels &&
                epilogue->size() == result.size,
            "the epilogue does not suit the result");
  }
  if (kind == "conv") {
    convolve(call.workers, *algorithm, c, Direction::kForward, input(a), weights(b), output(result),
             epilogue);
  } else if (kind == "conv_input_gradient") {
    convolve(call.workers, *algorithm, c, Direction::kBackward, output(a), weights(b),
             input(result), epilogue);
  } else {
    require(kind == "conv_kernel_gradient", "unknown kind of convolution");
    weight_gradient(call.workers, *algorithm, c, input(a), output(b), weights(result));
  }
}

}  // namespace jaxpool
