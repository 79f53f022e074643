// Kernels that work on each element alone.
#pragma once

#include "planes.h"

namespace cg {
namespace {

struct UnaryKernel : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  const Real* x = arg("x");
  Real* y = arg("y");

  template <class Function>
  void map(const Span& span, Function function) const {
    each(span, [=, x = x, y = y](Index at) { store(y + at, function(load<Pack>(x + at))); });
  }
};

struct BinaryKernel : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  const Real *a = arg("a"), *b = arg("b");
  Real* y = arg("y");

  template <class Function>
  void map(const Span& span, Function function) const {
    each(span, [=, a = a, b = b, y = y](Index at) { store(y + at, function(load<Pack>(a + at), load<Pack>(b + at))); });
  }
};

struct Add : BinaryKernel {
  using BinaryKernel::BinaryKernel;
  void run(const Span& span) const override {
    map(span, [](Pack a, Pack b) { return a + b; });
  }
};

struct Multiply : BinaryKernel {
  using BinaryKernel::BinaryKernel;
  void run(const Span& span) const override {
    map(span, [](Pack a, Pack b) { return a * b; });
  }
};

struct Scale : UnaryKernel {
  using UnaryKernel::UnaryKernel;
  const Real *factors = arg("factors"), *shifts = arg("shifts");

  void run(const Span& span) const override {
    const Pack factor = per_channel(factors, span.block), shift = per_channel(shifts, span.block);
    map(span, [=](Pack x) { return x * factor + shift; });
  }
};

struct Mask : UnaryKernel {
  using UnaryKernel::UnaryKernel;
  const Real* mask = arg("mask");

  void run(const Span& span) const override {
    const Real* flags = mask - span.block * plane;
    each(span, [&](Index at) { store(y + at, flags[at] != 0 ? load<Pack>(x + at) : Pack{}); });
  }
};

struct Activate : UnaryKernel {
  using UnaryKernel::UnaryKernel;
  int mode = arg("mode");
  Real coefficient = arg("coefficient");

  void run(const Span& span) const override {
    map(span, [mode = mode, coefficient = coefficient](Pack x) { return activate(mode, coefficient, x); });
  }
};

struct ActivateGradient : BinaryKernel {
  using BinaryKernel::BinaryKernel;
  int mode = arg("mode");
  Real coefficient = arg("coefficient");

  void run(const Span& span) const override {
    map(span, [mode = mode, coefficient = coefficient](Pack y, Pack dy) {
      return activation_gradient(mode, coefficient, y, dy);
    });
  }
};

struct Dropout : UnaryKernel {
  using UnaryKernel::UnaryKernel;
  double rate = arg("rate");
  Index key = arg("key");
  const Index* draws = arg("draws");

  void run(const Span& span) const override {
    each_sample(span, [&, rate = rate, key = key, draw = *draws, pixels = pixels](Index sample, Index pixel,
                                                                                  Index count, Index at) {
      const Index first = (sample * channels + span.block * kBlock) * pixels + pixel;  // in NCHW
      for (Index p = 0; p < count; ++p) {
        Pack v = load<Pack>(x + at + p * kBlock);
        for (int c = 0; c < kBlock; ++c)
          v[c] = dropped_out(Real(v[c]), rate, uniform(key, draw, first + c * pixels + p));
        store(y + at + p * kBlock, v);
      }
    });
  }
};

}  // namespace
}  // namespace cg
