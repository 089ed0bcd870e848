// A thread's work on a direct convolution, a block of targets at a time.
#pragma once

#include "conv/packed_weights.h"
#include "passes/epilogue.h"

namespace jaxpool::direct {

// Beside resident weights, small blocks of targets keep the patches close at hand. Other weights
// are packed for each block, which must be large to repay that.
constexpr Index kSmallBlock = 24, kLargeBlock = 240;

// The result at `to`, as the epilogue sees it too, starts with pixel number `origin`.
void convolve_targets(const PhaseGrid&, Index groups, const PackedWeights&, Range targets,
                      const float* from, float* to, EpilogueJob&, Index origin = 0);

}  // namespace jaxpool::direct
