// Between dense arrays and slots, and between slots.
#pragma once

#include "planes.h"

namespace cg {
namespace {

struct DenseKernel : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  Real* dense = arg("dense");
  Real* slot = arg("slot");
  Index sample_stride = arg("sample_stride"), channel_stride = arg("channel_stride"),
        pixel_stride = arg("pixel_stride");
  Real alpha = arg("alpha");

  // Calls `square` on runs of kBlock pixels that lie side by side in the dense array, and `single` on the others.
  template <class Square, class Single>
  void each_run(const Span& span, Square square, Single single) const {
    each_sample(span, [&](Index sample, Index pixel, Index count, Index at) {
      Real* start = dense + sample * sample_stride + span.block * kBlock * channel_stride + pixel * pixel_stride;
      Index p = 0;
      for (; pixel_stride == 1 && p + kBlock <= count; p += kBlock) square(start + p, slot + at + p * kBlock);
      for (; p < count; ++p) single(start + p * pixel_stride, slot + at + p * kBlock);
    });
  }
};

struct Load : DenseKernel {
  using DenseKernel::DenseKernel;

  void run(const Span& span) const override {
    const int lanes = lanes_of(span.block);
    const Index stride = channel_stride;
    const Real factor = alpha;
    const auto square = [=](const Real* from, Real* to) {
      Pack rows[kBlock];
      CG_UNROLL for (int c = 0; c < kBlock; ++c) rows[c] = c < lanes ? load<Pack>(from + c * stride) * factor : Pack{};
      transpose(rows);
      CG_UNROLL for (int p = 0; p < kBlock; ++p) store(to + p * kBlock, rows[p]);
    };
    const auto single = [=](const Real* from, Real* to) {
      if (stride == 1 && lanes == kBlock) return store(to, load<Pack>(from) * factor);
      store(to, Pack{});
      for (int c = 0; c < lanes; ++c) to[c] = from[c * stride] * factor;
    };
    each_run(span, square, single);
  }
};

struct Store : DenseKernel {
  using DenseKernel::DenseKernel;
  Real beta = arg("beta");

  void run(const Span& span) const override {
    const int lanes = lanes_of(span.block);
    const Index stride = channel_stride;
    const Real factor = alpha, kept = beta;
    const auto put = [=](Real* to, Pack v) { store(to, kept == 0 ? v * factor : v * factor + load<Pack>(to) * kept); };
    const auto square = [=](Real* to, const Real* from) {
      Pack rows[kBlock];
      CG_UNROLL for (int p = 0; p < kBlock; ++p) rows[p] = load<Pack>(from + p * kBlock);
      transpose(rows);
      CG_UNROLL for (int c = 0; c < kBlock; ++c) {
        if (c < lanes) put(to + c * stride, rows[c]);
      }
    };
    const auto single = [=](Real* to, const Real* from) {
      if (stride == 1 && lanes == kBlock) return put(to, load<Pack>(from));
      for (int c = 0; c < lanes; ++c) to[c * stride] = from[c] * factor + (kept == 0 ? 0 : to[c * stride] * kept);
    };
    each_run(span, square, single);
  }
};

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

}  // namespace
}  // namespace cg
