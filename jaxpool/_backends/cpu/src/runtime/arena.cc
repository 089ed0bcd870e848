#include "runtime/arena.h"

#include <sys/mman.h>

#include <chrono>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>

#include "runtime/workers.h"

namespace jaxpool::arena {
namespace {

constexpr Index kHugePage = 2 << 20;

struct Arena {
  const void* holder = nullptr;
  Lease lease = 0;
  char* memory = nullptr;
  Index bytes = 0;
  enum { kOffered, kIdle, kUsed } state = kOffered;
};

// As many as runs have overlapped. Never destroyed, since XLA's threads may outlast `main`.
std::vector<Arena>& arenas = *new std::vector<Arena>;
std::mutex& lock = *new std::mutex;
uint32_t leases = 0;
bool is_watched = false;

template <class Holds>
Arena* first_that(Holds holds) {
  const auto found = std::find_if(arenas.begin(), arenas.end(), holds);
  return found == arenas.end() ? nullptr : &*found;
}

Arena* leased(Lease lease) {
  return first_that([=](const Arena& a) { return a.holder && a.lease == lease; });
}

// Offering pages to the system interrupts every core for each, which takes milliseconds in all. So
// it waits until an arena has been idle for a second.
void watch() {
  for (bool goes_on = true; goes_on;) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const std::lock_guard held(lock);
    for (Arena& a : arenas) {
      if (a.holder || a.state == Arena::kOffered) continue;
      if (a.state == Arena::kIdle) madvise(a.memory, a.bytes, MADV_FREE);
      a.state = a.state == Arena::kUsed ? Arena::kIdle : Arena::kOffered;
    }
    goes_on = is_watched =
        first_that([](const Arena& a) { return !a.holder && a.state != Arena::kOffered; });
  }
}

}  // namespace

Lease acquire(const void* holder, Index bytes) {
  const std::lock_guard held(lock);
  Arena* arena = first_that([=](const Arena& a) { return a.holder == holder; });
  if (!arena) arena = first_that([](const Arena& a) { return !a.holder; });
  if (!arena) arena = &arenas.emplace_back();
  if (arena->bytes < bytes) {
    if (arena->memory) munmap(arena->memory, arena->bytes);
    *arena = {};
    bytes = round_up(bytes, kHugePage);
    void* const mapped =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    prefer_huge_pages(static_cast<float*>(mapped), bytes / sizeof(float));
    arena->memory = static_cast<char*>(mapped), arena->bytes = bytes;
  }
  arena->holder = holder;
  return arena->lease = Lease(++leases);
}

char* memory(Lease lease, Index bytes) {
  const std::lock_guard held(lock);
  const Arena* arena = leased(lease);
  return arena && bytes <= arena->bytes ? arena->memory : nullptr;
}

void release(Lease lease) {
  const std::lock_guard held(lock);
  if (Arena* arena = leased(lease)) arena->holder = nullptr, arena->state = Arena::kUsed;
  try {
    if (!is_watched) std::thread(watch).detach(), is_watched = true;
  } catch (const std::system_error&) {  // the next run tries again
  }
}

}  // namespace jaxpool::arena
