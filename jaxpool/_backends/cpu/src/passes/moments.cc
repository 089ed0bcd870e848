#include "passes/moments.h"

#include "passes/pass.h"
#include "simd/prefetch.h"

namespace jaxpool {
namespace {

constexpr int kAtOnce = 4;

void add_columns(const float* from, Index rows, Index width, Index pitch, float* sums,
                 float* squares) {
  for (Index column = 0; column < width; column += kAtOnce * kLanes) {
    with_constant<kAtOnce>(ceil_div(width - column, kLanes), [&](auto vectors) JAXPOOL_INLINED {
      const Lanes whole(kLanes), last(width - column - (vectors - 1) * kLanes);
      Floats a[vectors] = {}, b[vectors] = {};
      for (Index at = column; at < column + rows * pitch; at += pitch) {
        unroll<vectors>([&](auto v) JAXPOOL_INLINED {
          const Floats x = (v == vectors - 1 ? last : whole).load(from + at + v * kLanes);
          if (v * kLanes % kLine == 0) prefetch(from, at + rows * pitch + v * kLanes);
          a[v] += x, b[v] += x * x;
        });
      }
      unroll<vectors>([&](auto v) JAXPOOL_INLINED {
        const Index at = column + v * kLanes;
        if (sums) store(sums + at, load(sums + at) + a[v]);
        if (squares) store(squares + at, load(squares + at) + b[v]);
      });
    });
  }
}

void add_rows(const float* from, Index rows, Index width, Index pitch, float* sums,
              float* squares) {
  for (Index row = 0; row < rows; ++row) {
    Floats a[2] = {}, b[2] = {};
    for (Index n = 0; n < width; n += 2 * kLanes) {
      unroll<2>([&](auto v) JAXPOOL_INLINED {
        if (n + v * kLanes >= width) return;
        const Index at = row * pitch + n + v * kLanes;
        const Floats x = Lanes(width - n - v * kLanes).load(from + at);
        if (v * kLanes % kLine == 0) prefetch(from, at + rows * pitch);
        a[v] += x, b[v] += x * x;
      });
    }
    if (sums) sums[row] = across_lanes(a[0] + a[1], std::plus<>());
    if (squares) squares[row] = across_lanes(b[0] + b[1], std::plus<>());
  }
}

}  // namespace

// It follows which power of the array the accumulator and the temporaries hold.
std::optional<Moments> Moments::of(const Pass& pass) {
  using Role = Pass::Role;
  std::array<int, 16> powers{};
  if (pass.columns < kLanes || pass.arrays.size() > powers.size()) return {};
  Moments m;
  auto power_of = [&](int32_t slot) {
    const Pass::Array& a = pass.arrays[slot];
    if (a.role == Role::kFull && !m.array) m.array = a.data;
    return a.role == Role::kFull ? int(a.data == m.array) : powers[slot];
  };
  auto sum = [&](int32_t slot, int power, bool by_row) {
    int32_t& own = power == 1 ? m.sums : m.squares;
    const bool fits =
        power <= 2 && own < 0 && (std::max(m.sums, m.squares) < 0 || m.by_row == by_row);
    return own = slot, m.by_row = by_row,
           fits && pass.arrays[slot].role == (by_row ? Role::kRowSum : Role::kColumnSum);
  };
  int power = 0;
  auto follows = [&](const Instruction& i) {
    const int32_t slot = i.slots[0];
    const Pass::Array& a = pass.arrays[slot];
    if (i.operation == Operation::kLoad) return (power = power_of(slot)) > 0;
    if (power == 0) return false;
    switch (i.operation) {
      case Operation::kMultiply:
        return power_of(slot) > 0 && (power += power_of(slot)) == 2;
      case Operation::kAccumulate:
        return sum(slot, power, false);
      case Operation::kAccumulateProduct:
        return power_of(i.slots[1]) > 0 && sum(slot, power + power_of(i.slots[1]), false);
      case Operation::kStore:
        if (a.role == Role::kTemporary) return powers[slot] = power, true;
        return a.role == Role::kStored ? a.data == m.array && power == 1 : sum(slot, power, true);
      default:
        return false;
    }
  };
  if (!std::all_of(pass.program.begin(), pass.program.end(), follows) || !m.array) return {};
  return m;
}

void Moments::add(const float* from, Index rows, Index width, Index pitch,
                  const Slot* slots) const {
  auto data = [&](int32_t slot) { return slot < 0 ? nullptr : slots[slot].data; };
  (by_row ? add_rows : add_columns)(from, rows, width, pitch, data(sums), data(squares));
}

}  // namespace jaxpool
