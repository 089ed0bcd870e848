// One pass over memory: an elementwise program, and sums of some of its values.
#pragma once

#include <mutex>

#include "passes/program.h"
#include "runtime/workers.h"

namespace jaxpool {

// The elements are (blocks, rows, columns).
struct Pass {
  // In the order of `Role` in _plan/passes.py. What is per column is (blocks, columns), and what is
  // per row (blocks, rows). Storing to a sum gives its terms.
  enum class Role { kFull, kStored, kPerColumn, kPerRow, kScalar, kColumnSum, kRowSum, kTemporary };

  struct Array {
    Role role;
    float* data;
  };

  // Of the elements from `first` on, for the entries of a sum from `offset` on.
  struct Partial {
    size_t slot;
    Index offset, first;
    std::vector<double> sums;
  };

  Index blocks, rows, columns;
  std::vector<Array> arrays;  // one for each slot
  std::vector<Instruction> program;
  std::vector<Partial> partials{};
  std::mutex lock{};

  Index size() const { return blocks * rows * columns; }

  // On all elements. Whoever instead runs `PassJob`s over them calls `finish` afterwards.
  void run(const Workers&);

  // Adds the partial sums up, in one order whoever made them.
  void finish();
};

// A thread's work on a pass, a tile of whole rows or a piece of one row at a time.
class PassJob {
 public:
  explicit PassJob(Pass&);

  void run(Range elements);
  // Of a convolution's result, which the pass sees in rows of all channels.
  void run(Range pixels, Range channels);
  void finish();

 private:
  struct Tile {
    Index first, block, row, column, rows, width;
  };

  void point_slots(const Tile&);
  void interpret_tile(Index count);
  void add_up(size_t slot, const Tile&);
  Pass::Partial& partial(size_t slot, Index offset, Index size, Index first);
  void widen_recent_sums();
  float* buffer(size_t slot) const { return memory_.data() + slot * pitch_ + kStrip; }

  Pass& pass_;
  Index tile_rows_, tile_size_, pitch_, block_ = -1, recent_tiles_ = 0;
  Scratch memory_;
  std::vector<Slot> slots_, tails_;
  std::vector<std::vector<Pass::Partial>> partials_;
  std::vector<std::vector<float>> recent_;
};

}  // namespace jaxpool
