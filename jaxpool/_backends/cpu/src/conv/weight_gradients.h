// The algorithms' third forms that have files of their own.
#pragma once

#include "kernels.h"

namespace jaxpool {

void direct_weight_gradient(const Workers&, const Convolution&, const float* input,
                            const float* gradient, float* weights);
void winograd_weight_gradient(const Workers&, const Convolution&, const float* input,
                              const float* gradient, float* weights);

}  // namespace jaxpool
