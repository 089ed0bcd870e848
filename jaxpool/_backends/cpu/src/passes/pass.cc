#include "passes/pass.h"

#include <tuple>

#include "simd/prefetch.h"

namespace jaxpool {
namespace {

using Role = Pass::Role;

// Tiles of about the first size stay in the first-level cache beside their operands' copies.
constexpr Index kUsualTile = 512, kLargestTile = 2048;
// Narrower pieces of rows are gathered into a tile.
constexpr Index kWideBand = 256;
constexpr Index kAhead = 1024;
// Sums move to float64 after this many tiles.
constexpr Index kRecentTiles = 32;

// If possible, as many as make whole strips.
Index rows_in_a_tile(Index columns) {
  const Index unit = kStrip / std::gcd(kStrip, columns);
  if (unit * columns <= kLargestTile) return unit * ceil_div(kUsualTile, unit * columns);
  return std::max<Index>(kLargestTile / 2 / columns, 1);
}

// It may run a vector over.
JAXPOOL_INLINE void fill(float* to, Index count, float value) {
  for (Index n = 0; n < count; keep_in_register(n += kLanes)) store(to + n, splat(value));
}

JAXPOOL_INLINE void copy_exactly(const float* from, float* to, Index count) {
  for (Index n = 0; n < count; n += kLanes) Lanes(count - n).store(to + n, load(from + n));
}

JAXPOOL_INLINE float sum_of(const float* terms, Index count) {
  Floats sums[4] = {};
  Index n = 0;
  for (; n + 4 * kLanes <= count; n += 4 * kLanes)
    unroll<4>([&](auto v) JAXPOOL_INLINED { sums[v] += load(terms + n + v * kLanes); });
  for (; n < count; n += kLanes) sums[0] += Lanes(count - n).load(terms + n);
  return across_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]), std::plus<>());
}

}  // namespace

void Pass::run(const Workers& all) {
  const Workers workers = all.sized_for(double(size()) * (4 + program.size()) / kLanes);
  const Index unit = std::min(rows_in_a_tile(columns) * columns, kLargestTile);
  const Index jobs = std::min(ceil_div(size(), unit), workers.balanced_jobs());
  workers.run_teams(jobs, [&](Workers::Queue& queue) {
    PassJob job(*this);
    for (Index n; queue.take(n); job.finish()) job.run(share(size(), jobs, n, unit));
  });
  finish();
}

void Pass::finish() {
  std::sort(partials.begin(), partials.end(), [](const Partial& a, const Partial& b) {
    return std::tie(a.slot, a.offset, a.first) < std::tie(b.slot, b.offset, b.first);
  });
  // Bands can overlap, so each run of overlapping ones is added up as a whole.
  std::vector<double> total;
  for (auto next = partials.begin(); next != partials.end();) {
    const Partial& first = *next;
    total.clear();
    do {
      const size_t start = next->offset - first.offset;
      total.resize(std::max(total.size(), start + next->sums.size()));
      for (size_t n = 0; n < next->sums.size(); ++n) total[start + n] += next->sums[n];
    } while (++next != partials.end() && next->slot == first.slot &&
             next->offset < first.offset + Index(total.size()));
    std::copy(total.begin(), total.end(), arrays[first.slot].data + first.offset);
  }
  partials.clear();
}

PassJob::PassJob(Pass& pass)
    : pass_(pass),
      moments_(Moments::of(pass)),
      pitch_(odd_lines(kLargestTile + 2 * kStrip + kLanes)),
      memory_(pitch_ * pass.arrays.size()),
      slots_(pass.arrays.size()),
      tails_(slots_),
      last_rows_(slots_.size()) {
  for (size_t n = 0; n < slots_.size(); ++n) {
    slots_[n] = tails_[n] = {buffer(n) - kStrip, 0};
    fill(tails_[n].data, kStrip, role(n) == Role::kScalar ? *pass.arrays[n].data : 0);
    if (role(n) == Role::kScalar || role(n) == Role::kTemporary) continue;
    slots_[n] = {buffer(n), -1};
    if (role(n) != Role::kPerColumn)
      (role(n) == Role::kColumnSum ? column_sums_ : moving_).push_back(n);
  }
}

void PassJob::run(Range elements) {
  const Index columns = pass_.columns;
  for (Index at = elements.begin; at < elements.end;) {
    const Index row = at / columns, first = at % columns, left = elements.end - at;
    const Index width = std::min(columns - first, left),
                rows = width < columns ? 1 : left / columns;
    run({row, row + rows}, {first, first + width});
    at += rows * width;
  }
}

void PassJob::run(Range rows, Range columns, Index step) {
  for (Index first = columns.begin; first < columns.end; first += kLargestTile) {
    const Range band{first, std::min(first + kLargestTile, columns.end)};
    for (Index row = rows.begin; row < rows.end;) {
      const Index block = quotient(row, pass_.rows),
                  end = std::min(rows.end, (block + 1) * pass_.rows);
      lay_out(block, band, row);
      for (Index left = ceil_div(end - row, step), count; left > 0; left -= count) {
        count = std::min(left, band_.rows);
        moments_ ? add_moments(row, count, step) : run_tile(row, count, step);
        if (++recent_tiles_ == kRecentTiles) widen_recent_sums();
        row += count * step;
      }
    }
  }
}

