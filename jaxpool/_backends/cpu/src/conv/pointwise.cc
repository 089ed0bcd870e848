// Pointwise convolution of channels-first images, which already are matrices of channels by pixels.

#include "gemm/gemm.h"
#include "kernels.h"

namespace jaxpool {
namespace {

// A weight gradient sums over this many pixels at a time.
constexpr Index kSummed = 256;

bool accepts(const Convolution& c) { return c.planes && c.is_pointwise(); }

void convolve(const Workers& all, const Convolution& c, Direction direction, const float* from,
              const float* weights, float* to) {
  const Workers workers = all.sized_for(c.products() / kLanes);
  const bool forward = direction == Direction::kForward;
  const Index sources = forward ? c.inputs : c.outputs, targets = forward ? c.outputs : c.inputs;
  const Index pixels = product(c.axes, &Axis::size);
  const Scratch transposed(forward ? c.weights() : 0);
  if (forward) transpose_all(workers, 1, c.inputs, c.outputs, weights, transposed.data());
  const Lhs lhs{forward ? transposed.data() : weights, sources, 1};
  const PanelSplit panels(pixels);
  workers.run_ranges(c.batch * panels.count, [&](Range jobs) {
    const Scratch panel(sources * kPanel);
    for (Index job = jobs.begin; job < jobs.end; ++job) {
      const Index image = job / panels.count;
      const Range some = panels[job % panels.count];
      pack_panel(from + image * sources * pixels + some.begin, pixels, 1, sources, some.size(),
                 panel.data());
      gemm(lhs, panel.data(), {to + image * targets * pixels + some.begin, pixels},
           {targets, sources, some.size()}, false);
    }
  });
}

void weight_gradient(const Workers& all, const Convolution& c, const float* input,
                     const float* gradient, float* weights) {
  const Workers workers = all.sized_for(c.products() / kLanes);
  const Index pixels = product(c.axes, &Axis::size), runs = ceil_div(pixels, kSummed);
  const Index parts = std::min(c.batch * runs, workers.balanced_jobs());
  const PanelSplit panels(c.outputs);
  const PartialSums sums(weights, c.weights(), parts);
  workers.run(parts, [&](Index part) {
    const Scratch panel(kSummed * kPanel);
    const Range blocks = share(c.batch * runs, parts, part);
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const Index image = block / runs;
      const Range some = share(pixels, runs, block % runs, kLanes);
      for (Index n = 0; n < panels.count; ++n) {
        const Range outputs = panels[n];
        pack_panel(gradient + (image * c.outputs + outputs.begin) * pixels + some.begin, 1, pixels,
                   some.size(), outputs.size(), panel.data());
        gemm({input + image * c.inputs * pixels + some.begin, pixels, 1}, panel.data(),
             {sums.part(part) + outputs.begin, c.outputs}, {c.inputs, some.size(), outputs.size()},
             block > blocks.begin);
      }
    }
  });
  sums.add_up(workers);
}

}  // namespace

const Algorithm kPointwise{accepts, convolve, weight_gradient};

}  // namespace jaxpool
