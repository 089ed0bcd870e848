// Running a pass on the parts of a convolution's result that a job has just finished.
#pragma once

#include <optional>

#include "passes/pass.h"

namespace jaxpool {

// With no pass it does nothing. A job that ends calls `finish`.
class Epilogue {
 public:
  explicit Epilogue(Pass* pass) {
    if (pass) job_.emplace(*pass);
  }

  explicit operator bool() const { return job_.has_value(); }
  void run(Range pixels, Range channels, Index step = 1) {
    if (job_) job_->run(pixels, channels, step);
  }
  void finish() {
    if (job_) job_->finish();
  }

 private:
  std::optional<PassJob> job_;
};

}  // namespace jaxpool
