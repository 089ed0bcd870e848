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
constexpr int kSteps = ceil_div(ceil_div(kPixels, kDepth), kParts);
static_assert(kThreads == 4 * kDepth);
// A warp has a quarter of the tile, in squares of 16 by 16.
constexpr int kSquaresDown = kInputTile / 32, kSquaresAcross = kOutputTile / 32;

using Chunk = Memory<16>;

// kDepth pixels of `Width` channels. Each turns its chunks differently, so that neither a row nor a
// column has two in one bank.
template <int Width>
struct Stage {
  Chunk chunks[kDepth][Width / 8];

  Chunk* at(int pixel, int chunk) { return &chunks[pixel][chunk ^ pixel % 8]; }

  // Four threads share a pixel. Channels that the array lacks, and unwanted pixels, are zeros.
  template <int Channels>
  void fetch(int pixel, const Chunk* array, unsigned source, int first, bool wanted) {
    const int mine = threadIdx.x % 4;
    const Chunk* start = array + (source * (Channels / 8) + first / 8 + mine);
    UNROLLED for (int n = 0; n < Width / 8; n += 4) {
      const bool exists = Channels % Width == 0 || first + 8 * (mine + n) < Channels;
      copy_later(at(pixel, mine + n % 8) + n / 8 * 8, start + n, wanted && exists);
    }
  }

  // The quarters come in the order in which a product's factor takes its registers.
  void load_square(Word (&quarters)[4], int half, int square, bool is_left) {
    const int lane = threadIdx.x % 32, fast = lane / 8 % 2, slow = lane / 16;
    const Chunk* row =
        at(lane % 8 + 8 * (is_left ? slow : fast), 2 * square + (is_left ? fast : slow));
    load_transposed(quarters, row + half * 2 * Width);
  }
};

KERNEL(const Chunk* __restrict__ x, const Chunk* __restrict__ g, float* __restrict__ parts) {
  const int tap = blockIdx.x % kTaps, tile = blockIdx.x / kTaps % (kInputTiles * kOutputTiles);
  const int part = blockIdx.x / (kTaps * kInputTiles * kOutputTiles);
  const int first_input = tile / kOutputTiles * kInputTile;
  const int first_output = tile % kOutputTiles * kOutputTile;
  __shared__ Stage<kInputTile> inputs[kStages];
  __shared__ Stage<kOutputTile> gradients[kStages];

  // Neighbouring threads store pixels that are four apart, and so lie in different banks.
  const unsigned quad = threadIdx.x / 4, place = quad / 8 * 8 + quad % 2 * 4 + quad % 8 / 2;
  const auto fetch = [&](int step, int stage) {
    const unsigned pixel = (step * kParts + part) * kDepth + place;
    const unsigned line = pixel / Across::kOutputs, image = line / Down::kOutputs;
    const int row = Down::input(line % Down::kOutputs, tap / Across::kWindow);
    const int column = Across::input(pixel % Across::kOutputs, tap % Across::kWindow);
    const bool exists = pixel < kPixels;
    const bool inside = exists & within(row, Down::kSize) & within(column, Across::kSize);
    const unsigned source = (image * Down::kSize + row) * Across::kSize + column;
    inputs[stage].fetch<kInputs>(place, x, source, first_input, inside);
    gradients[stage].fetch<kOutputs>(place, g, pixel, first_output, exists);
    close_copies();
  };

  const int warp = threadIdx.x / 32;
  const int top = warp / 2 * kSquaresDown, left = warp % 2 * kSquaresAcross;
  // Half a stage is loaded while the half before it is multiplied.
  Word a[2][kSquaresDown][4], b[2][kSquaresAcross][4];
  const auto load = [&](int stage, int half) {
    UNROLLED for (int i = 0; i < kSquaresDown; ++i) inputs[stage].load_square(a[half][i], half,
                                                                              top + i, true);
    UNROLLED for (int j = 0; j < kSquaresAcross; ++j) gradients[stage].load_square(b[half][j], half,
                                                                                   left + j, false);
  };
  float sums[kSquaresDown][2 * kSquaresAcross][4] = {};
  const auto multiply = [&](int half) {
    UNROLLED for (int i = 0; i < kSquaresDown; ++i) {
      UNROLLED for (int j = 0; j < 2 * kSquaresAcross; ++j) {
        const Word* pair = b[half][j / 2] + j % 2 * 2;
        Element::add_product(sums[i][j], a[half][i], pair[0], pair[1]);
      }
    }
  };

  UNROLLED for (int step = 0; step < kStages; ++step) fetch(step, step);
  await_copies<kStages - 1>();
  __syncthreads();
  load(0, 0);
  ROLLED for (int round = 0; round < kSteps; round += kStages) {
    UNROLLED for (int stage = 0; stage < kStages; ++stage) {
      load(stage, 1);
      multiply(0);
      await_copies<kStages - 2>();
      __syncthreads();
      load((stage + 1) % kStages, 0);
      fetch(round + stage + kStages, stage);
      multiply(1);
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