void PassJob::lay_out(Index block, Range columns, Index row) {
  const Index width = columns.size(), offset = block * pass_.columns + columns.begin;
  if (block != band_.block || columns.begin != band_.first || width != band_.width) {
    widen_recent_sums();
    const bool by_row = width < pass_.columns && width >= kWideBand;
    const Index copies = by_row || moments_ ? 1 : rows_in_a_tile(width);
    const Index rows =
        moments_ ? std::clamp<Index>(2 * kLargestTile / width, 4, kRecentTiles) : copies;
    band_ = {block, columns.begin, width, rows, copies}, is_open_ = false;
    for (size_t n = 0; n < slots_.size(); ++n) {
      if (role(n) == Role::kColumnSum) fill(buffer(n), copies * width + kStrip, 0);
      for (Index copy = 0; role(n) == Role::kPerColumn && !moments_ && copy < copies; ++copy)
        copy_to_vectors(pass_.arrays[n].data + offset, buffer(n) + copy * width, width);
    }
  }
  if (std::exchange(is_open_, true)) return;
  open_ = partials_.size();
  for (size_t n : column_sums_)
    partials_.push_back({n, offset, row * pass_.columns, std::vector<double>(width)});
}

void PassJob::run_tile(Index row, Index rows, Index step) {
  const Index width = band_.width, pitch = step * pass_.columns;
  const Index first = row * pass_.columns + band_.first;
  const bool gathers = rows > 1 && pitch != width;
  upcoming_.clear();
  const Index ahead = pitch == width ? kAhead : pitch * ceil_div(kAhead, width);
  for (size_t n : moving_) {
    if (role(n) > Role::kStored || first + ahead >= pass_.size()) continue;
    const float* const upcoming = pass_.arrays[n].data + first + ahead;
    if (!gathers) upcoming_.push_back(upcoming);
    for (Index k = 0; gathers && k < rows; ++k) {
      for (Index column = 0; column < width; column += kLine)
        prefetch(upcoming, k * pitch + column);
    }
  }
  for (size_t n : moving_) {
    float* const data = pass_.arrays[n].data;
    if (role(n) == Role::kFull || role(n) == Role::kStored)
      slots_[n].data = gathers ? buffer(n) : data + first;
    for (Index k = 0; gathers && role(n) == Role::kFull && k < rows; ++k)
      copy_to_vectors(data + first + k * pitch, buffer(n) + k * width, width);
    for (Index k = 0; role(n) == Role::kPerRow && k < rows; ++k)
      fill(buffer(n) + k * width, width, data[row + k * step]);
  }
  interpret_in_place(rows * width);
  for (size_t n : moving_) {
    for (Index k = 0; role(n) == Role::kRowSum && k < rows; ++k)
      add_row(n, row + k * step, step, sum_of(buffer(n) + k * width, width));
    for (Index k = 0; gathers && role(n) == Role::kStored && k < rows; ++k)
      copy_exactly(buffer(n) + k * width, pass_.arrays[n].data + first + k * pitch, width);
  }
}

void PassJob::add_moments(Index row, Index rows, Index step) {
  moments_->add(moments_->array + row * pass_.columns + band_.first, rows, band_.width,
                step * pass_.columns, slots_.data());
  for (const int32_t n : {moments_->sums, moments_->squares}) {
    for (Index k = 0; moments_->by_row && n >= 0 && k < rows; ++k)
      add_row(n, row + k * step, step, buffer(n)[k]);
  }
}

// What is left after the whole strips goes through a strip of each slot's own.
void PassJob::interpret_in_place(Index count) {
  const Index rest = count % kStrip, whole = count - rest;
  interpret(pass_.program, slots_.data(), whole, upcoming_);
  if (!rest) return;
  for (size_t n = 0; n < slots_.size(); ++n) {
    if (slots_[n].mask && role(n) != Role::kStored && role(n) != Role::kRowSum)
      copy_to_vectors(slots_[n].data + whole, tails_[n].data, rest);
  }
  interpret(pass_.program, tails_.data(), kStrip);
  for (size_t n = 0; n < slots_.size(); ++n) {
    if (role(n) == Role::kStored || role(n) == Role::kColumnSum || role(n) == Role::kRowSum)
      copy_exactly(tails_[n].data, slots_[n].data + whole, rest);
  }
}

void PassJob::add_row(size_t slot, Index row, Index step, float sum) {
  // A row that this band only partly covers goes on with the partial sums of the row before.
  // The rows that are stepped over are other phases', which only partly cover them too.
  auto continued = [&]() -> Pass::Partial& {
    if (size_t n = last_rows_[slot]; n < partials_.size()) {
      Pass::Partial& p = partials_[n];
      const Index next = p.offset + Index(p.sums.size()) - 1 + step;
      if (p.slot == slot && p.first == band_.first && next == row)
        return p.sums.resize(row - p.offset), p;
    }
    last_rows_[slot] = partials_.size();
    return partials_.emplace_back(Pass::Partial{slot, row, band_.first, {}});
  };
  if (band_.width < pass_.columns) return continued().sums.push_back(sum);
  pass_.arrays[slot].data[row] = sum;
}

void PassJob::widen_recent_sums() {
  if (!std::exchange(recent_tiles_, 0)) return;
  for (size_t n = 0; n < column_sums_.size(); ++n) {
    float* const recent = buffer(column_sums_[n]);
    for (Index k = 1; k < band_.copies; ++k) add_to(recent, recent + k * band_.width, band_.width);
    double* const sums = partials_[open_ + n].sums.data();
    for (Index k = 0; k < band_.width; ++k) sums[k] += recent[k];
    fill(recent, band_.copies * band_.width, 0);
  }
}

void PassJob::finish() {
  widen_recent_sums();
  is_open_ = false;
  if (partials_.empty()) return;
  const std::lock_guard held(pass_.lock);
  std::move(partials_.begin(), partials_.end(), std::back_inserter(pass_.partials));
  partials_.clear();
}

}  // namespace jaxpool
