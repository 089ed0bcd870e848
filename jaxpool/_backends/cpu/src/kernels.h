// The kernels, on plain pointers. They know nothing of XLA, and check nothing.
#pragma once

#include "passes/pass.h"
#include "runtime/geometry.h"
#include "runtime/workers.h"

namespace jaxpool {

class Epilogue;

// Arrays are (batch, pixels, channels), or as `planes` (batch, channels, pixels).
struct Images {
  Axes axes;
  Index batch;
  bool planes;
};

struct Pooling : Images {
  Index channels;
};

// Window sums, or backward their transpose.
void sum_windows(const Workers&, const Pooling&, Direction, const float* from, float* to);

// Maxima or minima. `taps`, unless null, gets the number of each window's winning tap: the first
// NaN, or else the first of the best. Windows may have up to 255 taps then.
void find_extremes(const Workers&, const Pooling&, bool smallest, const float* input,
                   float* extremes, uint8_t* taps);

// Adds each output's gradient to the input that its winning tap reads.
void scatter_to_winners(const Workers&, const Pooling&, const float* gradient, const uint8_t* taps,
                        float* result);

// `inputs` and `outputs` count one group's channels. Weights are (taps, inputs, groups * outputs).
// With `segments`, an id for each position, a tap with another id than its output's is padding.
// An `epilogue` runs on the result of `convolve`, which has its channels last.
struct Convolution : Images {
  Index groups, inputs, outputs;
  const int32_t* segments = nullptr;
  const Epilogue* epilogue = nullptr;

  bool is_pointwise() const {
    return groups == 1 && std::all_of(axes.begin(), axes.end(), [](const Axis& a) {
             return a.window == 1 && a.stride == 1 && a.before == 0 && a.outputs == a.size;
           });
  }
  Index weights() const { return product(axes, &Axis::window) * inputs * groups * outputs; }
  double products() const { return double(batch) * product(axes, &Axis::outputs) * weights(); }
  // The work of an algorithm with few products for each input, where moving one costs about eight.
  double products_and_moves() const {
    return products() + 8 * (double(batch) * product(axes, &Axis::size) * groups * inputs);
  }
};

// A way to compute the three forms of a convolution. `convolve` gives the output from the input,
// or backward the input's gradient from the output's.
struct Algorithm {
  bool (*accepts)(const Convolution&);
  void (*convolve)(const Workers&, const Convolution&, Direction, const float* from,
                   const float* weights, float* to);
  void (*weight_gradient)(const Workers&, const Convolution&, const float* input,
                          const float* gradient, float* weights);
  // Whether its jobs run the epilogue on their results while those are in cache.
  bool runs_epilogue = false;
};

// Groups that fit a vector. They may be planes if they are depthwise.
extern const Algorithm kSmallGroups;
// Few channels and long rows, in either layout.
extern const Algorithm kFilter;
// Planes, with a window of one pixel.
extern const Algorithm kPointwise;
// Channels last, a window of one pixel, and few pixels.
extern const Algorithm kStreaming;
// Any convolution with channels last, as matrix products.
extern const Algorithm kDirect;
// As that, but with an input gradient for few input channels.
extern const Algorithm kScattering;
// 3x3 windows at stride 1, with a quarter of the products.
extern const Algorithm kWinograd;

// An algorithm's forms, which here heed segments too. Without those, `convolve` can run a pass.
bool takes_segments(const Convolution&);
void convolve(const Workers&, const Algorithm&, const Convolution&, Direction, const float* from,
              const float* weights, float* to, Pass* epilogue = nullptr);
void weight_gradient(const Workers&, const Algorithm&, const Convolution&, const float* input,
                     const float* gradient, float* weights);

// A convolution's forward form with its arrays, and perhaps a pass on its result.
struct Layer {
  const Algorithm* algorithm;
  Convolution convolution;
  const float* weights;
  float* result;
  Pass* pass;
};

// Says whether it could compute the second from the first, whose result it then never writes.
bool convolve_pair(const Workers&, const Layer& first, const Layer& second, const float* from);

// (batch, rows, columns) to (batch, columns, rows).
void transpose_all(const Workers&, Index batch, Index rows, Index columns, const float* from,
                   float* to);

}  // namespace jaxpool
