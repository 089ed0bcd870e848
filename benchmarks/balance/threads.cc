// Runs every job on the calling thread, and counts when each of many threads would have ended.

#include <chrono>
#include <utility>

#include "runtime/workers.h"

namespace jaxpool {
namespace {

double all_threads = 0, busiest_thread = 0;

struct OneJob final : Workers::Queue {
  explicit OneJob(Index number) : number(number) {}
  bool take(Index& job) override { return (job = std::exchange(number, -1)) >= 0; }

  Index number;
};

}  // namespace

// Each job pays for what a real thread would keep from its last one.
void Workers::run_teams(Index jobs, const std::function<void(Queue&)>& member) const {
  const double all_before = all_threads, busiest_before = busiest_thread;
  std::vector<double> loads(threads_);
  double total = 0;
  for (Index n = 0; n < jobs; ++n) {
    OneJob queue(n);
    all_threads = busiest_thread = 0;
    const auto start = std::chrono::steady_clock::now();
    member(queue);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    total += time.count();
    // A job may have shared out some of its own work.
    *std::min_element(loads.begin(), loads.end()) += time.count() - all_threads + busiest_thread;
  }
  all_threads = all_before + total;
  busiest_thread = busiest_before + *std::max_element(loads.begin(), loads.end());
}

// The seconds of all threads, or of the busiest in each round of jobs, since it was last asked.
extern "C" __attribute__((visibility("default"))) double jaxpool_seconds(bool busiest) {
  return std::exchange(busiest ? busiest_thread : all_threads, 0);
}

}  // namespace jaxpool
