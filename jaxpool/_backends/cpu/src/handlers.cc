// The kernels as XLA custom calls. Everything that a kernel takes on trust is checked here.

#include <initializer_list>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "kernels.h"
#include "xla/ffi/api/ffi.h"

namespace jaxpool {
namespace {

namespace ffi = xla::ffi;

using Numbers = ffi::Span<const int64_t>;

constexpr Index kLargest = INT32_MAX;

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

Index checked_product(std::initializer_list<Index> factors) {
  Index result = 1;
  for (Index factor : factors) {
    require(factor >= 1, "sizes must be at least 1");
    require(!__builtin_mul_overflow(result, factor, &result) && result < Index(1) << 60,
            "the sizes are too large");
  }
  return result;
}

Index checked_product(const Axes& axes, Index Axis::* field) {
  return checked_product({axes[0].*field, axes[1].*field, axes[2].*field});
}

// `channels` bounds those of any operand.
Images read_images(Numbers numbers, Index batch, bool planes, Index channels) {
  require(numbers.size() == 18, "axes must hold six numbers for each of three axes");
  Images images{{}, batch, planes};
  Index extent = checked_product({batch, channels});
  for (size_t n = 0; n < 3; ++n) {
    const int64_t* at = &numbers[6 * n];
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

template <class T>
T* data_of(ffi::AnyBuffer buffer, std::initializer_list<Index> sizes) {
  const auto type = sizeof(T) == 1 ? ffi::DataType::U8 : ffi::DataType::F32;
  require(buffer.element_type() == type, "an array has the wrong type");
  require(Index(buffer.element_count()) == checked_product(sizes),
          "an array's size does not match the geometry");
  return static_cast<T*>(buffer.untyped_data());
}

// Operands, then results.
std::vector<ffi::AnyBuffer> arrays_of(ffi::RemainingArgs args, ffi::RemainingRets rets,
                                      size_t operands, size_t results) {
  require(args.size() == operands && rets.size() == results, "wrong number of arrays");
  std::vector<ffi::AnyBuffer> arrays;
  for (size_t n = 0; n < operands; ++n) arrays.push_back(args.get<ffi::AnyBuffer>(n).value());
  for (size_t n = 0; n < results; ++n) arrays.push_back(*rets.get<ffi::AnyBuffer>(n).value());
  return arrays;
}

template <class Body>
ffi::Error guarded(ffi::ThreadPool& pool, Body&& body) {
  try {
    body(Workers(pool.num_threads(),
                 [&](std::function<void()> task) { pool.Schedule(std::move(task)); }));
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return {ffi::ErrorCode::kInvalidArgument, std::string("jaxpool kernel: ") + error.what()};
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "jaxpool kernel: out of memory"};
  }
}

ffi::Error pool(ffi::ThreadPool threads, ffi::RemainingArgs args, ffi::RemainingRets rets,
                std::string_view kind, bool smallest, Numbers axes, int64_t batch, int64_t channels,
                bool planes) {
  return guarded(threads, [&](const Workers& workers) {
    const Pooling p{read_images(axes, batch, planes, channels), channels};
    const bool finds = kind == "window_winner", scatters = kind == "scatter_winners";
    const bool backward = scatters || kind == "window_spread";
    const auto arrays = arrays_of(args, rets, 1 + scatters, 1 + finds);
    const Index inputs = checked_product(p.axes, &Axis::size),
                outputs = checked_product(p.axes, &Axis::outputs);
    const auto* from = data_of<float>(arrays[0], {batch, channels, backward ? outputs : inputs});
    auto* to = data_of<float>(arrays[1 + scatters], {batch, channels, backward ? inputs : outputs});
    const Index window = checked_product(p.axes, &Axis::window);
    uint8_t* taps = nullptr;
    if (finds || scatters) {
      require(window <= UINT8_MAX, "tap numbers must fit a byte");
      taps = data_of<uint8_t>(arrays[1 + finds], {batch, channels, outputs});
    }
    if (scatters) return scatter_to_winners(workers, p, from, taps, to);
    if (finds || kind == "window_extreme")
      return find_extremes(workers, p, smallest, from, to, taps);
    require(backward || kind == "window_sum", "unknown kind of pooling");
    sum_windows(workers, p, backward ? Direction::kBackward : Direction::kForward, from, to);
  });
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

ffi::Error convolve(ffi::ThreadPool threads, ffi::AnyBuffer a, ffi::AnyBuffer b,
                    ffi::Result<ffi::AnyBuffer> result, std::string_view kind,
                    std::string_view name, Numbers axes, int64_t batch, int64_t groups,
                    int64_t inputs, int64_t outputs, bool planes) {
  return guarded(threads, [&](const Workers& workers) {
    const Index channels = checked_product({groups, std::max(inputs, outputs)});
    const Convolution c{read_images(axes, batch, planes, channels), groups, inputs, outputs};
    const Algorithm& algorithm = algorithm_named(name);
    auto input = [&](ffi::AnyBuffer x) {
      return data_of<float>(x, {batch, checked_product(c.axes, &Axis::size), groups, inputs});
    };
    auto output = [&](ffi::AnyBuffer y) {
      return data_of<float>(y, {batch, checked_product(c.axes, &Axis::outputs), groups, outputs});
    };
    auto weights = [&](ffi::AnyBuffer w) {
      return data_of<float>(w, {checked_product(c.axes, &Axis::window), inputs, groups, outputs});
    };
    require(algorithm.accepts(c), "the algorithm does not take this convolution");
    if (kind == "conv") {
      algorithm.convolve(workers, c, Direction::kForward, input(a), weights(b), output(*result));
    } else if (kind == "conv_input_gradient") {
      algorithm.convolve(workers, c, Direction::kBackward, output(a), weights(b), input(*result));
    } else {
      require(kind == "conv_kernel_gradient", "unknown kind of convolution");
      algorithm.weight_gradient(workers, c, input(a), output(b), weights(*result));
    }
  });
}

ffi::Error transpose(ffi::ThreadPool threads, ffi::AnyBuffer from, ffi::Result<ffi::AnyBuffer> to) {
  return guarded(threads, [&](const Workers& workers) {
    const auto shape = from.dimensions();
    require(shape.size() == 3, "the array must have three axes");
    const auto sizes = {shape[0], shape[1], shape[2]};
    transpose_all(workers, shape[0], shape[1], shape[2], data_of<float>(from, sizes),
                  data_of<float>(*to, sizes));
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_pool, pool,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("kind")
                                  .Attr<bool>("smallest")
                                  .Attr<Numbers>("axes")
                                  .Attr<int64_t>("batch")
                                  .Attr<int64_t>("channels")
                                  .Attr<bool>("planes"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_convolve, convolve,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<std::string_view>("kind")
                                  .Attr<std::string_view>("algorithm")
                                  .Attr<Numbers>("axes")
                                  .Attr<int64_t>("batch")
                                  .Attr<int64_t>("groups")
                                  .Attr<int64_t>("inputs")
                                  .Attr<int64_t>("outputs")
                                  .Attr<bool>("planes"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jaxpool_transpose, transpose,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

#pragma GCC visibility pop

}  // namespace jaxpool
