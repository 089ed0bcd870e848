// Pointwise convolution of a few pixels, which takes as long as reading its weights.
//
// So they are read once, in order, and never packed. Jobs divide the inputs.

#include "conv/weight_gradients.h"
#include "kernels.h"
#include "simd/prefetch.h"

namespace jaxpool {
namespace {

constexpr int kInputsAtOnce = 8;
// In products of vectors: reading one of weights.
constexpr double kReading = 8;

bool accepts(const Convolution& c) { return !c.planes && c.is_pointwise(); }

template <int Inputs>
JAXPOOL_INLINE void add_products(const float* from, const float* weights, float* to, Index outputs,
                                 bool is_first, bool fetches) {
  Floats factors[Inputs];
  unroll<Inputs>([&](auto k) JAXPOOL_INLINED { factors[k] = splat(from[k]); });
  for (Index n = 0; n < outputs; n += kLanes) {
    const Lanes lanes(outputs - n);
    Floats sum{};
    Index at = n;
    unroll<Inputs>([&](auto k) JAXPOOL_INLINED {
      sum += factors[k] * lanes.load(weights + at);
      keep_in_register(at += outputs);
      if (fetches && k * kLanes % kLine == 0)
        prefetch(weights, Inputs * (outputs + n) + k * kLanes);
    });
    lanes.store(to + n, is_first ? sum : sum + lanes.load(to + n));
  }
}

void convolve(const Workers& all, const Convolution& c, Direction direction, const float* from,
              const float* weights, float* to) {
  if (direction == Direction::kBackward)
    return kDirect.convolve(all, c, direction, from, weights, to);
  const Workers workers = all.sized_for((c.products() + kReading * c.weights()) / kLanes);
  const Index pixels = c.batch * product(c.axes, &Axis::size);
  const Index parts = std::min(ceil_div(c.inputs, kInputsAtOnce), workers.balanced_jobs());
  const PartialSums sums(to, pixels * c.outputs, parts);
  workers.run(parts, [&](Index part) {
    const Range own = share(c.inputs, parts, part, kInputsAtOnce);
    for (Index input = own.begin, count; input < own.end; input += count) {
      count = own.end - input < kInputsAtOnce ? 1 : kInputsAtOnce;
      for (Index pixel = 0; pixel < pixels; ++pixel) {
        (count == 1 ? add_products<1>
                    : add_products<kInputsAtOnce>)(from + pixel * c.inputs + input,
                                                   weights + input * c.outputs,
                                                   sums.part(part) + pixel * c.outputs, c.outputs,
                                                   input == own.begin, pixel == 0);
      }
    }
  });
  sums.add_up(workers);
}

}  // namespace

const Algorithm kStreaming{accepts, convolve, direct_weight_gradient};

}  // namespace jaxpool
