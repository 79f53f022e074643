// Softmax over the channels of each position. Squares of kBlock positions are transposed, so that a vector holds
// one channel of several positions and no sum runs across lanes.
#pragma once

#include "vector_math.h"

namespace cg {
namespace {

// An item is a chunk of positions, across all blocks.
struct AcrossChannels : Kernel {
  using Kernel::Kernel;
  Index channels = arg("channels"), positions = arg("positions"), plane = arg("plane"), chunk = arg("chunk");

  virtual void at_positions(Index offset, int count) const = 0;

  void run(Index item) const final {
    const Index end = smaller(item * chunk + chunk, positions);
    for (Index p = item * chunk; p < end; p += kBlock) at_positions(p * kBlock, smaller<Index>(kBlock, end - p));
  }

  // Calls `visit` with the offset of each block, and how many of its lanes are channels.
  template <class Visit>
  void each_block(Index offset, Visit visit) const {
    for (Index first = 0; first < channels; first += kBlock, offset += plane)
      visit(offset, smaller<Index>(kBlock, channels - first));
  }

  // rows[channel][position], of the Packs that `get` gives for `count` positions from `offset`.
  template <class Get>
  CG_INLINE void by_channel(Index offset, int count, Get get, Pack (&rows)[kBlock]) {
    CG_UNROLL for (int p = 0; p < kBlock; ++p) rows[p] = p < count ? get(offset + p * kBlock) : Pack{};
    transpose(rows);
  }
};

struct Softmax : AcrossChannels {
  using AcrossChannels::AcrossChannels;
  const Real* x = arg("x");
  Real* y = arg("y");

  void at_positions(Index offset, int count) const override {
    const auto input = [this](Index at) { return load<Pack>(x + at); };
    Pack rows[kBlock], top = {};
    each_block(offset, [&](Index at, int lanes) {
      by_channel(at, count, input, rows);
      for (int c = 0; c < lanes; ++c) top = at == offset && c == 0 ? rows[0] : larger(rows[c], top);
    });
    PackSum sums = {};
    each_block(offset, [&](Index at, int lanes) {
      by_channel(at, count, input, rows);
      for (int c = 0; c < kBlock; ++c) rows[c] = c < lanes ? exp_of(rows[c] - top) : Pack{};
      for (int c = 0; c < lanes; ++c) sums += widened(rows[c]);
      transpose(rows);
      for (int p = 0; p < count; ++p) store(y + at + p * kBlock, rows[p]);
    });
    const Pack factors = 1 / narrowed(sums);
    each_block(offset, [&](Index at, int) {
      for (int p = 0; p < count; ++p) store(y + at + p * kBlock, load<Pack>(y + at + p * kBlock) * factors[p]);
    });
  }
};

struct SoftmaxGradient : AcrossChannels {
  using AcrossChannels::AcrossChannels;
  const Real *y = arg("y"), *dy = arg("dy");
  Real* dx = arg("dx");

  void at_positions(Index offset, int count) const override {
    PackSum sums = {};
    each_block(offset, [&](Index at, int lanes) {
      Pack rows[kBlock];
      by_channel(at, count, [this](Index from) { return load<Pack>(y + from) * load<Pack>(dy + from); }, rows);
      for (int c = 0; c < lanes; ++c) sums += widened(rows[c]);
    });
    const Pack means = narrowed(sums);
    each_block(offset, [&](Index at, int) {
      for (int p = 0; p < count; ++p, at += kBlock)
        store(dx + at, load<Pack>(y + at) * (load<Pack>(dy + at) - means[p]));
    });
  }
};

}  // namespace
}  // namespace cg
