// Batch norm and the learned activations: kernels that need sums over whole channels.
// One launch leaves each chunk's sums in scratch memory, and the next adds them up in a fixed order.
#pragma once

#include "planes.h"
#include "weights.h"

namespace cg {
namespace {

struct SummingKernel : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  static constexpr int kSums = 3;
  struct Sums {
    PackSum of[kSums];
  };
  Sums* partials = arg("partials");  // (blocks, chunks)

  void leave(const Span& span, const Sums& sums) const { partials[span.block * chunks + span.part] = sums; }

  Sums total(Index block) const {
    Sums sums = {};
    for (Index part = 0; part < chunks; ++part) {
      for (int i = 0; i < kSums; ++i) sums.of[i] += partials[block * chunks + part].of[i];
    }
    return sums;
  }

  void put(const Output& output, Index block, const PackSum& sums) const {
    for (int c = 0; output.to && c < lanes_of(block); ++c) output.put(block * kBlock + c, sums[c]);
  }
};

// Writes out the sums, as parameter gradients. It has one item for each block.
struct PutSums : SummingKernel {
  using SummingKernel::SummingKernel;
  const Output* outputs = arg("outputs");  // kSums of them

  void run(const Span& span) const override {
    const Sums sums = total(span.block);
    for (int i = 0; i < kSums; ++i) put(outputs[i], span.block, sums.of[i]);
  }
};

// Sums are taken about the channel's first value, so that a large mean does not swamp the variance.
struct BatchMoments : SummingKernel {
  using SummingKernel::SummingKernel;
  const Real* x = arg("x");

  void run(const Span& span) const override {
    const Pack origin = load<Pack>(x + span.block * plane);
    Sums sums = {};
    each(span, [&](Index at) {
      const PackSum offset = widened(load<Pack>(x + at) - origin);
      sums.of[0] += offset;
      sums.of[1] += offset * offset;
    });
    leave(span, sums);
  }
};

// Fills `used`. It has one item for each block.
struct BatchStatistics : SummingKernel {
  using SummingKernel::SummingKernel;
  const Real* x = arg("x");
  Real *running_mean = arg("running_mean"), *running_variance = arg("running_variance"), *used = arg("used");
  double eps = arg("eps"), momentum = arg("momentum");
  bool from_batch = arg("from_batch");

  void run(const Span& span) const override {
    const Sums sums = from_batch ? total(span.block) : Sums{};
    for (int lane = 0; lane < lanes_of(span.block); ++lane) {
      const Index c = span.block * kBlock + lane;
      double mean = running_mean[c], variance = running_variance[c];
      if (from_batch) {
        const double offset = sums.of[0][lane] / positions;
        mean = x[span.block * plane + lane] + offset;
        variance = larger(0.0, sums.of[1][lane] / positions - offset * offset);
        running_mean[c] += momentum * (mean - running_mean[c]);
        running_variance[c] += momentum * (variance * positions / (positions - 1) - running_variance[c]);
      }
      used[c] = mean;
      used[channels + c] = 1 / cg::sqrt_of(variance + eps);
    }
  }
};

struct BatchNorm : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  const Real *x = arg("x"), *scale = arg("scale"), *shift = arg("shift"), *used = arg("used");
  Real* y = arg("y");

  void run(const Span& span) const override {
    const Pack mean = per_channel(used, span.block), offset = per_channel(shift, span.block);
    const Pack factor = per_channel(used + channels, span.block) * per_channel(scale, span.block);
    each(span, [=, x = x, y = y](Index at) { store(y + at, (load<Pack>(x + at) - mean) * factor + offset); });
  }
};

// The gradients of the scale and of the shift.
struct BatchNormSums : SummingKernel {
  using SummingKernel::SummingKernel;
  const Real *x = arg("x"), *dy = arg("dy"), *used = arg("used");

  void run(const Span& span) const override {
    const Pack mean = per_channel(used, span.block), inverse_std = per_channel(used + channels, span.block);
    Sums sums = {};
    each(span, [&](Index at) {
      const Pack gradient = load<Pack>(dy + at);
      sums.of[0] += widened(gradient * (load<Pack>(x + at) - mean) * inverse_std);
      sums.of[1] += widened(gradient);
    });
    leave(span, sums);
  }
};

struct BatchNormGradient : SummingKernel {
  using SummingKernel::SummingKernel;
  const Real *x = arg("x"), *dy = arg("dy"), *used = arg("used"), *scale = arg("scale");
  Real* dx = arg("dx");
  bool from_batch = arg("from_batch");

  void run(const Span& span) const override {
    const Pack mean = per_channel(used, span.block), inverse_std = per_channel(used + channels, span.block);
    const Pack factor = inverse_std * per_channel(scale, span.block);
    const Sums sums = from_batch ? total(span.block) : Sums{};
    const Pack slope = narrowed(sums.of[0] / double(positions)) * inverse_std,
               offset = narrowed(sums.of[1] / double(positions));
    each(span, [=, x = x, dy = dy, dx = dx](Index at) {
      store(dx + at, (load<Pack>(dy + at) - offset - (load<Pack>(x + at) - mean) * slope) * factor);
    });
  }
};

struct Threshold : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  const Real *x = arg("x"), *below = arg("below"), *above = arg("above"), *threshold = arg("threshold");
  Real* y = arg("y");

  void run(const Span& span) const override {
    const Pack low = per_channel(below, span.block), high = per_channel(above, span.block, 1);
    const Pack edge = per_channel(threshold, span.block);
    each(span, [&](Index at) {
      const Pack input = load<Pack>(x + at);
      store(y + at, input * threshold_slope(input, low, high, edge));
    });
  }
};

// dx, and the sums for below, above and the threshold.
struct ThresholdGradient : SummingKernel {
  using SummingKernel::SummingKernel;
  const Real *x = arg("x"), *below = arg("below"), *above = arg("above"), *threshold = arg("threshold");
  const Real* dy = arg("dy");
  Real* dx = arg("dx");

  void run(const Span& span) const override {
    const Pack low = per_channel(below, span.block), high = per_channel(above, span.block, 1);
    const Pack edge = per_channel(threshold, span.block);
    Sums sums = {};
    each(span, [&](Index at) {
      const Pack input = load<Pack>(x + at), gradient = load<Pack>(dy + at), product = input * gradient;
      if (dx) store(dx + at, gradient * threshold_slope(input, low, high, edge));
      sums.of[0] += widened(input > edge ? Pack{} : product);
      sums.of[1] += widened(input > edge ? product : Pack{});
      sums.of[2] += widened(gradient);
    });
    leave(span, sums);
  }
};

}  // namespace
}  // namespace cg
