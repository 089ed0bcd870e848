#include "conv/winograd_checks.h"

#include <cmath>

namespace jaxpool::winograd {
namespace {

// Estimates of a tile's error and of a window's products may differ by this factor. With it, errors
// stay under 1e-4 of an element's own products; tests/conformance/test_fast_transforms.py tries.
constexpr float kErrorShare = 1.f / 256;

// No pixel counts for more than this share of what its window needs: it may meet a tiny weight.
constexpr float kPixelShare = 1.f / 4;

// Smaller values lose bits in a transform, as subnormals are flushed.
constexpr float kTiny = 1e-30f;

// A weight gradient's products for each tap, against those of each tile's largest pixels.
constexpr double kTapShare = 1. / 16;

// Errors are about 1e-6 of the norm that unrelated operands would give. A weight gradient that
// cancels to less than this share of that could be off by 1e-5 of its own.
constexpr double kLeastGain = 1. / 8;

// Adding and subtracting 2^11 leaves multiples of 2^-12.
JAXPOOL_INLINE Floats fraction(Floats magnitudes) {
  return magnitude(magnitudes + 2048.f - 2048.f - magnitudes);
}

// To within 0.09, and an offset of 127.
JAXPOOL_INLINE Floats rough_log2(Floats v) {
  return __builtin_convertvector(Ints(v), Floats) * 0x1p-23f;
}

// The weights of this many sources are one job, whatever the threads, so that sums have one order.
constexpr Index kMeasuredSources = 16;

// Stores the magnitudes of the largest and of the smallest of each nine taps, as two rows for each
// of some sources from `first` on. Says how many.
Index find_tap_ranges(const Weights& w, Index group, Index first, float* rows, Index step) {
  auto range = [&](Index source, Index target, Index count, Floats& largest, Floats& smallest)
                   JAXPOOL_INLINED {
                     const float* const taps = w.at(0, group, source, target);
                     largest = Floats{}, smallest = splat(INFINITY);
                     unroll<3 * 3>([&](auto t) JAXPOOL_INLINED {
                       const Floats v = magnitude(Lanes(count).load(taps + t * w.tap_step));
                       prefetch(taps, t * w.tap_step + (w.is_forward ? 8 : 1) * kLine);
                       largest = maximum(largest, v), smallest = minimum(smallest, v);
                     });
                   };
  const Index count = w.is_forward ? 1 : std::min(kLanes, w.from - first);
  for (Index at = 0; at < w.to; at += kLanes) {
    Floats largest[kLanes], smallest[kLanes];
    if (w.is_forward) {
      range(first, at, w.to - at, largest[0], smallest[0]);
    } else {
      for (Index n = 0; n < kLanes; ++n) {
        largest[n] = smallest[n] = Floats{};
        if (at + n < w.to) range(first, at + n, count, largest[n], smallest[n]);
      }
      transpose_square(largest), transpose_square(smallest);
    }
    for (Index n = 0; n < count; ++n)
      store(rows + 2 * n * step + at, largest[n]),
          store(rows + (2 * n + 1) * step + at, smallest[n]);
  }
  return count;
}

// Calls `keep(first, sums, largest)` for each vector of pixels, with a lane for each pixel's terms.
// They are `term(values, channel)`.
template <class Term, class Keep>
void measure_pixels(const Workers& workers, const float* image, Index pixels, Index channels,
                    Index pixel_step, Term term, Keep keep) {
  workers.run_ranges(ceil_div(pixels, kLanes), [&](Range vectors) {
    const Index whole = channels / kLanes * kLanes;
    for (Index first = vectors.begin * kLanes; first < vectors.end * kLanes; first += kLanes) {
      Floats sum[kLanes], most[kLanes];
      for (Index n = 0; n < kLanes; ++n) {
        const float* pixel = image + std::min(first + n, pixels - 1) * pixel_step;
        Floats total{}, top{};
        if (whole < channels)
          total = top = term(Lanes(channels - whole).load(pixel + whole), whole);
        for (Index c = 0; c < whole; c += kLanes) {
          const Floats value = term(load(pixel + c), c);
          total += value, top = maximum(top, value);
        }
        sum[n] = total, most[n] = top;
      }
      keep(first, across_each(sum, std::plus<>()), across_each(most, maximum));
    }
  });
}

// A number for each pixel of a square, with a lane for each of several tiles.
template <int Side>
struct Squares {
  Floats at[Side][Side];

  // Zero where the square lies outside the image.
  JAXPOOL_INLINE void read(Index lane, const Square<Side>& s, const float* pixels) {
    if (s.holds(0, 0) && s.holds(Side - 1, Side - 1)) {
      for_each([&](int i, int j) JAXPOOL_INLINED { set(lane, i, j, pixels[s.offset(i, j)]); });
    } else {
      for_each([&](int i, int j) JAXPOOL_INLINED {
        set(lane, i, j, s.holds(i, j) ? pixels[s.offset(i, j)] : 0);
      });
    }
  }

