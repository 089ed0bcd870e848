// Each column of sources is loaded once, and added to the sums of all the windows that hold it.

#include "conv/depthwise.h"

#include "simd/prefetch.h"

namespace jaxpool::depthwise {
namespace {

constexpr Index kAhead = 2 * kLine;  // to the channels that are fetched

// As many as leave registers for a column of sources and a weight.
constexpr int rows_for(int window, int stride) {
  int rows = 4;
  while (rows > 1 &&
         rows * ((window + stride - 1) / stride + stride) + window - stride >= kRegisters)
    --rows;
  return rows;
}

// One vector of channels in `count` rows. If it `fetches`, it does so from the upcoming offsets on.
struct Block {
  const float* from;
  Index at, source_step, source_row;  // `at` is the first window's corner
  uint32_t real_rows;                 // a bit for each
  float* to;
  Index target_step, target_row, count;
  Index upcoming_sources, upcoming_targets;
  bool fetches;
};

template <int Window, int Stride, int Rows, class Finish>
JAXPOOL_INLINE void slide_vector(const Block b, const AffineMap& x, const Floats* taps,
                                 const Lanes lanes, Finish&& finish) {
  constexpr int kOpen = (Window + Stride - 1) / Stride, kReads = (Rows - 1) * Stride + Window;
  constexpr int kFirstTap = Window - Stride;
  Floats sums[kOpen][Rows];
  unroll<kOpen>([&](auto n) JAXPOOL_INLINED {
    unroll<Rows>([&](auto r) JAXPOOL_INLINED { sums[n][r] = Floats{}; });
  });
  const Index targets = x.count, first = (1 - kOpen) * Stride + kFirstTap;
  const uint64_t columns = x.sources;
  Index column = x.start + first, at = b.at + first * b.source_step;
  // A turn adds the last columns of one window, which completes it.
  for (Index target = 1 - kOpen; target < targets; ++target) {
    unroll<Stride>([&](auto s) JAXPOOL_INLINED {
      if (uint64_t(column) < columns) {
        Floats values[kReads];
        Index offset = at;
        unroll<kReads>([&](auto n) JAXPOOL_INLINED {
          values[n] = Floats{};
          if (__builtin_expect(b.real_rows >> n & 1, 1)) values[n] = lanes.load(b.from + offset);
          keep_in_register(offset += b.source_row);
        });
        Index opaque = 0;
        keep_in_register(opaque);  // or the compiler copies the taps to the stack
        unroll<Window>([&](auto down) JAXPOOL_INLINED {
          unroll<kOpen>([&](auto n) JAXPOOL_INLINED {
            constexpr int kAcross = kFirstTap + decltype(s)::value - decltype(n)::value * Stride;
            if constexpr (kAcross >= 0) {
              const Floats tap = taps[opaque + down * Window + kAcross];
              unroll<Rows>([&](auto r)
                               JAXPOOL_INLINED { sums[n][r] += values[r * Stride + down] * tap; });
            }
          });
        });
      }
      ++column, at += b.source_step;
    });
    if (target >= 0) {
      Index offset = target * b.target_step;
      unroll<Rows>([&](auto r) JAXPOOL_INLINED {
        if (__builtin_expect(r < b.count, 1))
          lanes.store(b.to + offset, finish(sums[0][r], b.to + offset));
        if (!b.fetches) prefetch(b.to, offset + kAhead);
        keep_in_register(offset += b.target_row);
      });
      if (b.fetches) {
        constexpr int kWritten = Rows * kLanes, kRead = kWritten * Stride * Stride;
        unroll<(kRead + kLine - 1) / kLine>([&](auto n) JAXPOOL_INLINED {
          prefetch(b.from, b.upcoming_sources + target * kRead + n * kLine);
        });
        unroll<(kWritten + kLine - 1) / kLine>([&](auto n) JAXPOOL_INLINED {
          prefetch(b.to, b.upcoming_targets + target * kWritten + n * kLine);
        });
      }
    }
    unroll<Rows>([&](auto r) JAXPOOL_INLINED {
      unroll<kOpen - 1>([&](auto n) JAXPOOL_INLINED { sums[n][r] = sums[n + 1][r]; });
      sums[kOpen - 1][r] = Floats{};
    });
  }
}

template <int Window, int Stride>
void slide_rows(const ImageMap& maps, Sources from, const float* weights, Output to, Range rows,
                Range channels) {
  constexpr int kRows = rows_for(Window, Stride), kReads = (kRows - 1) * Stride + Window;
  const AffineMap &y = maps.y.by_phase[0], &x = maps.x.by_phase[0];
  const Index source_row = x.sources * from.step, target_row = x.count * to.row_step;
  const Index row = rows.begin, count = rows.size(), top = y.source(row);
  uint32_t real_rows = 0;
  for (Index n = 0; n < (count - 1) * Stride + Window; ++n) real_rows |= y.holds(top + n) << n;
  const Index corner = from.origin + top * source_row;
  for (Index channel = channels.begin; channel < channels.end; channel += kLanes) {
    const Lanes lanes(channels.end - channel);
    Floats taps[Window * Window];
    for (Index n = 0; n < Window; ++n) {
      Index tap = (y.tap(n) * Window + x.first_tap) * to.row_step + channel;
      unroll<Window>([&](auto k) JAXPOOL_INLINED {
        taps[n * Window + k] = lanes.load(weights + tap);
        prefetch<1>(weights, tap + kAhead);
        keep_in_register(tap += x.tap_step * to.row_step);
      });
    }
    // Each vector fetches its share of the next rows, in order.
    const Index fetched = channel * x.count * kRows;
    const Block block{from.data,
                      corner + x.start * from.step + channel,
                      from.step,
                      source_row,
                      real_rows,
                      to.data + row * target_row + channel,
                      to.row_step,
                      target_row,
                      count,
                      corner + kReads * source_row + fetched * Stride * Stride,
                      kRows * target_row + fetched - channel,
                      !from.are_cached};
    auto run = [&](auto&& finish) JAXPOOL_INLINED {
      slide_vector<Window, Stride, kRows>(block, x, taps, lanes, finish);
    };
    if (to.affine) {
      to.affine->with_vectors([&](auto at) JAXPOOL_INLINED { run(at(channel, lanes)); });
    } else {
      run([](Floats sum, float*) JAXPOOL_INLINED { return sum; });
    }
  }
}

}  // namespace

bool slides(const ImageMap& maps) {
  const AffineMap &z = maps.z.by_phase[0], &y = maps.y.by_phase[0], &x = maps.x.by_phase[0];
  auto is_usual = [&](const AxisMap& axis, const AffineMap& map) {
    return axis.phases() == 1 && map.dilation == 1 && map.steps == axis.window &&
           map.steps == x.steps && map.stride == x.stride;
  };
  const bool is_flat =
      maps.z.sources * maps.z.targets * maps.z.window == 1 && z.steps == 1 && !z.start;
  return is_flat && is_usual(maps.y, y) && is_usual(maps.x, x) && x.stride <= 2 &&
         (x.steps == 3 || x.steps == 5 || x.steps == 7);
}

Index rows_at_once(const ImageMap& maps) {
  return rows_for(maps.x.window, maps.x.by_phase[0].stride);
}

void slide(const ImageMap& maps, Sources from, const float* weights, float* to, Index columns,
           Index image, Range rows, Range channels, EpilogueJob& epilogue) {
  const Index first = image * maps.targets(), width = maps.x.targets, unit = rows_at_once(maps);
  const Output output{to + first * columns, columns, nullptr, epilogue.affine()};
  for (Index row = rows.begin; row < rows.end; row += unit) {
    const Range some{row, std::min(row + unit, rows.end)};
    with_constant<3>(maps.x.window / 2, [&](auto half) {
      with_constant<2>(maps.x.by_phase[0].stride, [&](auto stride) {
        slide_rows<2 * half + 1, stride>(maps, from, weights, output, some, channels);
      });
    });
    if (epilogue.has_rest())
      epilogue.run_rest({first + some.begin * width, first + some.end * width}, channels);
  }
}

void convolve(const Workers& workers, const Convolution& c, const ImageMap& maps, const float* from,
              const float* weights, float* to) {
  const Index height = maps.y.targets, total = c.batch * height, unit = rows_at_once(maps);
  const Index vectors = ceil_div(c.groups, kLanes);
  Fastest<std::pair<Index, Index>> fastest;
  for (Index shares = 1; shares <= std::min(vectors, workers.threads()); ++shares) {
    for (Index jobs = workers.balanced_jobs(); jobs >= workers.threads(); jobs /= 2) {
      const Index parts = std::min(jobs / shares, total);
      // Whole pixels are fetched sooner, and tend to be in the thread's cache.
      const double job = round_up(ceil_div(total, parts), unit) * ceil_div(vectors, shares) *
                         (shares > 1 ? 1.3 : 1);
      fastest.offer({parts, shares}, workers.turns(parts * shares) * job);
    }
  }
  const Index parts = (*fastest).first, shares = (*fastest).second;
  workers.run_teams(parts * shares, [&](Workers::Queue& queue) {
    EpilogueJob epilogue(c.epilogue);
    for (Index job; queue.take(job); epilogue.finish()) {
      const Range own = share(total, parts, job / shares);
      const Range channels = share(c.groups, shares, job % shares, kLanes);
      for (Index at = own.begin, count; at < own.end; at += count) {
        const Index image = at / height, row = at % height;
        count = std::min(own.end - at, height - row);
        slide(maps, {from, image * maps.sources() * c.groups, c.groups, shares > 1}, weights, to,
              c.groups, image, {row, row + count}, channels, epilogue);
      }
    }
  });
}

}  // namespace jaxpool::depthwise
