#include "passes/pass.h"

#include <tuple>

#include "simd/prefetch.h"

namespace jaxpool {
namespace {

using Role = Pass::Role;

// Tiles of about the first size stay in the first-level cache beside their operands' copies.
constexpr Index kUsualTile = 512, kLargestTile = 2048;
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
  workers.run(jobs, [&](Index n) {
    PassJob job(*this);
    job.run(share(size(), jobs, n, unit));
    job.finish();
  });
  finish();
}

void Pass::finish() {
  std::sort(partials.begin(), partials.end(), [](const Partial& a, const Partial& b) {
    return std::tie(a.slot, a.offset, a.first) < std::tie(b.slot, b.offset, b.first);
  });
  for (auto next = partials.begin(); next != partials.end();) {
    Partial& total = *next;
    while (++next != partials.end() && next->slot == total.slot && next->offset == total.offset) {
      for (size_t n = 0; n < total.sums.size(); ++n) total.sums[n] += next->sums[n];
    }
    std::copy(total.sums.begin(), total.sums.end(), arrays[total.slot].data + total.offset);
  }
  partials.clear();
}

PassJob::PassJob(Pass& pass)
    : pass_(pass),
      tile_rows_(rows_in_a_tile(pass.columns)),
      tile_size_(std::min(tile_rows_ * pass.columns, kLargestTile)),
      pitch_(odd_lines(tile_size_ + 2 * kStrip)),
      memory_(pitch_ * pass.arrays.size()),
      slots_(pass.arrays.size()),
      tails_(slots_),
      partials_(slots_.size()),
      recent_(slots_.size()) {
  for (size_t n = 0; n < slots_.size(); ++n) {
    const auto [role, data] = pass.arrays[n];
    tails_[n] = {buffer(n) - kStrip, 0};
    fill(tails_[n].data, kStrip, role == Role::kScalar ? *data : 0);
    slots_[n] = role == Role::kScalar || role == Role::kTemporary ? tails_[n] : Slot{buffer(n), -1};
    if (role == Role::kColumnSum) recent_[n].resize(pass.columns + kLanes);
  }
}

void PassJob::run(Range pixels, Range channels) {
  const Index row = pass_.columns;
  if (channels.size() == row) return run({pixels.begin * row, pixels.end * row});
  for (Index n = pixels.begin; n < pixels.end; ++n)
    run({n * row + channels.begin, n * row + channels.end});
}

void PassJob::run(Range elements) {
  const Index columns = pass_.columns;
  for (Index at = elements.begin; at < elements.end;) {
    const Index row = quotient(at, columns), block = quotient(row, pass_.rows);
    Tile tile{at, block, row, at - row * columns, 1, 0};
    tile.width = std::min({columns - tile.column, elements.end - at, tile_size_});
    if (tile.width == columns) {
      const Index left =
          std::min(quotient(elements.end - at, columns), (block + 1) * pass_.rows - row);
      tile.rows = std::min(left, tile_rows_);
    }
    if (block != block_ || ++recent_tiles_ == kRecentTiles) widen_recent_sums();
    point_slots(tile);
    interpret_tile(tile.rows * tile.width);
    for (size_t n = 0; n < slots_.size(); ++n) add_up(n, tile);
    at += tile.rows * tile.width;
  }
}

void PassJob::point_slots(const Tile& tile) {
  const Index columns = pass_.columns;
  for (size_t n = 0; n < slots_.size(); ++n) {
    const auto [role, data] = pass_.arrays[n];
    if (role == Role::kFull || role == Role::kStored) {
      slots_[n].data = data + tile.first;
    } else if (role == Role::kPerColumn && tile_rows_ == 1) {
      slots_[n].data = data + tile.block * columns + tile.column;
    } else if (role == Role::kPerColumn) {
      for (Index row = 0; tile.block != block_ && row < tile_rows_; ++row)
        copy_to_vectors(data + tile.block * columns, buffer(n) + row * columns, columns);
      slots_[n].data = buffer(n) + tile.column;
    } else if (role == Role::kPerRow) {
      for (Index row = 0; row < tile.rows; ++row)
        fill(buffer(n) + row * columns, tile.width, data[tile.row + row]);
    }
  }
  block_ = tile.block;
}

// What is left after the whole strips goes through a strip of each slot's own.
void PassJob::interpret_tile(Index count) {
  const Index rest = count % kStrip, whole = count - rest;
  interpret(pass_.program, slots_.data(), whole);
  if (!rest) return;
  auto is_written = [&](size_t n) {
    const Role role = pass_.arrays[n].role;
    return role == Role::kStored || role == Role::kColumnSum || role == Role::kRowSum;
  };
  for (size_t n = 0; n < slots_.size(); ++n) {
    if (slots_[n].mask && !is_written(n))
      copy_to_vectors(slots_[n].data + whole, tails_[n].data, rest);
  }
  interpret(pass_.program, tails_.data(), kStrip);
  for (size_t n = 0; n < slots_.size(); ++n) {
    if (is_written(n)) std::copy_n(tails_[n].data, rest, slots_[n].data + whole);
  }
}

void PassJob::add_up(size_t slot, const Tile& tile) {
  const auto [role, data] = pass_.arrays[slot];
  const float* const terms = buffer(slot);
  if (role == Role::kColumnSum) {
    partial(slot, tile.block * pass_.columns, pass_.columns, tile.first);
    float* const sums = recent_[slot].data() + tile.column;
    for (Index n = 0; n < tile.width; n += kLanes) {
      const Lanes lanes(tile.width - n);
      Floats sum{};
      for (Index row = 0; row < tile.rows; ++row) sum += lanes.load(terms + row * tile.width + n);
      store(sums + n, load(sums + n) + sum);
    }
  } else if (role == Role::kRowSum && tile.width < pass_.columns) {
    partial(slot, tile.row, 1, tile.first).sums[0] += sum_of(terms, tile.width);
  } else if (role == Role::kRowSum) {
    for (Index row = 0; row < tile.rows; ++row)
      data[tile.row + row] = sum_of(terms + row * tile.width, tile.width);
  }
}

Pass::Partial& PassJob::partial(size_t slot, Index offset, Index size, Index first) {
  auto& own = partials_[slot];
  if (own.empty() || own.back().offset != offset)
    own.push_back({slot, offset, first, std::vector<double>(size)});
  return own.back();
}

void PassJob::widen_recent_sums() {
  for (size_t n = 0; n < slots_.size(); ++n) {
    if (recent_[n].empty() || partials_[n].empty()) continue;
    std::vector<double>& sums = partials_[n].back().sums;
    for (size_t k = 0; k < sums.size(); ++k) sums[k] += std::exchange(recent_[n][k], 0);
  }
  recent_tiles_ = 0;
}

void PassJob::finish() {
  widen_recent_sums();
  const std::lock_guard held(pass_.lock);
  for (auto& own : partials_) std::move(own.begin(), own.end(), std::back_inserter(pass_.partials));
}

}  // namespace jaxpool
