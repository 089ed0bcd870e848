#include "simd/transpose.h"

#include "kernels.h"

namespace jaxpool {
namespace {

template <class T>
JAXPOOL_INLINE void transpose_block(const T* from, Index from_step, T* to, Index to_step,
                                    Index rows, Index columns) {
  const Lanes read(columns), written(rows);
  Floats square[kLanes];
  unroll<kLanes>([&](auto n) JAXPOOL_INLINED {
    square[n] = n < rows ? read.load(from + n * from_step) : Floats{};
  });
  transpose_square(square);
  unroll<kLanes>([&](auto n) JAXPOOL_INLINED {
    if (n < columns) written.store(to + n * to_step, square[n]);
  });
}

}  // namespace

template <class T>
void transpose(const T* from, Index from_step, T* to, Index to_step, Index rows, Index columns) {
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      const T* block = from + row * from_step + column;
      T* target = to + column * to_step + row;
      if (row + kLanes <= rows && column + kLanes <= columns) {
        transpose_block(block, from_step, target, to_step, kLanes, kLanes);
      } else {
        transpose_block(block, from_step, target, to_step, rows - row, columns - column);
      }
    }
  }
}

template void transpose(const float*, Index, float*, Index, Index, Index);
template void transpose(const uint8_t*, Index, uint8_t*, Index, Index, Index);

void transpose_all(const Workers& workers, Index batch, Index rows, Index columns,
                   const float* from, float* to) {
  // Blocks are read and written in long runs, and stay in cache meanwhile.
  constexpr Index kSide = 256;
  const Index down = ceil_div(rows, kSide), across = ceil_div(columns, kSide);
  const Workers some = workers.sized_for(double(batch) * rows * columns);
  some.run_ranges(batch * down * across, [&](Range blocks) {
    for (Index n = blocks.begin; n < blocks.end; ++n) {
      const Index start = n / (down * across) * rows * columns;
      const Range r = share(rows, down, n / across % down, kLanes);
      const Range c = share(columns, across, n % across, kLanes);
      transpose(from + start + r.begin * columns + c.begin, columns,
                to + start + c.begin * rows + r.begin, rows, r.size(), c.size());
    }
  });
}

}  // namespace jaxpool
