// Every kernel on seeded random geometries, against plain loops in double precision. It needs no
// Python, so it runs under sanitizers and emulators. Arguments: the instruction set that it was
// built for, how many cases, and the first seed.

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <random>
#include <string>

#include "kernels.h"

namespace {

using namespace jaxpool;
using Data = std::vector<float>;
using Expected = std::vector<double>;

constexpr float kUnwritten = 12345;

class Case {
 public:
  explicit Case(int seed) : seed_(seed), random_(seed) {}

  void check_pooling();
  void check_convolution(const Algorithm&, const std::string& name);
  void check_transpose();

 private:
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

// Calls `visit(input pixel, output pixel, tap)` for each real tap of each window, in order.
template <class Visit>
void for_each_reading(const Axes& axes, Visit visit) {
  for (Index output = 0; output < product(axes, &Axis::outputs); ++output) {
    for (Index tap = 0; tap < product(axes, &Axis::window); ++tap) {
      Index input = 0, weight = 1, o = output, t = tap;
      bool real = true;
      for (auto a = axes.rbegin(); a != axes.rend(); ++a) {
        const Index place = o % a->outputs * a->stride - a->before + t % a->window * a->dilation;
        real = real && place >= 0 && place < a->size;
        input += place * weight, weight *= a->size, o /= a->outputs, t /= a->window;
      }
      if (real) visit(input, output, tap);
    }
  }
}

auto indexer(const Images& images, Index Axis::* size, Index channels) {
  return [=, pixels = product(images.axes, size)](Index image, Index pixel, Index channel) {
    return images.planes ? (image * channels + channel) * pixels + pixel
                         : (image * pixels + pixel) * channels + channel;
  };
}

void Case::check_pooling() {
  Pooling p{images(false, between(0, 1)), between(1, 40)};
  if (between(0, 7) == 0 && product(p.axes, &Axis::size) <= 255) {
    for (Axis& a : p.axes) a = {a.size, a.size, 1, 1, 0, 1};
  }
  const Index inputs = p.batch * p.channels * product(p.axes, &Axis::size);
  const Index outputs = p.batch * p.channels * product(p.axes, &Axis::outputs);
  const Data x = data(inputs, between(0, 9)), g = data(outputs, between(0, 2));
  const double sign = between(0, 1) ? -1 : 1;
  const auto in = indexer(p, &Axis::size, p.channels), out = indexer(p, &Axis::outputs, p.channels);
  Expected sums(outputs), best(outputs, -sign * INFINITY), taps(outputs), spread(inputs),
      scattered(inputs);
  std::vector<Index> winners(outputs, -1);
  for_each_reading(p.axes, [&](Index input, Index output, Index tap) {
    for (Index n = 0; n < p.batch * p.channels; ++n) {
      const Index i = in(n / p.channels, input, n % p.channels),
                  o = out(n / p.channels, output, n % p.channels);
      sums[o] += x[i], spread[i] += g[o];
      if (winners[o] < 0 || (!std::isnan(best[o]) && !(sign * x[i] <= sign * best[o]))) {
        best[o] = x[i], taps[o] = tap, winners[o] = i;
      }
    }
  });
  for (Index o = 0; o < outputs; ++o) {
    if (winners[o] >= 0) scattered[winners[o]] += g[o];
  }

  Data y(outputs, kUnwritten), dx(inputs, kUnwritten);
  std::vector<uint8_t> found(outputs, 255);
  sum_windows(workers(), p, Direction::kForward, x.data(), y.data());
  compare("sums", y, sums, 1e-5);
  sum_windows(workers(), p, Direction::kBackward, g.data(), dx.data());
  compare("spread", dx, spread, 1e-5);
  find_extremes(workers(), p, sign < 0, x.data(), y.data(), nullptr);
  compare("extremes", y, best, 0);
  y.assign(outputs, kUnwritten);
  find_extremes(workers(), p, sign < 0, x.data(), y.data(), found.data());
  compare("winning values", y, best, 0);
  compare("winning taps", found, taps, 0);
  scatter_to_winners(workers(), p, g.data(), found.data(), dx.data());
  compare("scatter", dx, scattered, 1e-5);
}

void Case::check_convolution(const Algorithm& algorithm, const std::string& name) {
  const bool small = &algorithm == &kSmallGroups, filter = &algorithm == &kFilter;
  Convolution c;
  do {
    auto channels = [&] {
      return between(1, small || filter ? one_of({1, 1, 4, 16}) : one_of({4, 20, 70, 150}));
    };
    c = {images(&algorithm == &kWinograd, between(0, 1)),
         small ? between(1, 40) : one_of({1, 1, 2, 3}), channels(), channels()};
    for (Axis& a : c.axes) a = &algorithm == &kPointwise ? Axis{a.size, 1, 1, 1, 0, a.size} : a;
    if (filter && between(0, 3) == 0) {  // several tiles
      c.axes = {axis(2, false), axis(one_of({2, 90}), false), axis(one_of({200, 5000}), false)};
    }
  } while (!algorithm.accepts(c) || c.products() > 3e6);
  const Index inputs = c.batch * c.groups * c.inputs * product(c.axes, &Axis::size);
  const Index outputs = c.batch * c.groups * c.outputs * product(c.axes, &Axis::outputs);
  const Data x = data(inputs, one_of({0, 0, 1})), g = data(outputs, 0), w = weights(c.weights());
  const auto in = indexer(c, &Axis::size, c.groups * c.inputs),
             out = indexer(c, &Axis::outputs, c.groups * c.outputs);
  Expected y(outputs), dx(inputs), dw(w.size());
  for_each_reading(c.axes, [&](Index input, Index output, Index tap) {
    for (Index image = 0; image < c.batch; ++image) {
      for (Index to = 0; to < c.groups * c.outputs; ++to) {
        const Index o = out(image, output, to), first = to / c.outputs * c.inputs;
        for (Index from = 0; from < c.inputs; ++from) {
          const Index i = in(image, input, first + from),
                      k = (tap * c.inputs + from) * c.groups * c.outputs + to;
          y[o] += double(x[i]) * w[k], dx[i] += double(g[o]) * w[k], dw[k] += double(x[i]) * g[o];
        }
      }
    }
  });

  // Winograd's errors go with the products, which may cancel.
  magnitude_ = &algorithm == &kWinograd ? std::sqrt(9. * std::max(c.inputs, c.outputs)) : 1;
  Data found(outputs, kUnwritten);
  algorithm.convolve(workers(), c, Direction::kForward, x.data(), w.data(), found.data());
  compare(name + " output", found, y, 1e-5);
  found = Data(inputs, kUnwritten);
  algorithm.convolve(workers(), c, Direction::kBackward, g.data(), w.data(), found.data());
  compare(name + " input gradient", found, dx, 1e-5);
  found = Data(w.size(), kUnwritten);
  algorithm.weight_gradient(workers(), c, x.data(), g.data(), found.data());
  compare(name + " weight gradient", found, dw, 1e-5);
}

void Case::check_transpose() {
  const Index batch = between(1, 3), rows = between(1, one_of({40, 600})),
              columns = between(1, one_of({40, 300}));
  const Data x = data(batch * rows * columns, 0);
  Expected expected(x.size());
  for (size_t n = 0; n < x.size(); ++n) {
    expected[(n / columns / rows * columns + n % columns) * rows + n / columns % rows] = x[n];
  }
  Data found(x.size(), kUnwritten);
  transpose_all(workers(), batch, rows, columns, x.data(), found.data());
  compare("transpose", found, expected, 0);
}

}  // namespace

extern "C" const char* jaxpool_instruction_sets();

int main(int count, char** arguments) {
  constexpr int kSkipped = 77;
  if (count < 2 || !std::strstr(jaxpool_instruction_sets(), arguments[1])) return kSkipped;
  const int cases = count > 2 ? std::atoi(arguments[2]) : 150;
  const int first = count > 3 ? std::atoi(arguments[3]) : 0;
  for (int seed = first; seed < first + cases; ++seed) {
    Case random_case(seed);
    random_case.check_pooling();
    random_case.check_convolution(kSmallGroups, "small groups");
    random_case.check_convolution(kFilter, "filter");
    random_case.check_convolution(kDirect, "direct");
    random_case.check_convolution(kScattering, "scattering");
    random_case.check_convolution(kPointwise, "pointwise");
    random_case.check_convolution(kWinograd, "Winograd");
    random_case.check_transpose();
  }
  std::printf("%d cases agree\n", cases);
}
