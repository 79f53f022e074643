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
  Real* unactivated = arg("unactivated");
  Activation mode = Activation(int(arg("mode")));
  Real coefficient = arg("coefficient");

  // For one block of y: `lanes` sums for each of `count` pixels, `step` apart.
  void finish(Index block, const Real* sums, Index step, Index lanes, const Index* pixels, Index count) const {
    (this->*loop_)(block, sums, step, lanes, pixels, count);
  }

  // Asks for the lines that `finish` will touch, so that they arrive while the sums are computed.
  void prefetch(Index block, const Index* pixels, Index count, Index stride) const {
    const Real* const slots[] = {y, addend, activated};
    for (const Real* slot : slots) {
      if (!slot) continue;
      const Real* plane = slot + block * y_plane;
      CG_UNROLL_4 for (Index p = 0; p < count; p += stride) __builtin_prefetch(plane + pixels[p]);
    }
  }

 private:
  // A loop for each common case, since a thin layer spends as long here as on its sums.
  template <Activation kMode, bool kAdds, bool kGates>
  void loop(Index block, const Real* sums, Index step, Index lanes, const Index* pixels, Index count) const {
    // Locals, since a store to y could alias any member.
    const Index start = block * y_plane;
    Real* const out = y + start;
    const Real *const more = kAdds ? addend + start : nullptr, *const gate = kGates ? activated + start : nullptr;
    Real* const kept = kMode == Activation::kAny && unactivated ? unactivated + start : nullptr;
    const Activation function = kMode == Activation::kAny ? mode : kMode;
    const Pack constant = splat<Pack>(coefficient);
    const Pack shift = bias ? load<Pack>(bias + block * kBlock) : Pack{};
    const MaskOf<Pack> used = first_lanes<Pack>(lanes);
    const auto put = [&](Index p) __attribute__((always_inline)) {
      const Index at = pixels[p];
      Pack sum = (Pack)((MaskOf<Pack>)load<Pack>(sums + p * step) & used) + shift;
      if (kAdds) sum += load<Pack>(more + at);
      if (kept) store(kept + at, sum);
      store(out + at, kGates ? activation_gradient(function, constant, load<Pack>(gate + at), sum)
                             : activate(function, constant, sum));
    };
    if constexpr (kMode == Activation::kAny) {  // which holds every activation
      for (Index p = 0; p < count; ++p) put(p);
    } else {
      CG_UNROLL_4 for (Index p = 0; p < count; ++p) put(p);
    }
  }

  using Loop = decltype(&Finisher::finish);

  template <Activation kCommon>
  Loop loop_for() const {
    constexpr Activation kMode = kCompact ? Activation::kAny : kCommon;
    if (addend) return activated ? &Finisher::loop<kMode, true, true> : &Finisher::loop<kMode, true, false>;
    return activated ? &Finisher::loop<kMode, false, true> : &Finisher::loop<kMode, false, false>;
  }

  Loop loop_ = mode == Activation::leaky          ? loop_for<Activation::leaky>()
               : mode == Activation::identity     ? loop_for<Activation::identity>()
               : mode == Activation::relu         ? loop_for<Activation::relu>()
               : mode == Activation::clipped_relu ? loop_for<Activation::clipped_relu>()
                                                  : loop_for<Activation::kAny>();
};

}  // namespace
}  // namespace cg
