// Resizing, boxes and grids.

#include "case.h"

void Case::check_resize() {
  struct Table {
    std::vector<int32_t> starts{0}, sources;
    Data weights;
    Taps taps;
    std::vector<std::vector<std::pair<Index, double>>> rows;
  } y, x;
  auto fill = [&](Table& table, Index longest) {
    const Index size = between(1, longest), count = between(1, longest),
                head = between(0, count - 1);
    const Index period = between(1, count - head), shift = between(1, 3),
                skipped = one_of({0, 0, 5});
    for (Index o = 0; o < count; ++o) {
      auto& row = table.rows.emplace_back();
      for (Index i = o * size / count, n = between(0, 4); n-- && i < size; i += between(1, 3)) {
        table.sources.push_back(i), table.weights.push_back(between(1, 4) / 4.f);
        row.emplace_back(i + skipped * shift * (o >= head + period), table.weights.back());
      }
      table.starts.push_back(table.sources.size());
    }
    for (Index n = 0; n < skipped * period; ++n) {
      auto row = table.rows[head + n];
      for (auto& term : row) term.first += shift;
      table.rows.insert(table.rows.begin() + head + period + n, row);
    }
    table.taps = {size + skipped * shift,
                  count + skipped * period,
                  head,
                  period,
                  shift,
                  skipped,
                  table.starts.data(),
                  table.sources.data(),
                  table.weights.data()};
  };
  y.rows = {{{0, 1}}};
  if (between(0, 2)) y.rows.clear(), fill(y, 12);
  fill(x, one_of({5, 40, 900}));
  const Resizing r{between(1, 12), one_of({1, 1, 3, 9, 37, 70}), y.taps, x.taps};
  const Data from = data(r.batch * r.y.size * r.x.size * r.channels, between(0, 2));
  Expected expected;
  for (Index image = 0; image < r.batch; ++image) {
    for (const auto& rows : y.rows) {
      for (Index n = 0; n < r.x.outputs * r.channels; ++n) {
        double& sum = expected.emplace_back();
        for (auto [i, a] : rows) {
          for (auto [j, b] : x.rows[n / r.channels])
            sum +=
                a * b * from[((image * r.y.size + i) * r.x.size + j) * r.channels + n % r.channels];
        }
      }
    }
  }
  Data found(expected.size(), kUnwritten);
  resize(workers(), r, from.data(), found.data());
  compare("resize", found, expected, 1e-5);
}

void Case::check_boxes() {
  Boxes b{between(1, 3), between(1, 60), one_of({1, 3, 8, 37}), {}};
  std::vector<int32_t> indices[2];
  Data tables[2];
  for (int n : {0, 1}) {
    BoxAxis& a = b.axes[n] = {between(1, 9), between(1, 3), between(1, 4)};
    tables[n] = data(b.batch * b.count * a.bins * a.taps, 0);
    while (indices[n].size() < tables[n].size()) indices[n].push_back(between(-1, a.size));
    a.indices = indices[n].data(), a.weights = tables[n].data();
  }
  const auto [y, x] = b.axes;
  const Data image = data(b.batch * y.size * x.size * b.channels, 0),
             g = data(b.batch * b.count * y.bins * x.bins * b.channels, 0);
  Expected bins(g.size()), added(image.size()),
      slopes[] = {Expected(tables[0].size()), Expected(tables[1].size())};
  for (size_t o = 0; o < g.size(); ++o) {
    const Index bin = o / b.channels, box = bin / x.bins / y.bins;
    for (Index tap = 0; tap < y.taps * x.taps; ++tap) {
      const Index s = bin / x.bins * y.taps + tap / x.taps,
                  t = (box * x.bins + bin % x.bins) * x.taps + tap % x.taps;
      const Index row = indices[0][s], column = indices[1][t];
      if (row < 0 || row >= y.size || column < 0 || column >= x.size) continue;
      const Index i =
          ((box / b.count * y.size + row) * x.size + column) * b.channels + o % b.channels;
      const double u = tables[0][s], v = tables[1][t];
      bins[o] += u * v * image[i], added[i] += u * v * g[o];
      slopes[0][s] += v * image[i] * g[o], slopes[1][t] += u * image[i] * g[o];
    }
  }
  Data found(bins.size(), kUnwritten);
  read_boxes(workers(), b, image.data(), found.data());
  compare("bins", found, bins, 1e-5);
  found = Data(added.size(), kUnwritten);
  add_to_boxes(workers(), b, g.data(), found.data());
  compare("bins' transpose", found, added, 1e-5);
  for (int n : {0, 1}) {
    found = Data(slopes[n].size(), kUnwritten);
    box_weight_gradient(workers(), b, n, image.data(), g.data(), found.data());
    compare("box weights' gradient", found, slopes[n], 1e-5);
  }
}

