// Losses of one element, before weighting and averaging.
#pragma once

#include "activation.h"

namespace cg {

// In the order of BUILTIN_LOSSES.
enum LossKind { kMse, kL1, kHuber, kCrossEntropy, kBinaryCrossEntropy };

template <class V>
struct LossTerm {
  V value, gradient;
};

// Every loss but cross-entropy, which needs all the channels of a pixel.
template <class V, class T>
CG_INLINE LossTerm<V> pointwise_loss(int kind, T delta, V y, V target) {
  const V zero = {}, error = y - target, size = abs_of(error);
  switch (kind) {
    case kL1:
      return {size, sign_of(error)};
    case kHuber:
      return {size > delta ? (size - delta / 2) * delta : error * error / 2,
              size > delta ? sign_of(error) * delta : error};
    case kBinaryCrossEntropy:
      return {(y > 0 ? y : zero) - y * target + log1p_of(exp_of(-abs_of(y))), sigmoid(y) - target};
    default:
      return {error * error, error * 2};
  }
}

// One class of one pixel. `share` is its target probability times its class weight, and `shares` the sum of
// those over the pixel. A class with no share adds nothing, even where its logit is minus infinity.
template <class V>
CG_INLINE LossTerm<V> cross_entropy(V log_probability, V share, V shares) {
  const V zero = {};
  return {share == 0 ? zero : -share * log_probability, exp_of(log_probability) * shares - share};
}

}  // namespace cg
