// Which pixels pooling and upsampling read.
#pragma once

#include "scalar.h"

namespace cg {

// Whether `x` takes the place of the `best` so far. The first of equals wins, as in PyTorch.
template <class V>
CG_INLINE auto beats(V x, V best, bool propagate_nan) {
  const V probe = propagate_nan ? x : best;
  return (x > best) | (probe != probe);
}

// Along one axis, an output is (1 - share) * input[low] + share * input[high].
struct Interpolation {
  long long low, high;
  double share;
};

CG_INLINE Interpolation interpolation(long long output, long long factor, long long size, bool linear) {
  if (!linear) return {output / factor, output / factor, 0};
  const double centre = (output + 0.5) / factor - 0.5, at = centre > 0 ? centre : 0;
  const long long low = (long long)at;
  return {low, low + 1 < size ? low + 1 : low, at - low};
}

}  // namespace cg
