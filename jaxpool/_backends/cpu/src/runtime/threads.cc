// Handing jobs to threads. benchmarks/balance builds the kernels with a simulation in its place.

#include <atomic>
#include <cfenv>
#include <chrono>
#include <mutex>
#include <new>
#include <thread>
#include <utility>

#include "runtime/workers.h"
#include "simd/simd.h"

namespace jaxpool {
namespace {

// Whether it comes to hold within a microsecond or two. If not, another thread gets the core.
template <class Condition>
bool soon(Condition&& holds) {
  for (int n = 0; n < 100; ++n, pause()) {
    if (holds()) return true;
  }
  return std::this_thread::yield(), false;
}

class SpinLock {
 public:
  void lock() {
    while (!soon([&] { return !is_held_.exchange(true, std::memory_order_acquire); })) continue;
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_held_{false};
};

struct Alone final : Workers::Queue {
  explicit Alone(Index jobs) : jobs(jobs) {}
  bool take(Index& job) override { return (job = taken++) < jobs; }

  Index jobs, taken = 0;
};

// One call's jobs, which outlives it for tasks that start when all is done.
//
// Each seat starts on a run of its own, so that a thread finds its part of an
// image in its cache from layer to layer, and then takes the last jobs of the others.
class Round {
 public:
  Round(Index jobs, Index seats, const std::function<void(Workers::Queue&)>& member)
      : runs_(seats), member_(member) {
    for (Index n = 0; n < seats; ++n) runs_[n].left = share(jobs, seats, n);
    std::fegetenv(&environment_);
  }

  // XLA flushes subnormals on the calling thread. Results must not depend on who takes a job.
  void help(size_t seat) {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&environment_);
    work(seat);
    std::fesetenv(&own);
  }

  void lead() {
    work(0);
    while (!soon([&] { return working_ == 0; })) continue;
    if (out_of_memory_) throw std::bad_alloc();
  }

 private:
  struct alignas(64) Run {
    SpinLock lock;
    Range left;
  };

  struct Seat final : Workers::Queue {
    Seat(std::vector<Run>& runs, size_t number) : runs(runs), number(number) {}

    bool take(Index& job) override {
      if (first >= 0) return job = std::exchange(first, -1), true;
      for (; emptied < runs.size(); ++emptied) {
        Run& run = runs[(number + emptied) % runs.size()];
        const std::lock_guard held(run.lock);
        if (run.left.size() > 0) return job = emptied ? --run.left.end : run.left.begin++, true;
      }
      return false;
    }

    std::vector<Run>& runs;
    size_t number, emptied = 0;
    Index first = -1;
  };

  // Only a thread that has a job may touch `member_`, which ends with the call.
  void work(size_t number) {
    ++working_;
    Seat seat(runs_, number);
    try {
      if (Index job; seat.take(job)) seat.first = job, member_(seat);
    } catch (const std::bad_alloc&) {
      out_of_memory_ = true;
      for (Index job; seat.take(job);) continue;
    }
    --working_;
  }

  std::vector<Run> runs_;
  const std::function<void(Workers::Queue&)>& member_;
  std::fenv_t environment_;
  std::atomic<Index> working_{0};
  std::atomic<bool> out_of_memory_{false};
};

// Where the thread that last had a seat waits a moment for the next round. The pool's threads soon
// go to sleep, and waking one takes as long as a small layer.
class alignas(64) Bench {
 public:
  // Whether a thread was waiting.
  bool hand_over(const std::shared_ptr<Round>& round) {
    if (!moves(kWaiting, kFilling)) return false;
    round_ = round, state_ = kFull;
    return true;
  }

  // Nothing if none comes, or if another thread waits here.
  std::shared_ptr<Round> wait() {
    if (!moves(kVacant, kWaiting)) return nullptr;
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (!soon([&] { return state_ == kFull; })) {
      if (std::chrono::steady_clock::now() > deadline && moves(kWaiting, kVacant)) return nullptr;
    }
    const auto round = std::move(round_);
    return state_ = kVacant, round;
  }

 private:
  enum State { kVacant, kWaiting, kFilling, kFull };
  // XLA's own tasks may be held up for this long.
  static constexpr std::chrono::microseconds kPatience{100};

  bool moves(State from, State to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<State> state_{kVacant};
  std::shared_ptr<Round> round_;
};

Bench& bench(Index seat) {
  constexpr Index kCount = 256;
  static Bench* const benches = new Bench[kCount];  // threads may wait here as the process ends
  return benches[seat % kCount];
}

}  // namespace

void Workers::run_teams(Index jobs, const std::function<void(Queue&)>& member) const {
  const Index seats = std::clamp<Index>(jobs, 1, threads_);
  if (seats == 1) {
    Alone queue(jobs);
    return jobs > 0 ? member(queue) : void();
  }
  const auto round = std::make_shared<Round>(jobs, seats, member);
  try {
    for (Index n = 1; n < seats; ++n) {
      if (bench(n).hand_over(round)) continue;
      schedule_([round, n] {
        for (auto next = round; next; next = bench(n).wait()) next->help(n);
      });
    }
  } catch (const std::bad_alloc&) {  // those that there are do all jobs
  }
  round->lead();
}

}  // namespace jaxpool
