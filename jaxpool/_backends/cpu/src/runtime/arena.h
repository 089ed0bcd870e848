// Memory for the arrays that only kernels touch, which is kept from one run of a program to the
// next.
//
// XLA maps its own temporaries anew for each run, and the system has to zero them.
#pragma once

#include "runtime/geometry.h"

namespace jaxpool::arena {

using Lease = int32_t;

// `holder` is an address that is the run's own until it releases the lease. If another run comes
// with the same one, the first has failed, and loses its lease. Throws std::bad_alloc.
Lease acquire(const void* holder, Index bytes);

// Null unless the lease holds, and has so many bytes.
char* memory(Lease, Index bytes);

// Unless it is leased again soon, the system may take its pages back whenever it needs them.
void release(Lease);

}  // namespace jaxpool::arena
