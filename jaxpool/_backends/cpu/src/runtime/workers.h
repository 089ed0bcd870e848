// Running jobs on a borrowed thread pool, and memory for them to work in.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "runtime/geometry.h"

namespace jaxpool {

class Workers {
 public:
  using Schedule = std::function<void(std::function<void()>)>;

  Workers(Index threads, Schedule schedule)
      : threads_(std::max<Index>(threads, 1)), schedule_(std::move(schedule)) {}

  Index threads() const { return threads_; }

  // Only as many as are worth waking, and jobs worth starting, for this many vector operations.
  Workers sized_for(double operations) const;

  // How many jobs even out the threads' loads.
  Index balanced_jobs() const { return jobs(4); }

  // How long `jobs` equal jobs take, in jobs. A thread may be held up, and shorter ones make up for
  // more of that.
  double turns(Index jobs) const { return ceil_div(jobs, threads_) + (threads_ > 1) * 0.15; }

  // Calls `job` with 0 to `jobs` - 1, and throws std::bad_alloc if one of the calls did. The
  // calling thread takes jobs too, so nothing ever waits for a task that has not started.
  void run(Index jobs, const std::function<void(Index)>& job) const;

  // The numbers of the jobs that are left.
  class Queue {
   public:
    virtual bool take(Index& job) = 0;

   protected:
    ~Queue() = default;
  };

  // Calls `member` at most once on each thread, so that it can keep things from job to job.
  void run_teams(Index jobs, const std::function<void(Queue&)>& member) const;

  // Shares out either the jobs, or the threads within each job, which it gets.
  void run_nested(Index jobs, const std::function<void(const Workers&, Index)>& job) const;

  // Calls `job` with runs that cover 0 to `total`.
  void run_ranges(Index total, const std::function<void(Range)>& job) const;

 private:
  Index jobs(Index each) const {
    return threads_ == 1 ? 1 : std::min(each, most_turns_) * threads_;
  }

  Index threads_, most_turns_ = INT32_MAX;
  Schedule schedule_;
};

// Of the ways to divide some work that it is offered, the one that takes the least time.
template <class Division>
class Fastest {
 public:
  void offer(const Division& division, double time) {
    if (!best_ || time < least_) best_ = division, least_ = time;
  }
  Division operator*() const { return *best_; }

 private:
  std::optional<Division> best_;
  double least_ = 0;
};

// Uninitialized, aligned floats. Each thread keeps a few small blocks, since touching fresh pages
// takes longer than a small convolution.
class Scratch {
 public:
  explicit Scratch(Index floats);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  float* data() const { return block_.floats.get(); }

  struct Block {
    struct Free {
      void operator()(float* floats) const;
    };
    std::unique_ptr<float, Free> floats;
    Index size = 0;
  };

 private:
  Block block_;
};

// XLA maps its large buffers anew for each run, and small pages take long to fault in.
void prefer_huge_pages(float* array, Index floats);

void add_to(float* sums, const float* terms, Index count);

// An array that is the sum of `parts` arrays, which are added in one order whoever filled them.
class PartialSums {
 public:
  PartialSums(float* total, Index size, Index parts)
      : total_(total), size_(size), parts_(parts), others_((parts - 1) * stride()) {}

  float* part(Index n) const { return n == 0 ? total_ : others_.data() + (n - 1) * stride(); }
  void add_up(const Workers& workers) const;

 private:
  Index stride() const { return round_up(size_, 16); }

  float* total_;
  Index size_, parts_;
  Scratch others_;
};

}  // namespace jaxpool
