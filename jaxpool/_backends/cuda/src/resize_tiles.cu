// Resizes both middle axes of (images, height, width, kChannels). A block makes kRows by kColumns
// numbers of kDepth channels, and keeps what lies between its two passes in shared memory.
//
// Columns count the numbers of a row that belong to the block's channels. The last tile of an axis
// is moved back until it is whole, so some outputs are written twice, with the same values.
#include "bands.cuh"

constexpr int kAllColumns = Across::kOutputs * kDepth;
constexpr int kTilesDown = ceil_div(Down::kOutputs, kRows);
constexpr int kTilesAcross = ceil_div(kAllColumns, kColumns);
constexpr bool kDownFirst = Down::kOutputs <= Down::kSize;
constexpr int kPixelLanes = gcd(kDepth, kLanes);

static unsigned in_row(unsigned column) {
  return kDepth == kChannels ? column : column / kDepth * kChannels + column % kDepth;
}

// A line past the last one repeats it.
template <int Lines, int Apart>
int line(int first, int n) {
  return (n + 1) * Apart <= Lines ? first + n * Apart : lesser(first + n * Apart, Lines - 1);
}

// In both passes, `source(row, column)` and `target(row, column)` give the places of numbers. A
// thread takes up to kShare lines that lie evenly apart.
template <class From, class To, int Columns, int Step, class Source, class Target>
void down(const Quad* bands, const void* from, Source source, void* to, Target target) {
  constexpr unsigned kLines = Columns / kLanes, kApart = ceil_div(kLines, kShare);
  constexpr int kCount = ceil_div(kLines, kApart);
  for (unsigned item = threadIdx.x; item < kRows * kApart; item += kThreads) {
    const auto column = [&](int n) { return line<kLines, kApart>(item % kApart, n) * kLanes; };
    weigh<Down, From, To, kLanes, Step, kCount>(
        bands + item / kApart, from, [&](int n) { return source(0, column(n)); }, to,
        [&](int n) { return target(item / kApart, column(n)); });
  }
}

template <class From, class To, int Rows, int Step, class Source, class Target>
void across(const Quad* bands, int left, const void* from, Source source, void* to, Target target) {
  constexpr unsigned kVectors = kColumns / kPixelLanes, kApart = ceil_div(Rows, kShare);
  constexpr int kCount = ceil_div(Rows, kApart);
  for (unsigned item = threadIdx.x; item < kVectors * kApart; item += kThreads) {
    const unsigned column = item % kVectors * kPixelLanes;
    const auto row = [&](int n) { return line<Rows, kApart>(item / kVectors, n); };
    weigh<Across, From, To, kPixelLanes, Step, kCount>(
        bands + (left + column) / kDepth, from,
        [&](int n) { return source(row(n), (left + column) % kDepth); }, to,
        [&](int n) { return target(row(n), column); });
  }
}

// The table has the bands down, and then those across.
KERNEL(const void* __restrict__ x, const void* __restrict__ table, void* __restrict__ y) {
  constexpr unsigned kSlices = kChannels / kDepth;
  constexpr int kPitch = Across::kSize * kChannels;
  const unsigned tile = blockIdx.x / kSlices, image = tile / kTilesAcross / kTilesDown;
  const int channel = blockIdx.x % kSlices * kDepth;
  const int top = lesser(tile / kTilesAcross % kTilesDown * kRows, Down::kOutputs - kRows);
  const int left = lesser(tile % kTilesAcross * kColumns, kAllColumns - kColumns);
  const Quad* bands_down = static_cast<const Quad*>(table) + top;
  const Quad* bands_across = static_cast<const Quad*>(table) + kQuads<Down> * Down::kOutputs;
  const auto input = [&](int row, int column) -> int {
    return (image * Down::kSize + row) * kPitch + channel + in_row(column);
  };
  const auto output = [&](int row, int column) -> int {
    const int rows = image * Down::kOutputs + top + row;
    return rows * (Across::kOutputs * kChannels) + channel + in_row(left + column);
  };
  // It holds kSpan columns or rows of the input, from `start` on.
  __shared__ Memory<16> between[ceil_div(kShared, 4)];
  if constexpr (kDownFirst) {
    const int first = bands_across[left / kDepth].words[0] * kDepth / kLanes * kLanes;
    const int start = lesser(first, Across::kSize * kDepth - kSpan);
    down<Element, Float32, kSpan, kPitch>(
        bands_down, x, [&](int row, int column) { return input(row, start + column); }, between,
        [](int row, int column) { return row * kSpan + column; });
    __syncthreads();
    across<Float32, Result, kRows, kDepth>(
        bands_across, left, between,
        [&](int row, int column) { return row * kSpan + column - start; }, y, output);
  } else {
    const int start = lesser(bands_down->words[0], Down::kSize - kSpan);
    across<Element, Float32, kSpan, kChannels>(
        bands_across, left, x, [&](int row, int column) { return input(start + row, column); },
        between, [](int row, int column) { return row * kColumns + column; });
    __syncthreads();
    down<Float32, Result, kColumns, kColumns>(
        bands_down, between, [&](int row, int column) { return (row - start) * kColumns + column; },
        y, output);
  }
}
