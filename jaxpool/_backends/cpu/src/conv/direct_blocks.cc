#include "conv/direct_blocks.h"

namespace jaxpool::direct {
namespace {

// Floats of a block's patches and results that stay in the first-level cache.
constexpr Index kCached = 4096;
// Floats for the copies of padded windows, which have room for every group.
constexpr Index kMostSpare = 2 << 20;

}  // namespace

void convolve_targets(const PhaseGrid& grid, Index groups, const PackedWeights& packed,
                      Range targets, const float* from, float* to, EpilogueJob& epilogue,
                      Index origin) {
  const Weights& w = packed.weights();
  const Columns columns = packed.columns();
  Im2col im2col(grid, groups, w.from, groups * w.to);
  const bool in_place = packed.are_resident() && im2col.suits_in_place() &&
                        im2col.in_place_size(kLargeBlock) <= kMostSpare;
  const Index deepest = packed.chunk(0).size();
  const Index fitting = kCached / (deepest + (epilogue.has_rest() ? groups * w.to : kPanel / 2)) /
                        kSmallBlock * kSmallBlock;
  const Index blocks =
      ceil_div(targets.size(),
               packed.are_resident() && !in_place ? std::max(fitting, kSmallBlock) : kLargeBlock);
  const Index longest = share(targets.size(), blocks, 0, kRowUnit).size();
  const Scratch buffer(in_place ? im2col.in_place_size(longest)
                                : Im2col::block_size(longest, deepest));
  for (Index block = 0; block < blocks; ++block) {
    const Range rows = share(targets.size(), blocks, block, kRowUnit);
    if (rows.size() == 0) break;
    im2col.choose_targets({targets.begin + rows.begin, targets.begin + rows.end});
    for (Index n = 0; n < packed.chunks(); ++n) {
      const Range depth = packed.chunk(n);
      const Affine* affine = n + 1 == packed.chunks() ? epilogue.affine() : nullptr;
      im2col.choose_depth(depth);
      for (Index group = columns.groups.begin; group < columns.groups.end; ++group) {
        auto for_each_panel = [&](auto&& multiply) {
          for (Index p = 0; p < columns.panels.count; ++p) {
            const Range some = columns.panel(p);
            const Index column = group * w.to + some.begin;
            multiply(p, im2col.targets({to + column, 0, nullptr, affine, column}, origin),
                     GemmShape{rows.size(), depth.size(), some.size()});
          }
        };
        if (in_place) {
          const ScatteredLhs lhs = im2col.in_place(from, group, buffer.data());
          for_each_panel([&](Index p, Output output, GemmShape shape) {
            gemm(lhs, packed.panel(n, group, p).panel, output, shape, n > 0);
          });
        } else {
          const Lhs lhs = im2col.block(from, group, buffer.data());
          for_each_panel([&](Index p, Output output, GemmShape shape) {
            gemm(lhs, packed.panel(n, group, p), output, shape, n > 0, packed.after(n, group, p));
          });
        }
      }
    }
    if (!epilogue.has_rest()) continue;
    const Range own{columns.groups.begin * w.to + columns.own.begin,
                    (columns.groups.end - 1) * w.to + columns.own.end};
    im2col.for_each_run([&](Range pixels, Index step) {
      epilogue.run_rest({pixels.begin - origin, pixels.end - origin}, own, step);
    });
  }
  epilogue.finish();
}

}  // namespace jaxpool::direct
