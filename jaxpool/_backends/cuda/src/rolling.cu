// Long windows at stride 1 along one axis of (series, length, kChannels), in one pass.
//
// A block copies a stretch of kGroup channels to shared memory, and a thread makes a run of
// outputs. Each is the end of the thread's own run of inputs, the inputs that all its windows
// share, and the start of one more run. Nothing is subtracted, so a value affects only the windows
// that hold it.
#include "geometry.cuh"

static_assert(kRun % 2, "threads would collide in the banks of shared memory");
constexpr int kWindow = Along::kWindow, kRuns = kThreads / kGroup;
constexpr int kWholeRuns = (kWindow - 1) / kRun - 1, kSpare = (kWindow - 1) % kRun;
constexpr int kStretch = kRuns * kRun, kRead = kStretch + kWindow - 1;
constexpr int kTotals = kRuns + kWholeRuns - 1;
// The gradient of a sum is a sum over the outputs.
constexpr int kSources = kBackward ? Along::kOutputs : Along::kSize;
constexpr int kTargets = kBackward ? Along::kSize : Along::kOutputs;
constexpr int kBefore = kBackward ? kWindow - 1 - Along::kBefore : Along::kBefore;
constexpr int kGroups = ceil_div(kChannels, kGroup), kStretches = ceil_div(kTargets, kStretch);

template <int Bytes>
struct Unsigned {
  using Type = Word;
};
template <>
struct Unsigned<2> {
  using Type = unsigned short;
};
using Stored = Unsigned<Element::kBytes>::Type;

inline float combined(float a, float b) {
  if (kReduction == Reduction::sum) return a + b;
  Word best = Contest<Float32, kReduction>::best(__float_as_uint(a), __float_as_uint(b));
  return __uint_as_float(best);
}

inline float divided(float sum, int output) {
  if (!kMean) return sum;
  float count = Along::kCountsAll ? kWindow : Along::count(output);
  float share = Along::kCountsAll ? 1 / count : reciprocal(count);
  return mean < !kBackward && Element::kBytes == 4 > (sum, count, share);
}

// `start` with `Count` inputs of one channel.
template <int Count>
float reduced(float start, const float* inputs) {
  UNROLLED for (int n = 0; n < Count; ++n) start = combined(start, inputs[n * kGroup]);
  return start;
}

// `start` with the kWholeRuns runs after this thread's. Each round doubles the runs in a total.
inline float with_whole_runs(float start, const float* inputs) {
  __shared__ float totals[2][greater(kTotals, 1) * kGroup];
  for (int n = threadIdx.x; n < kTotals * kGroup; n += kThreads) {
    const float* run = inputs + (n / kGroup + 1) * kRun * kGroup + n % kGroup;
    totals[0][n] = reduced<kRun - 1>(run[0], run + kGroup);
  }
  UNROLLED for (int round = 0; kWholeRuns >> round; ++round) {
    __syncthreads();
    const float* now = totals[round % 2];
    int runs = 1 << round;
    if (kWholeRuns & runs) start = combined(start, now[threadIdx.x + kWholeRuns % runs * kGroup]);
    if (2 * runs > kWholeRuns) break;
    for (int n = threadIdx.x; n < (kTotals - 2 * runs + 1) * kGroup; n += kThreads) {
      totals[1 - round % 2][n] = combined(now[n], now[n + runs * kGroup]);
    }
  }
  return start;
}

KERNEL(const Stored* __restrict__ source, Stored* __restrict__ target) {
  __shared__ float stretch[kRead * kGroup];
  int run = threadIdx.x / kGroup, channel = blockIdx.x % kGroups * kGroup + threadIdx.x % kGroup;
  int first = blockIdx.x / kGroups % kStretches * kStretch;
  long long series = blockIdx.x / (kGroups * kStretches);
  bool real = kChannels % kGroup == 0 || channel < kChannels;
  float empty =
      kReduction == Reduction::sum ? 0 : __uint_as_float(Contest<Float32, kReduction>::kWorst);

  source += series * kSources * kChannels + channel;
  UNROLLED for (int n = 0; n < ceil_div(kRead, kRuns); ++n) {
    int offset = n * kRuns + run, at = first - kBefore + offset;
    if ((n + 1) * kRuns > kRead && offset >= kRead) break;
    float value = empty;
    if (real && within(at, kSources)) value = Element::widened(source[at * kChannels], 0);
    stretch[n * kThreads + threadIdx.x] = kBackward ? divided(value, at) : value;
  }
  __syncthreads();

  float* own = stretch + run * kRun * kGroup + threadIdx.x % kGroup;
  float shared = reduced<kSpare>(empty, own + (kWholeRuns + 1) * kRun * kGroup);
  float end = with_whole_runs(shared, stretch), start = empty, results[kRun];
  UNROLLED for (int n = kRun - 1; n >= 0; --n) results[n] = end = combined(end, own[n * kGroup]);
  UNROLLED for (int n = 0; n < kRun; ++n) {
    start = combined(start, own[(kWindow - 1 + n) * kGroup]);
    results[n] = combined(results[n], start);
  }

  // Back through shared memory, so that neighbouring threads write neighbouring outputs.
  __syncthreads();
  UNROLLED for (int n = 0; n < kRun; ++n) own[n * kGroup] = results[n];
  __syncthreads();
  target += series * kTargets * kChannels + channel;
  UNROLLED for (int n = 0; n < kRun; ++n) {
    int at = first + n * kRuns + run;
    float value = stretch[n * kThreads + threadIdx.x];
    if (!kBackward) value = divided(value, at);
    if (real && at < kTargets) target[at * kChannels] = Element::rounded(value, value);
  }
}
