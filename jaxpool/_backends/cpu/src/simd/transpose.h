// Transposing, by which channels-last loops serve channels-first arrays.
#pragma once

#include "simd/simd.h"

namespace jaxpool {

// T is float or uint8_t. Steps lead from one row to the next.
template <class T>
void transpose(const T* from, Index from_step, T* to, Index to_step, Index rows, Index columns);

}  // namespace jaxpool
