// Resizing two axes at once. Each row of the result is first summed from rows of the input, into a
// buffer that stays in cache, and then along itself.

#include <optional>

#include "sampling/weighted_sum.h"

namespace jaxpool {
namespace {

// How many floats a row of a tile has, with few channels and with many, and how many rows are
// resized together.
constexpr Index kNarrowRow = 2048, kWideRow = 16384, kRows = 4;

Range sources_of(const Taps& x, Range columns) {
  Range span{x.size, 0};
  x.for_each(columns, [&](const Terms& terms) {
    for (Index n = 0; n < terms.count; ++n) {
      span.begin = std::min(span.begin, terms.sources[n] + terms.shift);
      span.end = std::max(span.end, terms.sources[n] + terms.shift + 1);
    }
  });
  return span.end ? span : Range{0, 1};
}

// For pixels with few channels. A vector of a row's results is a sum of permuted vectors of its
// sources, and which ones is worked out once for all rows.
class Shuffles {
 public:
  Shuffles(const Taps& x, Range columns, Range span, Index channels)
      : floats_(columns.size() * channels) {
    std::vector<Terms> lanes;
    const Index last = span.size() * channels - kLanes;
    x.for_each(columns, [&](Terms terms) {
      const Index first = (terms.shift - span.begin) * channels;
      for (terms.shift = first; terms.shift < first + channels; ++terms.shift) {
        lanes.push_back(terms);
        if (Index(lanes.size()) == kLanes) add_vector(lanes, channels, last);
      }
    });
    if (!lanes.empty()) add_vector(lanes, channels, last);
  }

  template <int Rows>
  void apply(const float* from, Index from_step, float* to, Index to_step) const {
    const Step* step = steps_.data();
    const Index ahead = std::max(floats_ == to_step ? kAhead : 0, Rows * to_step);
    for (Index at = 0; at < floats_; at += kLanes) {
      Floats sums[Rows];
      unroll<Rows>([&](auto m) JAXPOOL_INLINED { sums[m] = Floats{}; });
      for (const Step* end = steps_.data() + ends_[at / kLanes]; step != end; ++step) {
        const Ints used = step->weights != 0;
        unroll<Rows>([&](auto m) JAXPOOL_INLINED {
          const Floats values = permute(load(from + m * from_step + step->first), step->lanes);
          sums[m] += step->weights * Floats(Ints(values) & used);
        });
      }
      const Lanes lanes(floats_ - at);
      unroll<Rows>([&](auto m) JAXPOOL_INLINED {
        prefetch<1>(to, m * to_step + at + ahead);
        lanes.store(to + m * to_step + at, sums[m]);
      });
    }
  }

 private:
  struct Step {
    Floats weights;
    Ints lanes;
    Index first;
  };

  // Each step gives every lane its next tap, if that lies in the vector of the lowest.
  void add_vector(std::vector<Terms>& lanes, Index channels, Index last) {
    auto next = [&](const Terms& t) {
      return t.count ? *t.sources * channels + t.shift : INT64_MAX;
    };
    for (;;) {
      Step step{{}, {}, INT64_MAX};
      for (const Terms& terms : lanes) step.first = std::min(step.first, next(terms));
      if (step.first == INT64_MAX) break;
      step.first = std::min(step.first, last);
      for (size_t n = 0; n < lanes.size(); ++n) {
        Terms& terms = lanes[n];
        if (next(terms) - step.first >= kLanes) continue;
        step.lanes[n] = next(terms) - step.first, step.weights[n] = *terms.weights++;
        ++terms.sources, --terms.count;
      }
      steps_.push_back(step);
    }
    ends_.push_back(steps_.size());
    lanes.clear();
  }

