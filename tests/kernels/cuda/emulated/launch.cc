// Runs a CUDA kernel on the CPU: launch BLOCKS THREADS FILE... Each file is an array, and is
// written back. A block's threads are coroutines that take turns from one barrier to the next.
#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <tuple>
#include <utility>

#include "hardware.cuh"

// It takes as many of the arrays as it needs.
extern "C" void entry(...);
Index blockIdx, threadIdx;

namespace {

constexpr int kStackBytes = 1 << 18, kMostThreads = 1024, kMostArrays = 64;
char stacks[kMostThreads][kStackBytes];
ucontext_t scheduler, threads[kMostThreads];
std::array<void*, kMostArrays> arrays;
unsigned finished;

using Copies = std::list<std::pair<void*, const void*>>;
Copies open_copies[kMostThreads];
std::list<Copies> closed_copies[kMostThreads];

void run_thread() {
  std::apply(entry, arrays);
  ++finished;
}

// Not swapcontext, which AddressSanitizer makes slow.
void pass(ucontext_t& from, ucontext_t& to) {
  volatile bool back = false;
  getcontext(&from);
  if (back) return;
  back = true;
  setcontext(&to);
}

void run_block(unsigned count) {
  for (unsigned n = 0; n < count; ++n) {
    getcontext(&threads[n]);
    threads[n].uc_stack = {stacks[n], 0, kStackBytes};
    threads[n].uc_link = &scheduler;
    makecontext(&threads[n], run_thread, 0);
  }
  // The order differs between blocks, so that a missing barrier shows.
  for (finished = 0; !finished;) {
    for (unsigned n = 0; n < count; ++n) {
      threadIdx.x = blockIdx.x % 2 ? n : count - 1 - n;
      pass(scheduler, threads[threadIdx.x]);
    }
  }
  if (finished != count) {
    std::fputs("some threads missed a barrier\n", stderr);
    std::exit(1);
  }
}

}  // namespace

void __syncthreads() { pass(threads[threadIdx.x], scheduler); }

const void* const* in_warp(const void* mine) {
  static const void* given[kMostThreads];
  given[threadIdx.x] = mine;
  __syncthreads();
  return given + threadIdx.x / 32 * 32;
}

void copy_later(void* shared, const void* source, bool wanted) {
  static const char zeros[16] = {};
  std::memset(shared, 0xff, 16);
  open_copies[threadIdx.x].push_back({shared, wanted ? source : zeros});
}

void close_copies() {
  closed_copies[threadIdx.x].push_back(std::exchange(open_copies[threadIdx.x], {}));
}

void await_copies(int pending) {
  for (auto& groups = closed_copies[threadIdx.x]; groups.size() > pending; groups.pop_front()) {
    for (auto [target, source] : groups.front()) std::memcpy(target, source, 16);
  }
}

int main(int count, char** arguments) {
  std::FILE* files[kMostArrays];
  std::size_t sizes[kMostArrays];
  for (int n = 0; n < count - 3; ++n) {
    files[n] = std::fopen(arguments[n + 3], "r+b");
    std::fseek(files[n], 0, SEEK_END);
    sizes[n] = std::ftell(files[n]);
    std::rewind(files[n]);
    arrays[n] = std::malloc(sizes[n]);
    if (std::fread(arrays[n], 1, sizes[n], files[n]) != sizes[n]) return 1;
  }
  for (blockIdx.x = 0; blockIdx.x < std::strtoul(arguments[1], nullptr, 10); ++blockIdx.x) {
    run_block(std::atoi(arguments[2]));
  }
  for (int n = 0; n < count - 3; ++n) {
    std::rewind(files[n]);
    std::fwrite(arrays[n], 1, sizes[n], files[n]);
    std::fclose(files[n]);
  }
}