// Linear sampling with zeros has its values checked. Other samplers must be their own transposes'.
void Case::check_grid() {
  const Index count = between(2, 3), taps = count == 2 ? one_of({1, 2, 2, 4}) : between(1, 2);
  Grid g{between(1, 3),
         between(1, one_of({20, 3000})),
         between(1, one_of({5, 40})),
         count,
         taps,
         {between(1, 9), between(1, 9), count == 3 ? between(1, 4) : 1},
         GridPadding(one_of({0, 0, 1, 2})),
         bool(between(0, 1)),
         bool(between(0, 1)),
         nullptr};
  Data coordinates(g.batch * g.points * count);
  for (float& c : coordinates) c = (between(-700, 700) + 0.37f) / 512;
  g.coordinates = coordinates.data();
  const Data image = data(g.batch * g.pixels() * g.channels, 0),
             cotangent = data(g.batch * g.points * g.channels, 0);
  Data samples(cotangent.size(), kUnwritten), spread(image.size(), kUnwritten),
      slopes(coordinates.size(), kUnwritten);
  sample_grid(workers(), g, image.data(), samples.data());
  spread_grid(workers(), g, cotangent.data(), spread.data());
  grid_gradient(workers(), g, image.data(), cotangent.data(), slopes.data());
  auto dot = [](const Data& a, const Data& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.);
  };
  compare("grid's transpose", Expected{dot(spread, image)}, {dot(samples, cotangent)}, 1e-3);
  if (taps != 2 || g.padding != GridPadding::kZeros) return;
  Expected expected(samples.size()), expected_slopes(slopes.size());
  for (Index point = 0; point < g.batch * g.points; ++point) {
    for (Index corner = 0; corner < 1 << count; ++corner) {
      double weights[3] = {1, 1, 1}, rises[3];
      Index pixel = 0;
      bool inside = true;
      for (Index a = count; a--;) {
        const double n = g.sizes[a], unit = (coordinates[point * count + a] + 1.) / 2;
        const double place = g.align_corners ? unit * (n - 1) : unit * n - 0.5,
                     at = std::floor(place) + (corner >> a & 1);
        weights[a] = 1 - std::abs(place - at),
        rises[a] = (corner >> a & 1 ? 1 : -1) * (n - g.align_corners) / 2;
        inside = inside && at >= 0 && at < n, pixel = pixel * n + at;
      }
      for (Index c = 0; c < g.channels && inside; ++c) {
        auto place = [&](Index n, Index of) {
          return point / g.points * of * g.channels + (g.planes ? c * of + n : n * g.channels + c);
        };
        const Index o = place(point % g.points, g.points);
        const double value = image[place(pixel, g.pixels())];
        expected[o] += weights[0] * weights[1] * weights[2] * value;
        for (Index a = 0; a < count; ++a)
          expected_slopes[point * count + a] +=
              rises[a] * weights[(a + 1) % 3] * weights[(a + 2) % 3] * value * cotangent[o];
      }
    }
  }
  compare("samples", samples, expected, 1e-5);
  compare("grid's gradient", slopes, expected_slopes, 1e-5);
}
