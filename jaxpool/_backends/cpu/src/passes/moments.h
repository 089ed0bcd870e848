// Passes that only sum one array and its squares, as norms and global pools do, in registers.
#pragma once

#include <optional>

#include "passes/program.h"

namespace jaxpool {

struct Pass;

struct Moments {
  // If that is all that the pass does.
  static std::optional<Moments> of(const Pass&);

  // Adds to `width` column sums and writes `rows` row sums, at the `slots` of those.
  void add(const float* from, Index rows, Index width, Index pitch, const Slot* slots) const;

  const float* array = nullptr;
  bool by_row = false;
  int32_t sums = -1, squares = -1;  // their slots, if any
};

}  // namespace jaxpool
