// Squares of pixels, to and from the matrices of their transforms.
#pragma once

#include "conv/winograd_tiles.h"
#include "conv/winograd_transforms.h"

namespace jaxpool::winograd {

// What transforming a vector's square costs, in products of vectors.
constexpr double kTransform = 250;

// Transforms `channels` channels of a square of pixels into one row of the matrices.
template <class Transform>
void transform_square(const float* image, const Square<Transform::kFrom>& s, Index channels,
                      Matrices to, Index row) {
  for (Index c = 0; c < channels; c += kLanes) {
    const Lanes lanes(channels - c);
    Index offset = row * to.row_step + c;
    transform<Transform>(
        [&](int i, int j) JAXPOOL_INLINED {
          if (!s.holds(i, j)) return Floats{};
          return lanes.load(image + c + s.offset(i, j));
        },
        [&](int, int, Floats v) JAXPOOL_INLINED {
          store(to.data + offset, v);
          keep_in_register(offset += to.point_step);
        });
  }
}

// Transforms one row of the matrices back, into a square of pixels. Says whether all is finite.
template <class Transform>
bool transform_back(Matrices from, Index row, Index channels, const Square<Transform::kTo>& s,
                    Output image) {
  Floats zeros{};
  for (Index c = 0; c < channels; c += kLanes) {
    const Lanes lanes(channels - c);
    const Index offset = row * from.row_step + c;
    auto store_all = [&](auto finished) JAXPOOL_INLINED {
      transform<Transform>([&](int i, int j)
                               JAXPOOL_INLINED { return lanes.load(&from.at(i, j, offset)); },
                           [&](int i, int j, Floats v) JAXPOOL_INLINED {
                             if (!s.holds(i, j)) return;
                             float* const to = image.data + c + s.offset(i, j);
                             lanes.store(to, finished(v, to));
                             zeros += v * 0.f;
                           });
    };
    image.affine ? image.affine->with_vectors(
                       [&](auto at) JAXPOOL_INLINED { store_all(at(image.column + c, lanes)); })
                 : store_all([](Floats v, float*) JAXPOOL_INLINED { return v; });
  }
  return across_lanes(zeros, std::plus<>()) == 0;
}

}  // namespace jaxpool::winograd