  Index floats_;
  std::vector<Step> steps_;
  std::vector<Index> ends_;
};

// `from` holds the pixels from `first` on.
template <class Count>
void resize_row(const Taps& x, Range columns, Count channels, Index fresh, const float* from,
                Index first, float* to) {
  x.for_each(columns, [&](Terms terms) JAXPOOL_INLINED {
    terms.shift -= first;
    weighted_sum(terms, fresh, from, channels, to, channels);
    to += channels;
  });
}

// With few taps, each pixel is summed straight from the input.
constexpr Index kFewTaps = 4;

Index most_taps(const Taps& taps) {
  Index most = 1;
  if (taps.starts)
    taps.for_each({0, taps.outputs}, [&](const Terms& t) { most = std::max(most, t.count); });
  return most;
}

void resize_directly(const Resizing& r, Range rows, Range columns, const float* from, float* to) {
  const Index fresh = r.y.pace() * r.x.pace();
  for (Index at = rows.begin; at < rows.end; ++at) {
    const Index image = quotient(at, r.y.outputs), row = at - image * r.y.outputs;
    float* pixel = to + (at * r.x.outputs + columns.begin) * r.channels;
    r.y.for_each({row, row + 1}, [&](const Terms& y) {
      r.x.for_each(columns, [&](const Terms& x) JAXPOOL_INLINED {
        int32_t sources[kFewTaps];
        float weights[kFewTaps];
        Terms terms{sources, weights, 0, (image * r.y.size + y.shift) * r.x.size + x.shift};
        for (Index i = 0; i < y.count; ++i) {
          for (Index j = 0; j < x.count; ++j, ++terms.count) {
            sources[terms.count] = y.sources[i] * r.x.size + x.sources[j];
            weights[terms.count] = y.weights[i] * x.weights[j];
          }
        }
        weighted_sum(terms, fresh, from, r.channels, pixel, r.channels);
        pixel += r.channels;
      });
    });
  }
}

void resize_tile(const Resizing& r, Range rows, Range columns, const float* from, float* to) {
  const bool is_narrow = r.channels < kLanes && rows.size() >= 2 * kRows;
  const Range span = r.y.starts || is_narrow ? sources_of(r.x, columns) : Range{0, r.x.size};
  const Index in_row = r.x.size * r.channels, out_row = r.x.outputs * r.channels;
  const Index read = span.size() * r.channels, step = r.y.starts ? read : in_row;
  const Index fresh = r.y.pace();
  std::optional<Shuffles> shuffles;
  if (is_narrow && read >= kLanes) shuffles.emplace(r.x, columns, span, r.channels);
  const Scratch sums(r.y.starts ? kRows * read : 0);
  from += span.begin * r.channels, to += columns.begin * r.channels;
  for (Index first = rows.begin, count; first < rows.end; first += count) {
    count = shuffles && first + kRows <= rows.end ? kRows : 1;
    const float* sources = r.y.starts ? sums.data() : from + first * in_row;
    for (Index n = 0; n < count && r.y.starts; ++n) {
      const Index image = quotient(first + n, r.y.outputs), row = first + n - image * r.y.outputs;
      r.y.for_each({row, row + 1}, [&](const Terms& terms) {
        weighted_sum(terms, fresh, from + image * r.y.size * in_row, in_row, sums.data() + n * read,
                     read);
      });
    }
    float* const row = to + first * out_row;
    if (shuffles) {
      count == kRows ? shuffles->apply<kRows>(sources, step, row, out_row)
                     : shuffles->apply<1>(sources, step, row, out_row);
    } else if (r.channels == 1) {
      resize_row(r.x, columns, Constant<1>(), 0, sources, span.begin, row);
    } else {
      resize_row(r.x, columns, r.channels, r.y.starts ? 0 : r.x.pace(), sources, span.begin, row);
    }
  }
}

}  // namespace

void resize(const Workers& all, const Resizing& r, const float* from, float* to) {
  const Index rows = r.batch * r.y.outputs, longest = std::max(r.x.size, r.x.outputs) * r.channels;
  const Workers workers =
      all.sized_for(double(r.batch) * std::max(r.y.size, r.y.outputs) * longest);
  const Index tile_row = r.channels < kLanes ? kNarrowRow : kWideRow;
  const Index across = std::min(r.x.outputs, ceil_div(longest, tile_row));
  // Tiles are tall enough to repay their shuffles, or else short, to find each other's cache lines.
  const Index wanted = ceil_div(workers.balanced_jobs(), across);
  const Index down = std::min(rows, r.channels < kLanes ? wanted : std::max(wanted, rows / 16));
  const bool is_direct = r.y.starts && r.channels >= 4 * kLanes &&
                         r.y.size * r.x.size <= INT32_MAX &&
                         most_taps(r.y) * most_taps(r.x) <= kFewTaps;
  workers.run_ranges(down * across, [&](Range tiles) {
    for (Index n = tiles.begin; n < tiles.end; ++n) {
      (is_direct ? resize_directly : resize_tile)(r, share(rows, down, n / across),
                                                  share(r.x.outputs, across, n % across), from, to);
    }
  });
}

}  // namespace jaxpool
