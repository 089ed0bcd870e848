// A fused pass over arrays of (kBlocks, kRows, kColumns). Macros list its operands, terms and
// results, each by calling the macro that it is given.
//
// A thread keeps to kLanes columns, so what varies only along them stays in its registers. kParts
// blocks of threads share the rows of a tile of columns, and sweep them side by side. XLA adds up
// their sums. Every sum is made in a fixed order, so results repeat exactly.
#include "operations.cuh"

constexpr int kVectors = kColumns / kLanes, kTiles = ceil_div(kVectors, kAcross);
constexpr int kDown = kThreads / kAcross, kSweep = kDown * kUnroll;
// With row sums, this many threads of one warp add theirs up.
constexpr int kTeam = lesser(kAcross, 32);
constexpr int kSteps = ceil_div(ceil_div(kRows, kSweep), kParts);

struct Bool {
  static constexpr int kBytes = 1;
  static float widened(Word word, int byte) { return word >> 8 * byte & 1; }
};

// `Count` neighbouring numbers, as they lie in memory.
template <class Type, int Count = kLanes>
class Vector {
  static constexpr int kPerWord = 4 / Type::kBytes, kBytes = lesser(Count * Type::kBytes, 16);
  static constexpr int kPerChunk = kBytes / Type::kBytes, kChunks = Count / kPerChunk;
  Memory<kBytes> chunks_[kChunks];

 public:
  void load(const void* array, unsigned first) {
    UNROLLED for (int n = 0; n < kChunks; ++n) {
      chunks_[n] = static_cast<const Memory<kBytes>*>(array)[first / kPerChunk + n];
    }
  }

  float operator[](int lane) const {
    const Word word = chunks_[lane / kPerChunk].words[lane % kPerChunk / kPerWord];
    return Type::widened(word, lane % kPerWord);
  }

  static void store(void* array, unsigned first, const float (&numbers)[Count]) {
    UNROLLED for (int n = 0; n < kChunks; ++n) {
      Memory<kBytes> chunk;
      UNROLLED for (int w = 0; w < ceil_div(kPerChunk, kPerWord); ++w) {
        const float* some = numbers + n * kPerChunk + w * kPerWord;
        if constexpr (Type::kBytes == 1) {
          Word word = 0;
          UNROLLED for (int k = 0; k < lesser(Count, 4); ++k) word |= Word(some[k] != 0) << 8 * k;
          chunk.words[w] = word;
        } else {
          chunk.words[w] = Type::rounded(some[0], some[lesser(Count, kPerWord) - 1]);
        }
      }
      static_cast<Memory<kBytes>*>(array)[first / kPerChunk + n] = chunk;
    }
  }
};

// A small operand's numbers for a thread's columns, which lie in runs of `Run`.
template <class Type, int Run, class Place>
void load_columns(float (&numbers)[kLanes], const void* array, unsigned first, Place place) {
  UNROLLED for (int lane = 0; lane < kLanes; lane += Run) {
    Vector<Type, Run> run;
    run.load(array, place(first + lane));
    UNROLLED for (int n = 0; n < Run; ++n) numbers[lane + n] = run[n];
  }
}

// Adds up the sums of a block's threads, for the `width` columns that start at `totals`.
inline void add_down(const float (&sums)[kLanes], float* totals, int width) {
  __shared__ float shared[kLanes][kThreads + 1];
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) shared[lane][threadIdx.x] = sums[lane];
  __syncthreads();
  for (int column = threadIdx.x; column < width; column += kThreads) {
    const float* first = shared[column % kLanes] + column / kLanes;
    float total = 0;
#pragma unroll 16
    for (int down = 0; down < kDown; ++down) total += first[down * kAcross];
    totals[column] = total;
  }
  __syncthreads();
}

