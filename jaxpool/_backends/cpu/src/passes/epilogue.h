// Running a pass on the parts of a convolution's result that a job has just finished.
#pragma once

#include <optional>

#include "gemm/output.h"
#include "passes/pass.h"

namespace jaxpool {

// A pass in two parts: the first instructions, if they are an `Affine` whose values may replace the
// result, and the rest. A kernel that takes it applies both to all of the result.
class Epilogue {
 public:
  Epilogue(Pass&, const float* result);
  Epilogue(const Epilogue&) = delete;

  const Affine* affine() const { return affine_ ? &*affine_ : nullptr; }
  Pass* rest() const { return pass_.program.empty() ? nullptr : &pass_; }

 private:
  Pass& pass_;
  std::optional<Affine> affine_;
};

// A thread's work on an epilogue, if there is one. A job that ends calls `finish`.
class EpilogueJob {
 public:
  explicit EpilogueJob(const Epilogue* epilogue)
      : affine_(epilogue ? epilogue->affine() : nullptr) {
    if (epilogue && epilogue->rest()) job_.emplace(*epilogue->rest());
  }

  const Affine* affine() const { return affine_; }
  bool has_rest() const { return job_.has_value(); }
  void run_rest(Range pixels, Range channels, Index step = 1) { job_->run(pixels, channels, step); }
  void finish() {
    if (job_) job_->finish();
  }

 private:
  const Affine* affine_;
  std::optional<PassJob> job_;
};

}  // namespace jaxpool
