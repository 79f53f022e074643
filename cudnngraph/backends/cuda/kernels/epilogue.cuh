// What follows a convolution, forwards or backwards.
#pragma once

#include "activation.h"
#include "common.cuh"

// y = activation(x + bias + addend) or, given `activated`, (x + addend) times the activation's slope there.
// It is exactly 0 outside `mask`. `unactivated` gets the sum.
struct Epilogue {
  T *y, *unactivated;
  const T *addend, *activated, *mask;
  Real coefficient;
  cg::Activation mode;
  int channels;

  // Finishes N channels of a pixel, and stores them unless `y` is null. `bias` is null, or points at that of the first.
  template <int N, class Stored>
  DEVICE Vector<N> finish(int pixel, int channel, const Vector<N, Stored>& x, const Real* bias) const {
    const int at = pixel * channels + channel;
    const auto result = mask && Real(mask[pixel]) == 0 ? Vector<N>::zeros() : apply(at, x, bias);
    if (y) result.store(y + at);
    return result;
  }

  template <int N, class Stored>
  DEVICE Vector<N> apply(int at, const Vector<N, Stored>& x, const Real* bias) const {
    const auto added = addend ? Vector<N>::load(addend + at) : Vector<N>::zeros();
    const auto output = activated ? Vector<N>::load(activated + at) : Vector<N>::zeros();
    const auto sum = Vector<N, Real>::of([&](int lane) { return x[lane] + (bias ? bias[lane] : 0) + added[lane]; });
    if (unactivated) Vector<N>::of([&](int lane) { return sum[lane]; }).store(unactivated + at);
    return Vector<N>::of([&](int lane) {
      const Real c = coefficient;
      return activated ? cg::activation_gradient(mode, c, output[lane], sum[lane]) : cg::activate(mode, c, sum[lane]);
    });
  }
};
