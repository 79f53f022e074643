// Softmax over the channels of each position.
#pragma once

#include "vector_math.h"

namespace cg {
namespace {

// An item is a chunk of positions, across all blocks.
struct AcrossChannels : Kernel {
  using Kernel::Kernel;
  Index channels = arg("channels"), positions = arg("positions"), plane = arg("plane"), chunk = arg("chunk");

  virtual void at_position(Index offset) const = 0;

  void run(Index item) const final {
    for (Index p = item * chunk; p < smaller(item * chunk + chunk, positions); ++p) at_position(p * kBlock);
  }

  // Calls `visit` with the offset of each block, and which of its lanes are channels.
  template <class Visit>
  void each_block(Index offset, Visit visit) const {
    for (Index first = 0; first < channels; first += kBlock, offset += plane)
      visit(offset, first_lanes<Pack>(channels - first));
  }
};

struct Softmax : AcrossChannels {
  using AcrossChannels::AcrossChannels;
  const Real* x = arg("x");
  Real* y = arg("y");

  void at_position(Index offset) const override {
    Pack tops = splat<Pack>(x[offset]);
    each_block(offset, [&](Index at, MaskOf<Pack> real) {
      const Pack v = load<Pack>(x + at);
      tops = real & (v > tops) ? v : tops;
    });
    Real top = tops[0];
    for (int lane = 1; lane < kBlock; ++lane) top = larger<Real>(top, tops[lane]);
    PackSum sums = {};
    each_block(offset, [&](Index at, MaskOf<Pack> real) {
      const Pack v = real ? exp_of(load<Pack>(x + at) - top) : Pack{};
      store(y + at, v);
      sums += widened(v);
    });
    const Real factor = 1 / lane_sum(sums);
    each_block(offset, [&](Index at, MaskOf<Pack>) { store(y + at, load<Pack>(y + at) * factor); });
  }
};

// The spare lanes of y are 0, so they add nothing.
struct SoftmaxGradient : AcrossChannels {
  using AcrossChannels::AcrossChannels;
  const Real *y = arg("y"), *dy = arg("dy");
  Real* dx = arg("dx");

  void at_position(Index offset) const override {
    PackSum sums = {};
    each_block(offset, [&](Index at, MaskOf<Pack>) { sums += widened(load<Pack>(y + at) * load<Pack>(dy + at)); });
    const Real mean = lane_sum(sums);
    each_block(offset,
               [&](Index at, MaskOf<Pack>) { store(dx + at, load<Pack>(y + at) * (load<Pack>(dy + at) - mean)); });
  }
};

}  // namespace
}  // namespace cg
