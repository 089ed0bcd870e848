// Runs every job on the calling thread, and counts when each of many threads would have ended.

#include <chrono>
#include <utility>

#include "runtime/workers.h"

namespace jaxpool {
namespace {

double all_threads = 0, busiest_thread = 0, on_the_clock = 0;

// Of each job of a layer, in the order in which they end, over all runs so far.
std::vector<double> shortest;
size_t ended = 0;

double at_best(double seconds) {
  if (ended == shortest.size()) shortest.push_back(seconds);
  return shortest[ended] = std::min(shortest[ended], seconds), shortest[ended++];
}

struct OneJob final : Workers::Queue {
  explicit OneJob(Index number) : number(number) {}
  bool take(Index& job) override { return (job = std::exchange(number, -1)) >= 0; }

  Index number;
};

}  // namespace

// Each job pays for what a real thread would keep from its last one.
void Workers::run_teams(Index jobs, const std::function<void(Queue&)>& member) const {
  const double all_before = all_threads, busiest_before = busiest_thread, before = on_the_clock;
  std::vector<double> loads(threads_);
  double total = 0, passed = 0;
  for (Index n = 0; n < jobs; ++n) {
    OneJob queue(n);
    all_threads = busiest_thread = on_the_clock = 0;
    const auto start = std::chrono::steady_clock::now();
    member(queue);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    // A job may have shared out some of its own work.
    const double own = at_best(time.count() - on_the_clock);
    passed += time.count(), total += own + all_threads;
    *std::min_element(loads.begin(), loads.end()) += own + busiest_thread;
  }
  all_threads = all_before + total, on_the_clock = before + passed;
  busiest_thread = busiest_before + *std::max_element(loads.begin(), loads.end());
}

#pragma GCC visibility push(default)

extern "C" void jaxpool_start_run(bool is_first) {
  if (is_first) shortest.clear();
  all_threads = busiest_thread = ended = 0;
}

// The seconds of all threads, or of the busiest in each round of jobs.
extern "C" double jaxpool_seconds(bool busiest) { return busiest ? busiest_thread : all_threads; }

#pragma GCC visibility pop

}  // namespace jaxpool
