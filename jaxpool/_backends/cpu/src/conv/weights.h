// A convolution's weights as matrices from source channels to target channels.
#pragma once

#include "gemm/gemm.h"
#include "kernels.h"

namespace jaxpool {

// Backward, the sources are the outputs and each matrix is transposed.
struct Weights {
  const float* data;
  bool is_forward;
  Index from, to;  // channels per group
  Index tap_step, group_step, from_step, to_step;

  Weights(const Convolution& c, Direction direction, const float* weights)
      : data(weights),
        is_forward(direction == Direction::kForward),
        from(c.inputs),
        to(c.outputs),
        tap_step(c.inputs * c.groups * c.outputs),
        group_step(c.outputs),
        from_step(c.groups * c.outputs),
        to_step(1) {
    if (!is_forward) std::swap(from, to), std::swap(from_step, to_step);
  }

  // Of one group.
  Weights only(Range targets) const {
    Weights some = *this;
    return some.data += targets.begin * to_step, some.to = targets.size(), some;
  }

  const float* at(Index tap, Index group, Index source, Index target) const {
    return data + tap * tap_step + group * group_step + source * from_step + target * to_step;
  }

  void pack(Index tap, Index group, Range sources, Range targets, float* panel) const {
    pack_panel(at(tap, group, sources.begin, targets.begin), from_step, to_step, sources.size(),
               targets.size(), panel);
  }
};

}  // namespace jaxpool
