#include "runtime/workers.h"

#include <sys/mman.h>

#include <new>
#include <utility>

#include "simd/simd.h"

namespace jaxpool {
namespace {

constexpr double kOperationsPerThread = 15000, kOperationsPerJob = 40000;
constexpr std::align_val_t kAlignment{64};

#if defined(__SANITIZE_ADDRESS__)  // so that it sees each block's true end
constexpr Index kLargestKeptBlock = -1;
#else
constexpr Index kLargestKeptBlock = Index(4) << 20;
#endif

// Scratch is nested, so the block at each depth tends to be asked for the same job again.
thread_local std::array<Scratch::Block, 5> kept_blocks;
thread_local size_t depth = 0;

}  // namespace

Workers Workers::sized_for(double operations) const {
  Workers some(Index(std::min<double>(threads_, operations / kOperationsPerThread)), schedule_);
  some.most_turns_ =
      Index(std::clamp<double>(operations / some.threads_ / kOperationsPerJob, 1, most_turns_));
  return some;
}

void Workers::run(Index jobs, const std::function<void(Index)>& job) const {
  run_teams(jobs, [&](Queue& queue) {
    for (Index n; queue.take(n);) job(n);
  });
}

void Workers::run_nested(Index jobs, const std::function<void(const Workers&, Index)>& job) const {
  const Workers alone(1, nullptr);
  const bool is_outer = 2 * jobs >= threads_ && jobs > 1;
  (is_outer ? *this : alone).run(jobs, [&](Index n) { job(is_outer ? alone : *this, n); });
}

void Workers::run_ranges(Index total, const std::function<void(Range)>& job) const {
  const Index count = std::min(total, jobs(8));
  run(count, [&](Index n) { job(share(total, count, n)); });
}

void Scratch::Block::Free::operator()(float* floats) const { operator delete(floats, kAlignment); }

Scratch::Scratch(Index floats) {
  if (depth < kept_blocks.size() && floats <= kLargestKeptBlock) {
    block_ = std::exchange(kept_blocks[depth], {});
  }
  if (block_.size < floats) {
    block_.floats.reset(static_cast<float*>(operator new(floats * sizeof(float), kAlignment)));
    block_.size = floats;
    prefer_huge_pages(data(), floats);
  }
  ++depth;
}

Scratch::~Scratch() {
  if (--depth < kept_blocks.size() && block_.size <= kLargestKeptBlock) {
    kept_blocks[depth] = std::move(block_);
  }
}

void prefer_huge_pages([[maybe_unused]] float* array, [[maybe_unused]] Index floats) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 2 << 20;
  if (floats * sizeof(float) < kHugePage / 2) return;
  // Outward, since the neighbours are other temporaries. Advice changes no contents.
  const uintptr_t begin = uintptr_t(array) & -kHugePage;
  const uintptr_t end = (uintptr_t(array + floats) + kHugePage - 1) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

void add_to(float* sums, const float* terms, Index count) {
  for (Index n = 0; n < count; n += kLanes) {
    const Lanes lanes(count - n);
    lanes.store(sums + n, lanes.load(sums + n) + lanes.load(terms + n));
  }
}

void PartialSums::add_up(const Workers& workers) const {
  if (parts_ == 1) return;
  workers.sized_for(double(size_) * parts_ / 4).run_ranges(size_, [&](Range range) {
    for (Index n = 1; n < parts_; ++n)
      add_to(total_ + range.begin, part(n) + range.begin, range.size());
  });
}

}  // namespace jaxpool
