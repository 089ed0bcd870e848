// The kernel gradient of a dense convolution on tensor cores, as kParts float32 sums of
// (taps, kInputs, kOutputs).
//
// A block has one tap, a tile of its matrix and a part of the pixels, which pass through shared
// memory kDepth at a time. Blocks that read the same pixels are neighbours, so they share them in
// the cache.
#include "geometry.cuh"

constexpr int kTaps = Down::kWindow * Across::kWindow, kDepth = 32;
constexpr int kInputTiles = ceil_div(kInputs, kInputTile);
constexpr int kOutputTiles = ceil_div(kOutputs, kOutputTile);
constexpr int kPixels = kImages * Down::kOutputs * Across::kOutputs;
constexpr int kSteps = ceil_div(kPixels, kDepth* kParts);
// A warp's part of the tile is made of squares of 16 by 16.
constexpr int kWarpsAcross = kThreads / 64;
constexpr int kSquaresDown = kInputTile / 32, kSquaresAcross = kOutputTile / 16 / kWarpsAcross;

using Chunk = Memory<16>;

// kDepth pixels of `Width` channels. Each turns its chunks differently, so that neither a row nor a
// column has two in one bank.
template <int Width>
struct Stage {
  Chunk chunks[kDepth][Width / 8];

  Chunk* at(int pixel, int chunk) { return &chunks[pixel][chunk ^ pixel % 8]; }

  // Eight threads share a pixel. Channels that the array lacks, and unwanted pixels, are zeros.
  template <int Channels>
  void fetch(int pixel, const Chunk* array, unsigned source, int first, bool wanted) {
    UNROLLED for (int n = 0; n < Width / 8; n += 8) {
      const int chunk = n + threadIdx.x % 8, channel = first + 8 * chunk;
      const bool exists = wanted && (Channels % Width == 0 || channel < Channels);
      copy_later(at(pixel, chunk), array + (exists ? source * (Channels / 8) + channel / 8 : 0),
                 exists);
    }
  }

  void load_square(Word (&quarters)[4], int depth, int square) {
    const int lane = threadIdx.x % 32;
    load_transposed(quarters, at(depth + lane % 8 + lane / 16 * 8, 2 * square + lane / 8 % 2));
  }
};

KERNEL(const Chunk* __restrict__ x, const Chunk* __restrict__ g, float* __restrict__ parts) {
  const int tap = blockIdx.x % kTaps, tile = blockIdx.x / kTaps % (kInputTiles * kOutputTiles);
  const int part = blockIdx.x / (kTaps * kInputTiles * kOutputTiles);
  const int first_input = tile / kOutputTiles * kInputTile;
  const int first_output = tile % kOutputTiles * kOutputTile;
  __shared__ Stage<kInputTile> inputs[kStages];
  __shared__ Stage<kOutputTile> gradients[kStages];

  const auto fetch = [&](int step, int stage) {
    UNROLLED for (int n = 0; n < kDepth; n += kThreads / 8) {
      const unsigned place = n + threadIdx.x / 8, pixel = (step * kParts + part) * kDepth + place;
      const unsigned line = pixel / Across::kOutputs, image = line / Down::kOutputs;
      const int row = Down::input(line % Down::kOutputs, tap / Across::kWindow);
      const int column = Across::input(pixel % Across::kOutputs, tap % Across::kWindow);
      const bool exists = pixel < kPixels;
      const bool inside = exists && within(row, Down::kSize) && within(column, Across::kSize);
      const unsigned source = (image * Down::kSize + row) * Across::kSize + column;
      inputs[stage].fetch<kInputs>(place, x, source, first_input, inside);
      gradients[stage].fetch<kOutputs>(place, g, pixel, first_output, exists);
    }
    close_copies();
  };

  const int warp = threadIdx.x / 32;
  const int top = warp / kWarpsAcross * kSquaresDown, left = warp % kWarpsAcross * kSquaresAcross;
  float sums[kSquaresDown][2 * kSquaresAcross][4] = {};
  UNROLLED for (int step = 0; step < kStages - 1; ++step) fetch(step, step);
  ROLLED for (int round = 0; round < kSteps; round += kStages) {
    UNROLLED for (int stage = 0; stage < kStages; ++stage) {
      if (round + stage >= kSteps) break;
      await_copies<kStages - 2>();
      __syncthreads();
      fetch(round + stage + kStages - 1, (stage + kStages - 1) % kStages);
      UNROLLED for (int depth = 0; depth < kDepth; depth += 16) {
        Word a[kSquaresDown][4], b[kSquaresAcross][4];
        UNROLLED for (int i = 0; i < kSquaresDown; ++i) inputs[stage].load_square(a[i], depth,
                                                                                  top + i);
        UNROLLED for (int j = 0; j < kSquaresAcross; ++j) gradients[stage].load_square(b[j], depth,
                                                                                       left + j);
        UNROLLED for (int i = 0; i < kSquaresDown; ++i) {
          UNROLLED for (int j = 0; j < 2 * kSquaresAcross; ++j) {
            Element::add_product(sums[i][j], a[i], b[j / 2][j % 2], b[j / 2][j % 2 + 2]);
          }
        }
      }
    }
  }
  await_copies<0>();

  const int lane = threadIdx.x % 32;
  float* matrix = parts + size_t(part * kTaps + tap) * kInputs * kOutputs;
  UNROLLED for (int i = 0; i < 2 * kSquaresDown; ++i) {
    UNROLLED for (int j = 0; j < 2 * kSquaresAcross; ++j) {
      const int input = first_input + 16 * top + 8 * i + lane / 4;
      const int output = first_output + 16 * left + 8 * j + lane % 4 * 2;
      const float* pair = sums[i / 2][j] + i % 2 * 2;
      if (input >= kInputs || output >= kOutputs) continue;
      *reinterpret_cast<Memory<8>*>(matrix + input * kOutputs + output) = {
          __float_as_uint(pair[0]), __float_as_uint(pair[1])};
    }
  }
}