inline float added_across(float sum) {
  UNROLLED for (int apart = kTeam / 2; apart; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
  return sum;
}

KERNEL(PARAMETERS) {
  const unsigned id = kBackward ? kBlocks * kParts * kTiles - 1 - blockIdx.x : blockIdx.x;
  const unsigned tile = id % kTiles, part = id / kTiles % kParts, block = id / kTiles / kParts;
  const unsigned across = threadIdx.x % kAcross, down = threadIdx.x / kAcross;
  const bool has_columns = kVectors % kAcross == 0 || tile * kAcross + across < kVectors;
  // A thread beyond the array reads what lies at its start, so that no load needs a branch.
  const unsigned column = has_columns ? (tile * kAcross + across) * kLanes : 0;

#define LOAD(name, Type, Run, place)                                               \
  float name##_columns[kLanes];                                                    \
  load_columns<Type, Run>(name##_columns, name##_array, block * kColumns + column, \
                          [](unsigned n) { return place; });
  PER_COLUMN(LOAD)
#undef LOAD
#define DECLARE(number, term) float column_sums##number[kLanes] = {};
  COLUMN_SUMS(DECLARE)
#undef DECLARE

  ROLLED for (int step = 0; step < kSteps; ++step) {
    const unsigned top = ((kBackward ? kSteps - 1 - step : step) * kParts + part) * kSweep;
    if (top >= kRows) continue;
    const auto has_row = [&](int k) {
      return kRows % kSweep == 0 || top + k * kDown + down < kRows;
    };
    const auto row = [&](int k) {
      return block * kRows + top + (has_row(k) ? k * kDown + down : 0);
    };

#define LOAD(name, Type, place)                    \
  Vector<Type> name##_rows[kUnroll];               \
  UNROLLED for (int k = 0; k < kUnroll; ++k) {     \
    const unsigned n = row(k) * kColumns + column; \
    name##_rows[k].load(name##_array, place);      \
  }
    FULL(LOAD)
#undef LOAD
#define LOAD(name, Type, place)                \
  Vector<Type, 1> name##_rows[kUnroll];        \
  UNROLLED for (int k = 0; k < kUnroll; ++k) { \
    const unsigned n = row(k);                 \
    name##_rows[k].load(name##_array, place);  \
  }
    PER_ROW(LOAD)
#undef LOAD

    UNROLLED for (int k = 0; k < kUnroll; ++k) {
      const bool inside = has_columns && has_row(k);
#define DECLARE(name, Type, term) float name##_numbers[kLanes];
      STORED(DECLARE)
#undef DECLARE
#define DECLARE(number, term) float row_sum##number = 0;
      ROW_SUMS(DECLARE)
#undef DECLARE

      UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
#define READ_FULL(name, ...) const float name = name##_rows[k][lane];
#define READ_ROW(name, ...) const float name = name##_rows[k][0];
#define READ_COLUMN(name, ...) const float name = name##_columns[lane];
#define KEEP(name, Type, term) name##_numbers[lane] = term;
#define ADD_TO_COLUMN(number, term) \
  if (has_row(k)) column_sums##number[lane] += term;
#define ADD_TO_ROW(number, term) row_sum##number += term;
        FULL(READ_FULL) PER_ROW(READ_ROW) PER_COLUMN(READ_COLUMN);
        TERMS;
        STORED(KEEP) COLUMN_SUMS(ADD_TO_COLUMN) ROW_SUMS(ADD_TO_ROW);
      }

#define STORE(name, Type, term) \
  if (inside) Vector<Type>::store(name##_array, row(k) * kColumns + column, name##_numbers);
      STORED(STORE)
#undef STORE
#define STORE(number, term)                                                                      \
  row_sum##number = added_across(inside ? row_sum##number : 0);                                  \
  if (inside && across % kTeam == 0)                                                             \
    row_sums[(size_t(column / kLanes / kTeam) * kRowSums + number) * kBlocks * kRows + row(k)] = \
        row_sum##number;
      ROW_SUMS(STORE)
#undef STORE
    }
  }

  const int first = tile * kAcross * kLanes, width = lesser(kAcross * kLanes, kColumns - first);
#define STORE(number, term)                                                                       \
  add_down(                                                                                       \
      column_sums##number,                                                                        \
      column_sums + ((size_t(part) * kColumnSums + number) * kBlocks + block) * kColumns + first, \
      width);
  COLUMN_SUMS(STORE)
}
