// Convolution within segments. The direct algorithm masks its patches. Any other one takes each run
// of equal ids as a signal of its own, which is the same unless an id comes back within a window.

#include "kernels.h"
#include "passes/epilogue.h"

namespace jaxpool {
namespace {

// Positions count through all signals. It is empty if an id comes back.
std::vector<Range> runs_of(const Convolution& c) {
  const Axis& a = c.axes[2];
  const Index reach = std::max(a.before, (a.window - 1) * a.dilation - a.before);
  std::vector<Range> runs;
  for (Index start = 0; start < c.batch * a.size; start += a.size) {
    for (Index at = start; at < start + a.size; at = runs.back().end) {
      const int32_t id = c.segments[at];
      const int32_t* const here = c.segments + at;
      if (std::find(here - std::min(reach, at - start), here, id) != here) return {};
      Index end = at + 1;
      while (end < start + a.size && c.segments[end] == id) ++end;
      runs.push_back({at, end});
    }
  }
  return runs;
}

// Calls `job(workers, part, convolution, first position)` for each run. The threads share a long
// run, which belongs to part 0. Other runs are dealt to `parts` by where they start.
template <class Job>
void for_each_run(const Workers& workers, const Convolution& c, const std::vector<Range>& runs,
                  Index parts, Job&& job) {
  const Index total = c.batch * c.axes[2].size;
  auto is_long = [&](Range run) { return run.size() * parts > total; };
  auto take = [&](const Workers& some, Index part, Range run) {
    Convolution one = c;
    one.batch = 1, one.segments = nullptr, one.axes[2].size = one.axes[2].outputs = run.size();
    job(some, part, one, run.begin);
  };
  for (Range run : runs) {
    if (is_long(run)) take(workers, 0, run);
  }
  workers.run(parts, [&](Index part) {
    const Range own = share(total, parts, part);
    auto run = std::partition_point(runs.begin(), runs.end(),
                                    [&](Range r) { return r.begin < own.begin; });
    for (; run != runs.end() && run->begin < own.end; ++run) {
      if (!is_long(*run)) take(workers.sized_for(0), part, *run);
    }
  });
}

}  // namespace

bool takes_segments(const Convolution& c) {
  const Axis& a = c.axes[2];
  auto is_absent = [](const Axis& b) { return b.size * b.window * b.outputs == 1 && !b.before; };
  return !c.planes && is_absent(c.axes[0]) && is_absent(c.axes[1]) && a.stride == 1 &&
         a.outputs == a.size;
}

void convolve(const Workers& all, const Algorithm& algorithm, const Convolution& c,
              Direction direction, const float* from, const float* weights, float* to, Pass* pass) {
  if (pass && algorithm.runs_epilogue) {
    const Epilogue epilogue(*pass, to);
    Convolution own = c;
    own.epilogue = &epilogue;
    algorithm.convolve(all, own, direction, from, weights, to);
    return pass->finish();
  }
  if (!c.segments) {
    algorithm.convolve(all, c, direction, from, weights, to);
    if (pass) pass->run(all);
    return;
  }
  const auto runs = &algorithm == &kDirect ? std::vector<Range>() : runs_of(c);
  if (runs.empty()) return kDirect.convolve(all, c, direction, from, weights, to);
  const bool forward = direction == Direction::kForward;
  const Index sources = c.groups * (forward ? c.inputs : c.outputs),
              targets = c.groups * (forward ? c.outputs : c.inputs);
  const Workers workers = all.sized_for(c.products_and_moves() / 8);
  for_each_run(workers, c, runs, workers.balanced_jobs(),
               [&](const Workers& some, Index, const Convolution& one, Index first) {
                 algorithm.convolve(some, one, direction, from + first * sources, weights,
                                    to + first * targets);
               });
}

void weight_gradient(const Workers& all, const Algorithm& algorithm, const Convolution& c,
                     const float* input, const float* gradient, float* weights) {
  if (!c.segments) return algorithm.weight_gradient(all, c, input, gradient, weights);
  const auto runs = &algorithm == &kDirect ? std::vector<Range>() : runs_of(c);
  if (runs.empty()) return kDirect.weight_gradient(all, c, input, gradient, weights);
  const Workers workers = all.sized_for(c.products_and_moves() / 8);
  const Index parts = workers.balanced_jobs(), size = c.weights();
  const PartialSums sums(weights, size, parts);
  for (Index part = 0; part < parts; ++part) std::fill_n(sums.part(part), size, 0.f);
  for_each_run(workers, c, runs, parts,
               [&](const Workers& some, Index part, const Convolution& one, Index first) {
                 const Scratch own(size);
                 algorithm.weight_gradient(some, one, input + first * c.groups * c.inputs,
                                           gradient + first * c.groups * c.outputs, own.data());
                 add_to(sums.part(part), own.data(), size);
               });
  sums.add_up(workers);
}

}  // namespace jaxpool
