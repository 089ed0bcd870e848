// The input gradient where inputs are too few to fill a vector, as in a network's first layer.
//
// Each output's gradient times the weights is a whole patch, which fills vectors well, and is
// added back to the pixels that it was read from.

#include "conv/im2col.h"
#include "kernels.h"

namespace jaxpool {
namespace {

constexpr Index kTargets = 24;

// Windows this many outputs apart, in storage order, share no input.
Index outputs_apart(const Axes& axes) {
  Index distance = 0;
  for (const Axis& a : axes)
    distance = distance * a.outputs + (a.window - 1) * a.dilation / a.stride;
  return distance + 1;
}

void scatter_band(const Convolution& c, const PhaseGrid& grid, Range band, Index group,
                  const float* gradient, const float* weights, float* result) {
  const Index depth = grid.steps() * c.inputs, row = c.groups * c.outputs;
  const PanelSplit panels(depth);
  const Scratch packed(c.outputs * panel_step(depth)), buffer(Im2col::block_size(kTargets, depth));
  for (Index n = 0; n < panels.count; ++n) {
    pack_panel(weights + panels[n].begin * row + group * c.outputs, 1, row, c.outputs,
               panels[n].size(), packed.data() + panels[n].begin * c.outputs);
  }
  Im2col im2col(grid, c.groups, c.inputs, row);
  im2col.choose_depth({0, depth});
  for (Index first = band.begin; first < band.end; first += kTargets) {
    const Index count = std::min(kTargets, band.end - first);
    for (Index n = 0; n < panels.count; ++n) {
      gemm({gradient + first * row + group * c.outputs, row, 1},
           packed.data() + panels[n].begin * c.outputs,
           {buffer.data() + panels[n].begin, Im2col::row_step(depth)},
           {count, c.outputs, panels[n].size()}, false);
    }
    im2col.choose_targets({first, first + count});
    im2col.add_back(buffer.data(), group, result);
  }
}

bool accepts(const Convolution& c) { return !c.planes && product(c.axes, &Axis::window) > 1; }

void convolve(const Workers& all, const Convolution& c, Direction direction, const float* from,
              const float* weights, float* to) {
  if (direction == Direction::kForward)
    return kDirect.convolve(all, c, direction, from, weights, to);
  const Workers workers = all.sized_for(c.products() / kLanes);
  const ImageMap maps(c.axes, Direction::kForward);
  const PhaseGrid grid(maps, c.batch, 0);
  workers.run_ranges(c.batch * maps.sources() * c.groups * c.inputs,
                     [&](Range some) { std::fill_n(to + some.begin, some.size(), 0.f); });
  // Only neighbouring bands share inputs, so the even ones run side by side, and then the odd ones.
  const Index bands =
      std::clamp<Index>(grid.size() / outputs_apart(c.axes), 1, 2 * workers.balanced_jobs());
  for (Index parity : {0, 1}) {
    workers.run((bands + 1 - parity) / 2, [&](Index n) {
      for (Index group = 0; group < c.groups; ++group) {
        scatter_band(c, grid, share(grid.size(), bands, 2 * n + parity), group, from, weights, to);
      }
    });
  }
}

void weight_gradient(const Workers& workers, const Convolution& c, const float* input,
                     const float* gradient, float* weights) {
  kDirect.weight_gradient(workers, c, input, gradient, weights);
}

}  // namespace

const Algorithm kScattering{accepts, convolve, weight_gradient};

}  // namespace jaxpool
