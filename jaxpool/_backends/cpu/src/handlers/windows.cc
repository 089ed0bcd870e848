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
  if (name == "streaming") return kStreaming;
  if (name == "winograd") return kWinograd;
  require(name == "direct", "unknown algorithm");
  return kDirect;
}

// The convolution that a call describes. A kernel gradient has the output's in place of weights.
class BoundConvolution {
 public:
  explicit BoundConvolution(const Call& call) : kind_(call.text("kind")) {
    if (call.text("handler") == "fused_convolve") layer.pass = &epilogue_.emplace(call).pass;
    const Index groups = call.number("groups"), inputs = call.number("inputs"),
                outputs = call.number("outputs");
    Convolution& c = layer.convolution = {
        read_images(call, checked_product({groups, std::max(inputs, outputs)})), groups, inputs,
        outputs};
    layer.algorithm = &algorithm_named(call.text("algorithm"));
    require(layer.algorithm->accepts(c), "the algorithm does not take this convolution");
    const bool has_segments = !epilogue_ && call.operands.size() == 3;
    if (!epilogue_) call.expect_arrays(2 + has_segments, 1);
    require(call.operands.size() >= 2 && !call.results.empty(), "wrong number of arrays");
    if (has_segments) {
      require(takes_segments(c), "segments need one axis that keeps its size");
      c.segments = call.operands[2].data<int32_t>({c.batch, c.axes[2].size});
    }
    bind(call.operands[0], call.operands[1], call.results[0]);
  }

  bool is_forward() const { return kind_ == "conv"; }

  void run(const Workers& workers) const {
    const auto& [algorithm, c, weights, result, pass] = layer;
    if (is_kernel_gradient()) return weight_gradient(workers, *algorithm, c, from, weights, result);
    const Direction direction = is_forward() ? Direction::kForward : Direction::kBackward;
    convolve(workers, *algorithm, c, direction, from, weights, result, pass);
  }

  Layer layer{};
  const float* from;

 private:
  bool is_kernel_gradient() const { return kind_ == "conv_kernel_gradient"; }

  void bind(const Array& a, const Array& b, const Array& result) {
    const Convolution& c = layer.convolution;
    auto input = [&](const Array& x) {
      return x.data({c.batch, count(c.axes, &Axis::size), c.groups, c.inputs});
    };
    auto output = [&](const Array& y) {
      return y.data({c.batch, count(c.axes, &Axis::outputs), c.groups, c.outputs});
    };
    auto weights = [&](const Array& w) {
      return w.data({count(c.axes, &Axis::window), c.inputs, c.groups, c.outputs});
    };
    if (is_forward()) {
      from = input(a), layer.weights = weights(b), layer.result = output(result);
    } else if (is_kernel_gradient()) {
      from = input(a), layer.weights = output(b), layer.result = weights(result);
    } else {
      require(kind_ == "conv_input_gradient", "unknown kind of convolution");
      from = output(a), layer.weights = weights(b), layer.result = input(result);
    }
    const Index channels = c.groups * (is_forward() ? c.outputs : c.inputs);
    require(!epilogue_ || (!c.planes && !is_kernel_gradient() && layer.pass->columns == channels &&
                           layer.pass->size() == result.size),
            "the epilogue does not suit the result");
  }

  std::string_view kind_;
  std::optional<BoundPass> epilogue_;
};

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

void handle_convolve(const Call& call) { BoundConvolution(call).run(call.workers); }

void handle_pair(const Call& first, const Call& second) {
  BoundConvolution a(first), b(second);
  const bool is_fed = a.is_forward() && b.is_forward() && b.from == a.layer.result;
  if (is_fed && convolve_pair(first.workers, a.layer, b.layer, a.from)) return;
  a.run(first.workers), b.run(second.workers);
}

}  // namespace jaxpool
