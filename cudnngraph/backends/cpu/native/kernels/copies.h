// Copies of bytes, and of channels or single elements between slots.
#pragma once

#include "planes.h"

namespace cg {
namespace {

// An item is a chunk of bytes.
struct Copy : Kernel {
  using Kernel::Kernel;
  const char* from = arg("source");
  char* to = arg("destination");
  Index size = arg("size"), chunk = arg("chunk");

  void run(Index item) const override {
    __builtin_memcpy(to + item * chunk, from + item * chunk, smaller(chunk, size - item * chunk));
  }
};

struct Splice : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  const Real* const* sources = arg("sources");  // for each channel of y, its first element; null for zeros
  Real* y = arg("y");

  void run(const Span& span) const override {
    const Real* const* from = sources + span.block * kBlock;
    Real* to = y + span.block * plane;
    const int lanes = lanes_of(span.block);
    bool whole = from[0] && lanes == kBlock;
    for (int c = 1; c < lanes; ++c) whole = whole && from[c] == from[0] + c;
    const Index begin = span.begin * kBlock, end = span.end * kBlock;
    if (from[0] == to && whole) return;  // y was laid over its source
    if (whole) {
      __builtin_memcpy(to + begin, from[0] + begin, (end - begin) * sizeof(Real));
      return;
    }
    __builtin_memset(to + begin, 0, (end - begin) * sizeof(Real));
    for (int c = 0; c < lanes; ++c) {
      const Real* source = from[c];
      for (Index at = begin; source && at < end; at += kBlock) to[at + c] = source[at];
    }
  }
};

// An element of y is the one of x at the sum of its position's place and its channel's. A negative one means `fill`.
// The sum is an offset in memory or, if kFlat, an index in NCHW order.
template <bool kFlat>
struct Rearrange : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  const Index* places = arg("places");
  const Index* lanes = arg("lanes");  // (phases, blocks, kBlock), where the phase is the lane of the position's place
  Index phases = arg("phases"), x_channels = arg("x_channels"), x_pixels = arg("x_pixels"), x_plane = arg("x_plane");
  Real fill = arg("fill");
  const Real* x = arg("x");
  Real* y = arg("y");

  Index offset(Index sum) const {
    if (!kFlat) return sum;
    const Index pixel = sum % x_pixels, channel = sum / x_pixels % x_channels, sample = sum / x_pixels / x_channels;
    return channel / kBlock * x_plane + (sample * x_pixels + pixel) * kBlock + channel % kBlock;
  }

  template <int... kLane>
  CG_INLINE Pack picked(const Real* from, const Index* places, std::integer_sequence<int, kLane...>) {
    return Pack{from[places[kLane]]...};
  }

  void run(const Span& span) const override {
    const Index* const first = lanes + span.block * kBlock;
    const Index phase_mask = phases > 1 ? kBlock - 1 : 0, phase_stride = blocks * kBlock;
    const Pack empty = first_lanes<Pack>(lanes_of(span.block)) ? splat<Pack>(fill) : Pack{};
    bool whole = !kFlat && phases == 1;
    for (int c = 0; c < kBlock; ++c) whole = whole && first[c] >= 0 && first[c] == first[0] + c;
    bool full = !kFlat;
    for (Index at = 0; at < phases * kBlock; ++at) full = full && first[at / kBlock * phase_stride + at % kBlock] >= 0;
    Real* const to = y + span.block * plane;
    for (Index position = span.begin; position < span.end; ++position) {
      const Index place = places[position];
      Pack values = empty;
      if (place >= 0 && whole) {
        values = load<Pack>(x + place + first[0]);
      } else if (place >= 0 && full) {
        values = picked(x + place, first + (place & phase_mask) * phase_stride, Lanes<Pack>{});
      } else if (place >= 0) {
        const Index* const further = first + (place & phase_mask) * phase_stride;
        CG_UNROLL for (int c = 0; c < kBlock; ++c) {
          if (further[c] >= 0) values[c] = x[offset(place + further[c])];
        }
      }
      store(to + position * kBlock, values);
    }
  }
};

}  // namespace
}  // namespace cg
