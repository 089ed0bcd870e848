// One pass over memory: an elementwise program, and sums of some of its values.
#pragma once

#include <mutex>

#include "passes/moments.h"
#include "runtime/workers.h"

namespace jaxpool {

// The elements are (blocks, rows, columns).
struct Pass {
  // In the order of `Role` in _plan/passes.py. What is per column is (blocks, columns), and what is
  // per row (blocks, rows). A column sum accumulates its terms, and a row sum's are stored.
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

// A thread's work on a pass, a tile at a time.
class PassJob {
 public:
  explicit PassJob(Pass&);

  void run(Range elements);
  // Rows count through all blocks, and every `step`th is taken.
  void run(Range rows, Range columns, Index step = 1);
  // Hands its sums over. It can then start on other elements.
  void finish();

 private:
  // The columns that the copies of what is per column, and the recent sums, are laid out for.
  struct Band {
    Index block = -1, first, width, rows, copies;
  };

  void lay_out(Index block, Range columns, Index row);
  void run_tile(Index row, Index rows, Index step);
  void interpret_in_place(Index count);
  void add_moments(Index row, Index rows, Index step);
  void add_row(size_t slot, Index row, Index step, float sum);
  void widen_recent_sums();
  float* buffer(size_t slot) const { return memory_.data() + slot * pitch_ + kStrip; }
  Pass::Role role(size_t slot) const { return pass_.arrays[slot].role; }

  Pass& pass_;
  std::optional<Moments> moments_;
  Index pitch_, recent_tiles_ = 0;
  Scratch memory_;
  Band band_{};
  std::vector<Slot> slots_, tails_;
  std::vector<const float*> upcoming_;
  std::vector<size_t> moving_, column_sums_, last_rows_;
  std::vector<Pass::Partial> partials_;
  size_t open_ = 0;  // the partials of this band's column sums start here
  bool is_open_ = false;
};

}  // namespace jaxpool
