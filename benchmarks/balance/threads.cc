// Runs every job on the calling thread, and counts when each of many threads would have ended.

#include <chrono>
#include <utility>

#include "runtime/workers.h"

namespace jaxpool {
namespace {

double all_threads = 0, busiest_thread = 0;
bool is_in_a_job = false;

struct OneJob final : Workers::Queue {
  explicit OneJob(Index number) : number(number) {}
  bool take(Index& job) override { return (job = std::exchange(number, -1)) >= 0; }

  Index number;
};

}  // namespace

// Each job pays for what a real thread would keep from its last one.
void Workers::run_teams(Index jobs, const std::function<void(Queue&)>& member) const {
  const bool is_nested = std::exchange(is_in_a_job, true);
  std::vector<double> loads(threads_);
  for (Index n = 0; n < jobs; ++n) {
    OneJob queue(n);
    const auto start = std::chrono::steady_clock::now();
    member(queue);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    *std::min_element(loads.begin(), loads.end()) += time.count();
  }
  if ((is_in_a_job = is_nested)) return;
  all_threads += std::accumulate(loads.begin(), loads.end(), 0.);
  busiest_thread += *std::max_element(loads.begin(), loads.end());
}

// The seconds of all threads, or of the busiest in each round of jobs, since it was last asked.
extern "C" __attribute__((visibility("default"))) double jaxpool_seconds(bool busiest) {
  return std::exchange(busiest ? busiest_thread : all_threads, 0);
}

}  // namespace jaxpool