  JAXPOOL_INLINE void set(Index lane, int i, int j, float value) {
    std::memcpy(reinterpret_cast<char*>(&at[i][j]) + lane * sizeof value, &value, sizeof value);
  }

  Floats largest() const {
    Floats top{};
    for_each([&](int i, int j) JAXPOOL_INLINED { top = maximum(top, at[i][j]); });
    return top;
  }

  Floats squared_norm() const {
    Floats total{};
    for_each([&](int i, int j) JAXPOOL_INLINED { total += at[i][j] * at[i][j]; });
    return total;
  }

  template <class Visit>
  static JAXPOOL_INLINE void for_each(Visit&& visit) {
    unroll<Side * Side>([&](auto n) JAXPOOL_INLINED { visit(n / Side, n % Side); });
  }
};

// For up to a vector of tiles.
void check_tiles(const TileGrid& grid, Range tiles, float least_window, const float* pixel_sums,
                 const float* pixel_peaks, uint8_t* accurate) {
  Squares<kSide> sums{}, peaks{};
  for (Index lane = 0; lane < tiles.size(); ++lane) {
    const auto square = grid.sources(tiles.begin + lane, 1);
    sums.read(lane, square, pixel_sums), peaks.read(lane, square, pixel_peaks);
  }
  const Floats peak = peaks.largest(), needed = least_window * peak;
  sums.for_each(
      [&](int i, int j) { sums.at[i][j] = minimum(kPixelShare * needed, sums.at[i][j]); });
  // A bit for each window that is too weak.
  Ints weak = ((peak > 0) & (peak < kTiny)) | ~(needed < INFINITY);
  Squares<kTile>::for_each([&](int i, int j) JAXPOOL_INLINED {
    Floats window{};
    Squares<3>::for_each([&](int y, int x) JAXPOOL_INLINED { window += sums.at[i + y][j + x]; });
    weak |= ~(window >= needed) & (1 << (i * kTile + j));
  });
  for (Index lane = 0; lane < tiles.size(); ++lane) {
    bool enough = true;
    if (weak[lane]) {
      const auto targets = grid.targets(tiles.begin + lane, 1);
      for (int n = 0; n < kTile * kTile; ++n)
        enough &= !(weak[lane] >> n & 1) || !targets.holds(n / kTile, n % kTile);
    }
    accurate[tiles.begin + lane] = enough;
  }
}

// Each pixel's Euclidean norm.
void measure_norms(const Workers& workers, const float* image, Index pixels, Index channels,
                   Index groups, float* norms) {
  const auto square = [](Floats v, Index) JAXPOOL_INLINED { return v * v; };
  measure_pixels(workers, image, pixels, channels, groups * channels, square,
                 [=](Index at, Floats sum, Floats)
                     JAXPOOL_INLINED { store(norms + at, square_root(sum)); });
}

}  // namespace

bool are_whole(const float* values, Index count) {
  constexpr Index kRun = 1024;
  for (Index first = 0; first < count; first += kRun) {
    Floats fractions{};
    for (Index n = first; n < std::min(first + kRun, count); n += kLanes)
      fractions += fraction(magnitude(Lanes(count - n).load(values + n)));
    if (across_lanes(fractions, std::plus<>()) != 0) return false;
  }
  return true;
}

Demand demand_of(const Workers& all, const Weights& w, Index group) {
  const Workers workers = all.sized_for(150. * w.from * w.to / kLanes);
  const Index step = odd_lines(w.to), parts = ceil_div(w.from, kMeasuredSources);
  Demand demand{std::vector<float>(round_up(w.from, kLanes)), 0};
  // For each target, sums over the sources: of squares, logarithms, zeros and fractions.
  const Scratch memory(4 * step);
  const PartialSums sums(memory.data(), 4 * step, parts);
  workers.run(parts, [&](Index part) {
    const Range sources = share(w.from, parts, part, kLanes);
    const Scratch ranges(2 * kLanes * step);
    float* const own = sums.part(part);
    std::fill_n(own, 4 * step, 0.f);
    for (Index first = sources.begin; first < sources.end;) {
      const Index count = find_tap_ranges(w, group, first, ranges.data(), step);
      for (const float* row = ranges.data(); row != ranges.data() + 2 * step * count;
           row += 2 * step, ++first) {
        Floats total{};
        for (Index at = 0; at < w.to; at += kLanes) total += load(row + at);
        const float inverse = 1 / (demand.scales[first] = across_lanes(total, std::plus<>()));
        for (Index at = 0; at < w.to; at += kLanes) {
          const Floats largest = load(row + at), smallest = load(row + step + at);
          const Floats terms[] = {
              (largest * inverse) * (largest * inverse), rough_log2(smallest * inverse),
              smallest * inverse > 0 ? Floats{} : splat(1), fraction(largest) + fraction(smallest)};
          unroll<4>([&](auto n) JAXPOOL_INLINED {
            store(own + n * step + at, load(own + n * step + at) + terms[n]);
          });
        }
      }
    }
  });
  sums.add_up(workers);
  const float *const squares = memory.data(), *const logarithms = squares + step,
                     *const zeros = logarithms + step, *const fractions = zeros + step;
  const bool whole = std::all_of(fractions, fractions + w.to, [](float x) { return x == 0; });
  // A target's errors go with the norm of its weights, and its products with their usual size.
  for (Index n = 0; n < w.to; ++n) {
    const float usual = std::exp2(logarithms[n] / w.from - 127);
    const float least = kErrorShare * std::sqrt(squares[n]) / usual;
    const bool inexact = !whole && zeros[n] == 0 && least > 0;
    demand.least_window = inexact ? std::max(demand.least_window, least) : INFINITY;
  }
  return demand;
}

std::vector<uint8_t> accurate_tiles(const Workers& workers, const TileGrid& grid,
                                    const Demand& demand, const float* image, Index channels,
                                    Index pixel_step) {
  const Index pixels = grid.source_pixels(), size = round_up(pixels, kLanes);
  const Scratch memory(2 * size);
  float *const sums = memory.data(), *const largest = sums + size;
  const auto scaled = [scales = demand.scales.data()](Floats v, Index channel)
                          JAXPOOL_INLINED { return magnitude(v) * load(scales + channel); };
  measure_pixels(workers, image, pixels, channels, pixel_step, scaled,
                 [=](Index at, Floats sum, Floats most)
                     JAXPOOL_INLINED { store(sums + at, sum), store(largest + at, most); });
  std::vector<uint8_t> accurate(grid.count());
  workers.sized_for(300. * grid.count()).run_ranges(grid.count(), [&](Range tiles) {
    for (Index first = tiles.begin; first < tiles.end; first += kLanes) {
      check_tiles(grid, {first, std::min(first + kLanes, tiles.end)}, demand.least_window, sums,
                  largest, accurate.data());
    }
  });
  return accurate;
}

double least_squared_norm(const Workers& workers, const TileGrid& grid, const float* input,
                          Index inputs, const float* gradient, Index outputs, Index groups) {
  const Index size = round_up(grid.source_pixels(), kLanes);
  const Scratch memory(size + round_up(grid.target_pixels(), kLanes));
  float *const input_norms = memory.data(), *const gradient_norms = input_norms + size;
  measure_norms(workers, input, grid.source_pixels(), inputs, groups, input_norms);
  measure_norms(workers, gradient, grid.target_pixels(), outputs, groups, gradient_norms);

  struct Totals {
    double peaks, squares, products[9];
  };
  const Workers some = workers.sized_for(300. * grid.count());
  std::vector<Totals> parts(some.balanced_jobs());
  some.run(parts.size(), [&](Index part) {
    const Range tiles = share(grid.count(), parts.size(), part);
    Totals totals{};
    for (Index first = tiles.begin; first < tiles.end; first += kLanes) {
      Squares<kSide> x{};
      Squares<kTile> g{};
      for (Index lane = 0; lane < std::min(kLanes, tiles.end - first); ++lane) {
        x.read(lane, grid.sources(first + lane, 1), input_norms);
        g.read(lane, grid.targets(first + lane, 1), gradient_norms);
      }
      totals.peaks += across_lanes(x.largest() * g.largest(), std::plus<>());
      totals.squares += across_lanes(x.squared_norm() * g.squared_norm(), std::plus<>());
      for (int tap = 0; tap < 9; ++tap) {
        Floats products{};
        g.for_each([&](int i, int j) { products += g.at[i][j] * x.at[i + tap / 3][j + tap % 3]; });
        totals.products[tap] += across_lanes(products, std::plus<>());
      }
    }
    parts[part] = totals;
  });
  const auto total = [&](auto of) {
    double sum = 0;
    for (const Totals& part : parts) sum += of(part);
    return sum;
  };
  const double peaks = total([](const Totals& t) { return t.peaks; });
  for (int tap = 0; tap < 9; ++tap) {
    const double products = total([&](const Totals& t) { return t.products[tap]; });
    if (!(products >= kTapShare * peaks)) return INFINITY;
  }
  return kLeastGain * kLeastGain * total([](const Totals& t) { return t.squares; }) * 9 / kPoints;
}

}  // namespace jaxpool::winograd
