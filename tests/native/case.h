// One seed's random sizes and data, and how results are compared.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <random>
#include <string>

#include "kernels.h"
#include "sampling/sampling.h"

using namespace jaxpool;
using Data = std::vector<float>;
using Expected = std::vector<double>;

constexpr float kUnwritten = 12345;

class Case {
 public:
  explicit Case(int seed) : seed_(seed), random_(seed) {}

  void check_pooling();
  void check_convolution(const Algorithm&, const std::string& name);
  void check_pair();
  void check_transpose();
  void check_resize();
  void check_boxes();
  void check_grid();
  void check_pass();
  void check_moments();

 private:
  // Of `x`, as it is after `run`.
  void check_pass(Index blocks, Index rows, Index columns, Data& x,
                  const std::function<void(Pass&)>& run);
  // `run` makes `x` the `raw` values, and a pass overwrites them.
  void check_overwriting(const Expected& raw, Index columns, Data& x,
                         const std::function<void(Pass&)>& run);

  Index between(Index low, Index high) { return low + random_() % (high - low + 1); }
  Index one_of(std::initializer_list<Index> options) {
    return options.begin()[between(0, options.size() - 1)];
  }

  Axis axis(Index longest, bool winograd) {
    Axis a{between(1, longest),
           between(1, std::min<Index>(one_of({3, 7, 12}), longest)),
           one_of({1, 1, 1, 2, 2, 3, 5}),
           one_of({1, 1, 1, 2, 3}),
           0,
           0};
    if (winograd) a.window = 3, a.stride = 1;
    const Index span = (a.window - 1) * a.dilation + 1;
    a.before = between(0, 3) ? span / 2 : between(-2, span + 2);
    a.outputs = std::max<Index>((a.size + 2 * a.before - span) / a.stride + between(0, 2), 1);
    return a;
  }

  // The usual windows, which have kernels of their own.
  Axes squares(Index height, Index width) {
    const Index window = one_of({3, 3, 5, 7}), stride = between(1, 2);
    auto along = [&](Index size) {
      const Index before = between(0, 3) ? window / 2 : between(-2, window + 9);
      const Index outputs = (size + 2 * before - window) / stride + between(0, 2);
      return Axis{size, window, stride, 1, before, std::max<Index>(outputs, 1)};
    };
    return {Axis{1, 1, 1, 1, 0, 1}, along(height), along(width)};
  }

  Images images(bool winograd, bool planes) {
    const Index count = winograd ? 2 : between(1, 3), longest = count == 1   ? one_of({20, 600})
                                                                : count == 2 ? 21
                                                                             : 6;
    Images result{{}, between(1, 3), planes};
    for (Index n = 0; n < 3; ++n)
      result.axes[n] = n < 3 - count ? Axis{1, 1, 1, 1, 0, 1} : axis(longest, winograd);
    return result;
  }

  // Few values, so that there are ties, and at times one that is not finite.
  Data data(Index size, Index specials) {
    Data values(size);
    for (float& value : values) value = between(-4, 4) / 3.f;
    while (specials--) values[between(0, size - 1)] = between(0, 1) ? NAN : -INFINITY;
    return values;
  }

  // Winograd's checks send a kernel with a zero to direct sums, so at times there is none.
  Data weights(Index size) {
    Data values = data(size, 0);
    const float shift = between(0, 3) ? 0.15f : 0;
    for (float& value : values) value += shift;
    return values;
  }

  Workers workers() {
    return {between(1, 4), [this](std::function<void()> task) {
              tasks_.push_back(std::async(std::launch::async, task));
            }};
  }

  template <class T>
  void compare(const std::string& what, const std::vector<T>& found, const Expected& expected,
               double tolerance) {
    double scale = magnitude_;
    for (double value : expected)
      scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
    for (size_t n = 0; n < found.size(); ++n) {
      const double a = found[n], b = expected[n];
      if (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * scale)
        continue;
      std::printf("seed %d, %s: element %zu is %g, not %g\n", seed_, what.c_str(), n, a, b);
      std::exit(1);
    }
  }

  int seed_;
  double magnitude_ = 1;  // what errors are relative to, if no result is larger
  std::mt19937 random_;
  std::vector<std::future<void>> tasks_;
};
