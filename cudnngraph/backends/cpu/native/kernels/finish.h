// What a convolution does to its sums as it stores them.
#pragma once

#include "vector_math.h"

namespace cg {
namespace {

// y = activate(sums + bias + addend); or, given `activated`, the same sum times the activation's slope there.
struct Finisher : Kernel {
  using Kernel::Kernel;
  Real* y = arg("y");
  Index y_plane = arg("y_plane");
  const Real* bias = arg("bias");  // padded to whole blocks; null for none
  const Real* addend = arg("addend");
  const Real* activated = arg("activated");
  int mode = arg("mode");
  Real coefficient = arg("coefficient");

  // For one block of y: `lanes` sums for each of `count` pixels, `step` apart.
  void finish(Index block, const Real* sums, Index step, Index lanes, const Index* pixels, Index count) const {
    if (mode == kLeaky) return finish<kLeaky>(block, sums, step, lanes, pixels, count);
    if (mode == kIdentity) return finish<kIdentity>(block, sums, step, lanes, pixels, count);
    if (mode == kRelu) return finish<kRelu>(block, sums, step, lanes, pixels, count);
    finish<kAnyMode>(block, sums, step, lanes, pixels, count);
  }

 private:
  static constexpr int kAnyMode = -1;

  template <int kMode>
  void finish(Index block, const Real* sums, Index step, Index lanes, const Index* pixels, Index count) const {
    // Locals, since a store to y could alias any member.
    const Index start = block * y_plane;
    Real* const out = y + start;
    const Real *const more = addend ? addend + start : nullptr, *const gate = activated ? activated + start : nullptr;
    const int function = kMode == kAnyMode ? mode : kMode;
    const Real constant = coefficient;
    const Pack shift = bias ? load<Pack>(bias + block * kBlock) : Pack{};
    const MaskOf<Pack> used = first_lanes<Pack>(lanes);
    for (Index p = 0; p < count; ++p) {
      const Index at = pixels[p];
      Pack sum = (Pack)((MaskOf<Pack>)load<Pack>(sums + p * step) & used) + shift;
      if (more) sum += load<Pack>(more + at);
      store(out + at, gate ? activation_gradient(function, constant, load<Pack>(gate + at), sum)
                           : activate(function, constant, sum));
    }
  }
};

}  // namespace
}  // namespace cg
