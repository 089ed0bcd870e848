// The bins of boxes, and their gradients. A point of a sampling grid is a box with one bin.

#include "sampling/weighted_sum.h"

namespace jaxpool {
namespace {

// Boxes are numbered through all images. `tables` are where the bin's taps start, along each axis.
struct Bin {
  Index number, tables[2];
};

template <class Visit>
JAXPOOL_INLINE void for_each_bin(const Boxes& b, Range boxes, Visit&& visit) {
  const auto [y, x] = b.axes;
  Index number = boxes.begin * y.bins * x.bins;
  for (Index box = boxes.begin; box < boxes.end; ++box) {
    for (Index i = box * y.bins; i < (box + 1) * y.bins; ++i) {
      for (Index j = box * x.bins; j < (box + 1) * x.bins; ++j)
        visit(Bin{number++, {i * y.taps, j * x.taps}});
    }
  }
}

// Calls `visit(pixel, weight)` for each tap of the bin that has weight and lies in `rows`.
template <class Visit>
JAXPOOL_INLINE void for_each_tap(const Boxes& b, const Bin& bin, Range rows, Visit&& visit) {
  const auto& [y, x] = b.axes;
  for (Index s = bin.tables[0]; s < bin.tables[0] + y.taps; ++s) {
    const Index row = y.indices[s];
    if (row < rows.begin || row >= rows.end) continue;
    for (Index t = bin.tables[1]; t < bin.tables[1] + x.taps; ++t) {
      const float weight = y.weights[s] * x.weights[t];
      if (weight != 0 && uint32_t(x.indices[t]) < x.size)
        visit(row * x.size + x.indices[t], weight);
    }
  }
}

Workers sized_for(const Workers& all, const Boxes& b) {
  const auto [y, x] = b.axes;
  const double taps = double(b.batch) * b.count * y.bins * y.taps * x.bins * x.taps;
  return all.sized_for(taps * (4 + b.channels / kLanes));
}

// Calls `job(image's offset, boxes)` for runs of one image's boxes.
template <class Job>
void over_boxes(const Workers& all, const Boxes& b, Job&& job) {
  sized_for(all, b).run_ranges(b.batch * b.count, [&](Range boxes) {
    for (Index image = boxes.begin / b.count; image * b.count < boxes.end; ++image) {
      job(image * b.axes[0].size * b.axes[1].size * b.channels,
          Range{std::max(boxes.begin, image * b.count),
                std::min(boxes.end, (image + 1) * b.count)});
    }
  });
}

JAXPOOL_INLINE void add_scaled(const float* from, float weight, float* to, Index count) {
  Index c = 0;
  for (; c + kLanes <= count; c += kLanes) store(to + c, load(to + c) + weight * load(from + c));
  for (; c < count; keep_in_register(++c)) to[c] += weight * from[c];
}

// A zero among `factors` hides what it meets, so that only bins with a gradient pass on a NaN.
JAXPOOL_INLINE float dot(const float* values, const float* factors, Index count) {
  Floats sums{};
  for (Index c = 0; c < count; c += kLanes) {
    const Lanes lanes(count - c);
    const Floats factor = lanes.load(factors + c);
    sums += factor * Floats(Ints(lanes.load(values + c)) & (factor != 0));
  }
  return across_lanes(sums, std::plus<>());
}

}  // namespace

void read_boxes(const Workers& workers, const Boxes& b, const float* image, float* bins) {
  over_boxes(workers, b, [&, b](Index offset, Range boxes) {
    std::vector<int32_t> pixels(b.axes[0].taps * b.axes[1].taps);
    std::vector<float> weights(pixels.size());
    for_each_bin(b, boxes, [&](const Bin& bin) JAXPOOL_INLINED {
      Terms terms{pixels.data(), weights.data(), 0, 0};
      for_each_tap(b, bin, {0, b.axes[0].size}, [&](Index pixel, float weight) JAXPOOL_INLINED {
        pixels[terms.count] = pixel, weights[terms.count++] = weight;
      });
      weighted_sum(terms, terms.count, image + offset, b.channels, bins + bin.number * b.channels,
                   b.channels);
    });
  });
}

// Each job owns some rows of an image, so sums have one order.
void add_to_boxes(const Workers& all, const Boxes& b, const float* bins, float* image) {
  const Workers workers = sized_for(all, b);
  const Index height = b.axes[0].size, row = b.axes[1].size * b.channels;
  const Index bands = std::min(height, workers.threads() / std::gcd(workers.threads(), b.batch));
  workers.run(b.batch * bands, [&, b](Index job) {
    const Index number = job / bands;
    const Range rows = share(height, bands, job % bands);
    float* const own = image + number * height * row;
    std::fill(own + rows.begin * row, own + rows.end * row, 0.f);
    for_each_bin(b, {number * b.count, (number + 1) * b.count},
                 [&](const Bin& bin) JAXPOOL_INLINED {
                   for_each_tap(b, bin, rows, [&](Index pixel, float weight) JAXPOOL_INLINED {
                     add_scaled(bins + bin.number * b.channels, weight, own + pixel * b.channels,
                                b.channels);
                   });
                 });
  });
}

void box_weight_gradient(const Workers& workers, const Boxes& b, Index along, const float* image,
                         const float* bins, float* weights) {
  const BoxAxis own = b.axes[along], other = b.axes[1 - along];
  const Index steps[] = {b.axes[1].size * b.channels, b.channels}, per_box = own.bins * own.taps;
  const Index own_step = steps[along], other_step = steps[1 - along];
  over_boxes(workers, b, [&, b](Index offset, Range boxes) {
    std::fill(weights + boxes.begin * per_box, weights + boxes.end * per_box, 0.f);
    for_each_bin(b, boxes, [&](const Bin& bin) JAXPOOL_INLINED {
      const float* gradient = bins + bin.number * b.channels;
      for (Index s = bin.tables[along]; s < bin.tables[along] + own.taps; ++s) {
        if (uint32_t(own.indices[s]) >= own.size) continue;
        for (Index t = bin.tables[1 - along]; t < bin.tables[1 - along] + other.taps; ++t) {
          if (other.weights[t] == 0 || uint32_t(other.indices[t]) >= other.size) continue;
          const float* pixel =
              image + offset + own.indices[s] * own_step + other.indices[t] * other_step;
          weights[s] += other.weights[t] * dot(pixel, gradient, b.channels);
        }
      }
    });
  });
}

}  // namespace jaxpool
