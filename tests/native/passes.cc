// Fused passes, alone and as epilogues.

#include "case.h"

namespace {

// It stores x * column + row, and sums that over rows and over columns.
struct Summing {
  Summing(Index blocks, Index rows, Index columns, float* x, Data per_column, Data per_row)
      : per_column(std::move(per_column)),
        per_row(std::move(per_row)),
        stored(blocks * rows * columns, kUnwritten),
        column_sums(blocks * columns, kUnwritten),
        row_sums(blocks * rows, kUnwritten),
        pass{blocks, rows, columns, {}, {}} {
    using Role = Pass::Role;
    pass.arrays = {{Role::kFull, x},
                   {Role::kPerColumn, this->per_column.data()},
                   {Role::kPerRow, this->per_row.data()},
                   {Role::kStored, stored.data()},
                   {Role::kColumnSum, column_sums.data()},
                   {Role::kRowSum, row_sums.data()}};
    pass.program = {{Operation::kLoad, {0}},
                    {Operation::kMultiplyAdd, {1, 2}},
                    {Operation::kStore, {3}},
                    {Operation::kAccumulate, {4}},
                    {Operation::kStore, {5}}};
  }

  Data per_column, per_row, stored, column_sums, row_sums;
  Pass pass;
};

}  // namespace

void Case::check_pass(Index blocks, Index rows, Index columns, Data& x,
                      const std::function<void(Pass&)>& run) {
  Summing a(blocks, rows, columns, x.data(), data(blocks * columns, 0), data(blocks * rows, 0));
  run(a.pass);
  Expected stored(x.size()), column_sums(blocks * columns), row_sums(blocks * rows);
  for (Index n = 0; n < Index(x.size()); ++n) {
    const Index row = n / columns, column = row / rows * columns + n % columns;
    stored[n] = double(x[n]) * a.per_column[column] + a.per_row[row];
    column_sums[column] += stored[n], row_sums[row] += stored[n];
  }
  compare("pass", a.stored, stored, 1e-6);
  magnitude_ = std::sqrt(double(x.size()));
  compare("column sums", a.column_sums, column_sums, 1e-5);
  compare("row sums", a.row_sums, row_sums, 1e-5);
  magnitude_ = 1;
}

// Any of the steps that kernels take in registers, and then perhaps some that they do not.
void Case::check_overwriting(const Expected& raw, Index columns, Data& x,
                             const std::function<void(Pass&)>& run) {
  using Role = Pass::Role;
  Data a = data(columns, 0), b = data(columns, 0), residual = data(x.size(), 0);
  float low = -0.5f, high = one_of({0, 1}) ? 2 : INFINITY;
  Pass pass{1, Index(x.size()) / columns, columns, {}, {{Operation::kLoad, {0}}}};
  pass.arrays = {{Role::kFull, x.data()},        {Role::kStored, x.data()},
                 {Role::kPerColumn, a.data()},   {Role::kPerColumn, b.data()},
                 {Role::kFull, residual.data()}, {Role::kScalar, &low},
                 {Role::kScalar, &high}};
  Expected y = raw;
  auto perhaps = [&](Instruction instruction, auto step) {
    if (between(0, 1)) return;
    pass.program.push_back(instruction);
    for (size_t n = 0; n < y.size(); ++n) y[n] = step(y[n], n, n % columns);
  };
  perhaps({Operation::kSubtract, {3}}, [&](double v, Index, Index c) { return v - b[c]; });
  perhaps({Operation::kMultiplyAdd, {2, 3}},
          [&](double v, Index, Index c) { return v * a[c] + b[c]; });
  perhaps({Operation::kMultiply, {2}}, [&](double v, Index, Index c) { return v * a[c]; });
  perhaps({Operation::kAdd, {2}}, [&](double v, Index, Index c) { return v + a[c]; });
  perhaps({Operation::kAdd, {4}}, [&](double v, Index n, Index) { return v + residual[n]; });
  for (double v : y) magnitude_ = std::isfinite(v) ? std::max(magnitude_, std::abs(v)) : magnitude_;
  perhaps({Operation::kClamp, {5, 6}},
          [&](double v, Index, Index) { return std::clamp<double>(v, low, high); });
  perhaps({Operation::kSilu, {}}, [](double v, Index, Index) { return v / (1 + std::exp(-v)); });
  perhaps({Operation::kNegate, {}}, [](double v, Index, Index) { return -v; });
  pass.program.push_back({Operation::kStore, {1}});
  run(pass);
  compare("overwritten result", x, y, 1e-4);
}

void Case::check_pass() {
  const Index blocks = between(1, 3), columns = between(1, one_of({4, 70, 600, 5000}));
  const Index rows = between(1, 40000 / columns);
  Data x = data(blocks * rows * columns, one_of({0, 0, 1}));
  check_pass(blocks, rows, columns, x, [&](Pass& pass) { pass.run(workers()); });
}

// By several jobs, each of which has some of the columns.
void Case::check_moments() {
  using Role = Pass::Role;
  const Index blocks = between(1, 3), columns = between(16, one_of({70, 600, 5000}));
  const Index rows = between(1, 40000 / columns), by_row = between(0, 1), shares = between(1, 3);
  Data x = data(blocks * rows * columns, one_of({0, 0, 1}));
  Data sums(blocks * (by_row ? rows : columns), kUnwritten), squares = sums;
  const Role role = by_row ? Role::kRowSum : Role::kColumnSum;
  const Operation add = by_row ? Operation::kStore : Operation::kAccumulate;
  Pass pass{blocks,
            rows,
            columns,
            {{Role::kFull, x.data()}, {role, sums.data()}, {role, squares.data()}},
            {{Operation::kLoad, {0}}, {add, {1}}, {Operation::kMultiply, {0}}, {add, {2}}}};
  workers().run(shares, [&](Index n) {
    PassJob job(pass);
    job.run({0, blocks * rows}, share(columns, shares, n));
    job.finish();
  });
  pass.finish();
  Expected first(sums.size()), second(sums.size());
  for (Index n = 0; n < Index(x.size()); ++n) {
    const Index row = n / columns, at = by_row ? row : row / rows * columns + n % columns;
    first[at] += x[n], second[at] += double(x[n]) * x[n];
  }
  magnitude_ = std::sqrt(double(x.size()));
  compare("first moments", sums, first, 1e-5);
  compare("second moments", squares, second, 1e-5);
  magnitude_ = 1;
}
