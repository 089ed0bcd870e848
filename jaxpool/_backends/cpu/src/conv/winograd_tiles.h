// The tiles of a 3x3 convolution at stride 1, and the matrices that hold their transforms.
#pragma once

#include "gemm/gemm.h"

namespace jaxpool::winograd {

constexpr int kTile = 4, kSide = 6, kPoints = kSide * kSide;

// One matrix for each point of the transform.
struct Matrices {
  float* data;
  Index row_step, point_step;

  static Index step_for(Index rows, Index columns) { return odd_lines(rows * panel_step(columns)); }
  static Index size_for(Index rows, Index columns, Index points = kPoints) {
    return points * step_for(rows, columns);
  }

  Matrices(float* data, Index rows, Index columns)
      : data(data), row_step(panel_step(columns)), point_step(step_for(rows, columns)) {}

  float* point(Index n) const { return data + n * point_step; }
  float& at(Index i, Index j, Index offset) const { return point(i * kSide + j)[offset]; }
};

// The pixels of a square, as offsets of its rows and columns. Those outside the image are negative.
template <int Side>
struct Square {
  Index rows[Side], columns[Side];

  bool holds(int i, int j) const { return (rows[i] | columns[j]) >= 0; }
  Index offset(int i, int j) const { return rows[i] + columns[j]; }
};

// With dilation, a tile's targets are as far apart as the taps.
class TileGrid {
 public:
  TileGrid(const ImageMap& maps, Index batch)
      : y_(maps.y.by_phase[0]),
        x_(maps.x.by_phase[0]),
        tops_(starts(y_)),
        lefts_(starts(x_)),
        batch_(batch) {}

  Index count() const { return batch_ * tops_.size() * lefts_.size(); }
  Index source_pixels() const { return batch_ * y_.sources * x_.sources; }
  Index target_pixels() const { return batch_ * y_.count * x_.count; }
  Index tap(Index i, Index j) const { return y_.tap(i) * 3 + x_.tap(j); }

  Square<kSide> sources(Index tile, Index channels) const {
    return square<kSide>(tile, channels, y_.start, x_.start, y_.sources, x_.sources);
  }
  Square<kTile> targets(Index tile, Index channels) const {
    return square<kTile>(tile, channels, 0, 0, y_.count, x_.count);
  }

  // Calls `job` with the targets of some tiles, in runs of neighbouring pixels.
  template <class Job>
  void for_each_run(const Index* tiles, Index count, Job&& job) const {
    std::vector<Index> pixels;
    for (Index t = 0; t < count; ++t) {
      const Square<kTile> s = targets(tiles[t], 1);
      for (int n = 0; n < kTile * kTile; ++n) {
        if (s.holds(n / kTile, n % kTile)) pixels.push_back(s.offset(n / kTile, n % kTile));
      }
    }
    std::sort(pixels.begin(), pixels.end());
    for (size_t first = 0, n = 1; first < pixels.size(); ++n) {
      if (n == pixels.size() || pixels[n] != pixels[n - 1] + 1)
        job(Range{pixels[std::exchange(first, n)], pixels[n - 1] + 1});
    }
  }

 private:
  static std::vector<Index> starts(const AffineMap& map) {
    std::vector<Index> found;
    for (Index m = 0; m < map.count; ++m) {
      if (m / map.dilation % kTile == 0) found.push_back(m);
    }
    return found;
  }

  template <int Side>
  Square<Side> square(Index tile, Index channels, Index top, Index left, Index height,
                      Index width) const {
    const Index across = lefts_.size(), down = tops_.size();
    const Index row = quotient(tile, across), image = quotient(row, down);
    top += tops_[row - image * down], left += lefts_[tile - row * across];
    Square<Side> s;
    for (int n = 0; n < Side; ++n, top += y_.dilation, left += x_.dilation) {
      s.rows[n] = top >= 0 && top < height ? (image * height + top) * width * channels : -1;
      s.columns[n] = left >= 0 && left < width ? left * channels : -1;
    }
    return s;
  }

  AffineMap y_, x_;
  std::vector<Index> tops_, lefts_;
  Index batch_;
};

}  // namespace jaxpool::winograd
