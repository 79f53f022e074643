// Activations and their gradients. NaN goes through every one of them.
#pragma once

#include "scalar.h"

namespace cg {

// In the order of ActivationMode.
enum Activation { kIdentity, kRelu, kLeaky, kClippedRelu, kElu, kSigmoid, kTanh };

template <class V>
CG_INLINE V sigmoid(V x) {
  return 1 / (1 + exp_of(-x));
}

template <class V, class T>
CG_INLINE V activate(int mode, T coefficient, V x) {
  const V zero = {};
  switch (mode) {
    case kRelu:
      return x < 0 ? zero : x;
    case kLeaky:
      return x > 0 ? x : x * coefficient;
    case kClippedRelu:
      return x < 0 ? zero : x > coefficient ? zero + coefficient : x;
    case kElu:
      return x > 0 ? x : expm1_of(x) * coefficient;
    case kSigmoid:
      return sigmoid(x);
    case kTanh:
      return tanh_of(x);
    default:
      return x;
  }
}

// dx from the activation's output y, so that its input need not be kept.
template <class V, class T>
CG_INLINE V activation_gradient(int mode, T coefficient, V y, V dy) {
  const V zero = {};
  switch (mode) {
    case kRelu:
      return y > 0 ? dy : zero;
    case kLeaky:
      return y > 0 ? dy : dy * coefficient;
    case kClippedRelu:
      return y > 0 ? (y < coefficient ? dy : zero) : zero;
    case kElu:
      return y > 0 ? dy : dy * (y + coefficient);
    case kSigmoid:
      return dy * y * (1 - y);
    case kTanh:
      return dy * (1 - y * y);
    default:
      return dy;
  }
}

// The slope of PReLU and of the learned threshold: both y and dx are a product with it.
template <class V>
CG_INLINE V threshold_slope(V x, V below, V above, V threshold) {
  return x > threshold ? above : below;
}

}  // namespace cg
