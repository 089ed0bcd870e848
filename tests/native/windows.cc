// Pooling, convolution and transposing.

#include "case.h"

namespace {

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

}  // namespace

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
      return between(1, small || filter ? one_of({1, 1, 4, 16}) : one_of({4, 20, 70, 150, 300}));
    };
    c = {images(&algorithm == &kWinograd, between(0, 1)),
         small ? between(1, 40) : one_of({1, 1, 2, 3}), channels(), channels()};
    if (&algorithm == &kPointwise || &algorithm == &kStreaming) {
      for (Axis& a : c.axes) a = {a.size, 1, 1, 1, 0, a.size};
    }
    if (small && between(0, 2) == 0)
      c.axes = squares(between(1, 21), between(1, 21)), c.inputs = c.outputs = 1;
    if (&algorithm == &kDirect && between(0, 3) == 0)
      c.axes = squares(between(9, 50), between(9, 50));
    if (filter && between(0, 3) == 0) {  // several tiles
      c.axes = {axis(2, false), axis(one_of({2, 90}), false), axis(one_of({200, 5000}), false)};
    }
  } while (!algorithm.accepts(c) || c.products() > (&algorithm == &kWinograd ? 1e7 : 3e6));
  std::vector<int32_t> ids;
  Convolution kept = c;
  kept.axes[2].stride = 1, kept.axes[2].outputs = kept.axes[2].size;
  if (takes_segments(kept) && algorithm.accepts(kept) && between(0, 1)) {
    const Index odds = one_of({3, 100}), kinds = one_of({2, 1000});
    for (Index n = 0, id = 0; n < c.batch * c.axes[2].size; ++n)
      ids.push_back((id += !between(0, odds)) % kinds);
    c = kept, c.segments = ids.data();
  }
  const Index inputs = c.batch * c.groups * c.inputs * product(c.axes, &Axis::size);
  const Index outputs = c.batch * c.groups * c.outputs * product(c.axes, &Axis::outputs);
  const Data x = data(inputs, one_of({0, 0, 1})), g = data(outputs, 0), w = weights(c.weights());
  const auto in = indexer(c, &Axis::size, c.groups * c.inputs),
             out = indexer(c, &Axis::outputs, c.groups * c.outputs);
  Expected y(outputs), dx(inputs), dw(w.size());
  for_each_reading(c.axes, [&](Index input, Index output, Index tap) {
    for (Index image = 0; image < c.batch; ++image) {
      const Index row = image * c.axes[2].size;
      if (c.segments && ids[row + input] != ids[row + output]) continue;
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
  convolve(workers(), algorithm, c, Direction::kForward, x.data(), w.data(), found.data());
  compare(name + " output", found, y, 1e-5);
  found = Data(inputs, kUnwritten);
  convolve(workers(), algorithm, c, Direction::kBackward, g.data(), w.data(), found.data());
  compare(name + " input gradient", found, dx, 1e-5);
  found = Data(w.size(), kUnwritten);
  weight_gradient(workers(), algorithm, c, x.data(), g.data(), found.data());
  compare(name + " weight gradient", found, dw, 1e-5);
  if (c.planes || c.segments) return;
  const bool forward = between(0, 1);
  const Index channels = c.groups * (forward ? c.outputs : c.inputs);
  found = Data(forward ? outputs : inputs, kUnwritten);
  auto run = [&](Pass& pass) {
    convolve(workers(), algorithm, c, forward ? Direction::kForward : Direction::kBackward,
             (forward ? x : g).data(), w.data(), found.data(), &pass);
  };
  if (between(0, 1)) return check_overwriting(forward ? y : dx, channels, found, run);
  check_pass(c.batch, found.size() / c.batch / channels, channels, found, run);
}

// Against the two convolutions in turn, which are checked above.
void Case::check_pair() {
  const Index channels = between(2, one_of({40, 200})), side = one_of({9, 30, 120});
  Convolution a{{squares(between(1, 30), between(1, side)), between(1, 2), false},
                1,
                between(1, 9),
                channels};
  if (between(0, 1)) {
    for (Axis& axis : a.axes) axis = {axis.size, 1, 1, 1, 0, axis.size};
  }
  const Convolution b{
      {squares(a.axes[1].outputs, a.axes[2].outputs), a.batch, false}, channels, 1, 1};
  const Data x = data(a.batch * a.inputs * product(a.axes, &Axis::size), one_of({0, 0, 1}));
  const Data first = data(a.weights(), 0), second = data(b.weights(), 0);
  Data bias = data(channels, 0),
       between_them(a.batch * channels * product(b.axes, &Axis::size), kUnwritten);
  Data found(b.batch * channels * product(b.axes, &Axis::outputs), kUnwritten), wanted = found;
  using Role = Pass::Role;
  Pass pass{1,
            Index(between_them.size()) / channels,
            channels,
            {{Role::kFull, between_them.data()},
             {Role::kPerColumn, bias.data()},
             {Role::kStored, between_them.data()}},
            {{Operation::kLoad, {0}},
             {Operation::kAdd, {1}},
             {Operation::kAbs, {}},
             {Operation::kAdd, {1}},
             {Operation::kStore, {2}}}};
  if (between(0, 1)) pass.program.erase(pass.program.begin() + 2, pass.program.end() - 1);
  Pass* const epilogue = between(0, 3) ? &pass : nullptr;
  check_pass(b.batch, found.size() / b.batch / channels, channels, found, [&](Pass& last) {
    convolve_pair(workers(), {&kDirect, a, first.data(), between_them.data(), epilogue},
                  {&kSmallGroups, b, second.data(), found.data(), &last}, x.data());
  });
  convolve(workers(), kDirect, a, Direction::kForward, x.data(), first.data(), between_them.data(),
           epilogue);
  convolve(workers(), kSmallGroups, b, Direction::kForward, between_them.data(), second.data(),
           wanted.data());
  compare("pair", found, Expected(wanted.begin(), wanted.end()), 1e-5);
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
