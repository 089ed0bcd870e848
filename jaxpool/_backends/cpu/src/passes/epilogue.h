// Running a pass on the parts of a convolution's result that a job has just finished.
#pragma once

#include <optional>

#include "gemm/output.h"
#include "passes/pass.h"

namespace jaxpool {

// A pass in parts. If their values may replace the result, its first instructions may be an
// `Affine` and the next one a function. A kernel that takes it applies all parts to all of the
// result.
class Epilogue {
 public:
  Epilogue(Pass&, float* result);
  Epilogue(const Epilogue&) = delete;

  const Affine* affine() const { return affine_ ? &*affine_ : nullptr; }
  Pass* rest() const { return pass_.program.empty() ? nullptr : &pass_; }

  Index columns() const { return pass_.columns; }
  bool has_function() const { return function_.has_value(); }
  void run_function(Range pixels, Range channels, Index step) const;

 private:
  Pass& pass_;
  float* result_;
  std::optional<Operation> function_;
  std::optional<Affine> affine_;
};

// A thread's work on an epilogue, if there is one. A job that ends calls `finish`.
class EpilogueJob {
 public:
  explicit EpilogueJob(const Epilogue* epilogue) : epilogue_(epilogue) {
    if (epilogue && epilogue->rest()) job_.emplace(*epilogue->rest());
  }

  const Affine* affine() const { return epilogue_ ? epilogue_->affine() : nullptr; }
  // Of what follows the affine part.
  bool has_rest() const { return job_ || (epilogue_ && epilogue_->has_function()); }
  void run_rest(Range pixels, Range channels, Index step = 1) {
    if (epilogue_->has_function()) epilogue_->run_function(pixels, channels, step);
    if (job_) job_->run(pixels, channels, step);
  }
  void finish() {
    if (job_) job_->finish();
  }

 private:
  const Epilogue* epilogue_;
  std::optional<PassJob> job_;
};

}  // namespace jaxpool
