// Resizing two axes at once. Each row of the result is first summed from rows of the input, into a
// buffer that stays in cache, and then along itself.

#include "sampling/weighted_sum.h"
#include "simd/transpose.h"

namespace jaxpool {
namespace {

// How long the rows of a tile are, in floats.
constexpr Index kTileRow = 4096, kInterleavedRow = 512;

Range sources_of(const Taps& x, Range columns) {
  Range span{x.size, 0};
  for (Index o = columns.begin; o < columns.end; ++o) {
    const Terms terms = x[o];
    for (Index n = 0; n < terms.count; ++n) {
      span.begin = std::min(span.begin, terms.sources[n] + terms.shift);
      span.end = std::max(span.end, terms.sources[n] + terms.shift + 1);
    }
  }
  return span.end ? span : Range{0, 1};
}

// `from` holds the pixels from `first` on.
void resize_row(const Taps& x, Range columns, Index channels, const float* from, Index first,
                float* to) {
  for (Index o = columns.begin; o < columns.end; ++o, to += channels) {
    Terms terms = x[o];
    terms.shift -= first;
    weighted_sum(terms, from, channels, to, channels);
  }
}

// Pixels with few channels fill no vector, so `interleaves` puts one of each row in a lane.
void resize_tile(const Resizing& r, Range rows, Range columns, Range span, bool interleaves,
                 const float* from, float* to) {
  const Index in_row = r.x.size * r.channels, out_row = r.x.outputs * r.channels;
  const Index read = span.size() * r.channels, written = columns.size() * r.channels;
  const Index held = interleaves ? kLanes : 1, step = r.y.starts ? read : in_row;
  const Scratch sums(r.y.starts ? held * read : 0);
  const Scratch lanes(interleaves ? kLanes * (read + written) : 0);
  from += span.begin * r.channels, to += columns.begin * r.channels;
  for (Index first = rows.begin; first < rows.end; first += held) {
    const Index count = std::min(held, rows.end - first);
    const float* sources = r.y.starts ? sums.data() : from + first * in_row;
    for (Index n = 0; n < count && r.y.starts; ++n) {
      const Index image = quotient(first + n, r.y.outputs);
      weighted_sum(r.y[first + n - image * r.y.outputs], from + image * r.y.size * in_row, in_row,
                   sums.data() + n * read, read);
    }
    if (!interleaves) {
      resize_row(r.x, columns, r.channels, sources, span.begin, to + first * out_row);
      continue;
    }
    float* const results = lanes.data() + kLanes * read;
    if (count < kLanes) std::fill_n(lanes.data(), kLanes * read, 0.f);
    transpose(sources, step, lanes.data(), kLanes, count, read);
    resize_row(r.x, columns, kLanes * r.channels, lanes.data(), span.begin, results);
    transpose(results, kLanes, to + first * out_row, out_row, written, count);
  }
}

}  // namespace

void resize(const Workers& all, const Resizing& r, const float* from, float* to) {
  const Index rows = r.batch * r.y.outputs, longest = std::max(r.x.size, r.x.outputs);
  const bool interleaves = r.channels < kLanes && 2 * rows >= kLanes;
  const Workers workers =
      all.sized_for(double(r.batch) * std::max(r.y.size, r.y.outputs) * longest * r.channels / 2);
  const Index across = std::min(
      r.x.outputs, ceil_div(longest * r.channels, interleaves ? kInterleavedRow : kTileRow));
  const Index unit = interleaves ? kLanes : 1;
  // A band of rows is short enough that its tiles find each other's cache lines.
  const Index down = std::min(ceil_div(rows, unit), std::max(workers.balanced_jobs(), rows / 64));
  workers.run_ranges(down * across, [&](Range tiles) {
    for (Index n = tiles.begin; n < tiles.end; ++n) {
      const Range columns = share(r.x.outputs, across, n % across);
      const bool is_copied = (r.y.starts || interleaves) && across > 1;
      resize_tile(r, share(rows, down, n / across, unit), columns,
                  is_copied ? sources_of(r.x, columns) : Range{0, r.x.size}, interleaves, from, to);
    }
  });
}

}  // namespace jaxpool
