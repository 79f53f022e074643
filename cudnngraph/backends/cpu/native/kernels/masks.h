// What region convolutions need beside their sums. A mask is a slot of one channel.
#pragma once

#include "simd.h"

namespace cg {
namespace {

// An item is a chunk of positions.
struct MaskKernel : Kernel {
  using Kernel::Kernel;
  const Real* mask = arg("mask");
  Index positions = arg("positions"), chunk = arg("chunk");
};

// Zeroes the inactive pixels of a slot, a run at a time.
struct ClearInactive : MaskKernel {
  using MaskKernel::MaskKernel;
  Real* y = arg("y");
  Index blocks = arg("blocks"), plane = arg("plane");
  bool streams = blocks * plane * sizeof(Real) > 8 << 20;  // a smaller slot may be in the cache when it is read

  void run(Index item) const override {
    const Index end = smaller(item * chunk + chunk, positions) * kBlock;
    for (Index from = item * chunk * kBlock, to; from < end; from = to + kBlock) {
      for (to = from; to < end && mask[to] == 0;) to += kBlock;
      for (Index block = 0; to > from && block < blocks; ++block) {
        Real* const out = y + block * plane;
        const Index head = smaller(to, (from + kLanes - 1) / kLanes * kLanes);  // where whole registers start
        if (head > from) store(out + from, Pack{});
        for (Index at = head; at < to; at += kLanes)
          streams ? stream_some(out + at, Wide{}, to - at) : store_some(out + at, Wide{}, to - at);
      }
    }
    finish_streaming();
  }
};

// Marks the pixels within reach of an active one. Offsets may wrap round a row, which only marks a few more.
struct SpreadMask : MaskKernel {
  using MaskKernel::MaskKernel;
  Real* reached = arg("reached");
  const Index* offsets = arg("offsets");
  Index offset_count = arg("offset_count");

  void run(Index item) const override {
    const Index begin = item * chunk, end = smaller(begin + chunk, positions);
    for (Index p = begin; p < end; ++p) reached[p * kBlock] = 0;
    for (const Index* offset = offsets; offset != offsets + offset_count; ++offset) {
      for (Index p = larger(begin, -*offset); p < smaller(end, positions - *offset); ++p) {
        reached[p * kBlock] += mask[(p + *offset) * kBlock] != 0;
      }
    }
  }
};

}  // namespace
}  // namespace cg
