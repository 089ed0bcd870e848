// Channels-first arrays for loops that want channels last: a job interleaves a band of a few
// planes, small enough to stay in cache, and works on that.
#pragma once

#include "pool/strips.h"
#include "runtime/workers.h"
#include "simd/transpose.h"

namespace jaxpool {

// Planes to a job. With fewer lanes that is several vectors, which share the set-up of each strip.
constexpr Index kPlanes = 16;

// A stretch of each of `planes` planes of `pixels` pixels.
struct Extent {
  Index first_plane, planes, pixels;
  Range stretch;

  Index start() const { return first_plane * pixels + stretch.begin; }
  Lookahead in(const float* array) const {
    return {array, start(), pixels, planes, stretch.size()};
  }
};

struct Band {
  Axes axes;
  Extent sources, targets;
};

// Cuts the targets into bands along their first axis that is not trivial.
class Bands {
 public:
  Bands(const Axes&, Direction);

  Index count() const { return count_; }
  // Number `count()` is the first band of the planes that follow.
  Band band(Index number, Index first_plane, Index planes) const;

 private:
  Axes axes_;
  bool is_forward_;
  Index cut_ = 0, count_;
};

// All of one band, during which two other stretches of memory are fetched.
inline Sweep sweep_of(const ImageMap& maps, Lookahead first, Lookahead second) {
  return {maps, {0, count_stretches(maps, 1)}, std::array{first, second}};
}

template <class T>
class Interleaved {
 public:
  explicit Interleaved(Extent e)
      : e_(e), scratch_(ceil_div(e.stretch.size() * e.planes * sizeof(T), 4)) {}

  T* data() const { return reinterpret_cast<T*>(scratch_.data()); }

  const T* read(const T* array) const {
    transpose(array + e_.start(), e_.pixels, data(), e_.planes, e_.planes, e_.stretch.size());
    return data();
  }

  void write(T* array) const {
    transpose(data(), e_.planes, array + e_.start(), e_.pixels, e_.stretch.size(), e_.planes);
  }

 private:
  Extent e_;
  Scratch scratch_;
};

}  // namespace jaxpool
