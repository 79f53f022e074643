// What follows a convolution, forwards or backwards.
#pragma once

#include "activation.h"
#include "common.cuh"

struct Function {
  double coefficient;
  int mode;

  DEVICE Real operator()(Real x) const { return cg::activate(mode, Real(coefficient), x); }

  DEVICE Real gradient(Real y, Real dy) const {
    // A clipped y holds the ceiling as T rounds it, which may be just below.
    const Real exact = Real(coefficient), stored = Real(T(exact));
    return cg::activation_gradient(mode, mode == cg::kClippedRelu && stored < exact ? stored : exact, y, dy);
  }
};

// y = function(x + bias + addend) or, given `activated`, (x + addend) times the function's slope there.
// It is exactly 0 outside `mask`.
struct Epilogue {
  T* y;
  const T *addend, *activated, *mask;
  Function function;
  int channels;

  // Finishes N channels of a pixel. `bias` is null, or points at that of the first of them.
  template <int N>
  DEVICE void finish(int pixel, int channel, const Vector<N>& x, const Real* bias) const {
    const int at = pixel * channels + channel;
    if (mask && Real(mask[pixel]) == 0) return Vector<N>::zeros().store(y + at);
    const auto added = addend ? Vector<N>::load(addend + at) : Vector<N>::zeros();
    const auto output = activated ? Vector<N>::load(activated + at) : Vector<N>::zeros();
    Vector<N>::of([&](int lane) {
      const Real sum = x[lane] + (bias ? bias[lane] : 0) + added[lane];
      return activated ? function.gradient(output[lane], sum) : function(sum);
    }).store(y + at);
  }
};
