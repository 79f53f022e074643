// The functions that the shared per-element headers call, for vectors; then those headers.
// float32 is approximated to about one rounding error. float64 goes to the C library lane by lane.
#pragma once

#include "simd.h"

namespace cg {
namespace {

template <class V, class Function>
CG_INLINE V each_lane(V x, Function function) {
  CG_UNROLL for (int lane = 0; lane < kWidth<V>; ++lane) x[lane] = function(x[lane]);
  return x;
}

// e^min(x, most) = 2 * half * (1 + rest), with `half` a power of two. NaN comes out in `rest`.
template <class V>
CG_INLINE void split_exp(V x, Real most, V& half, V& rest) {
  constexpr Real kRounder = 12582912;         // 1.5 * 2^23: adding it leaves the nearest integer in the low bits
  x = x < Real(-87.5) ? splat<V>(-87.5) : x;  // where `half` has become 0
  x = x > most ? splat<V>(most) : x;
  const V shifted = x * Real(1.4426950408889634) + kRounder, n = shifted - kRounder;
  const V r = x - n * Real(0.693359375) + n * Real(2.1219444005469058e-4);  // ln 2, in an exact and a small part
  half = (V)((((MaskOf<V>)shifted + 126) & 255) << 23);
  rest = V{};
  CG_UNROLL for (int factorial = 5040, term = 7; term > 0; factorial /= term--) rest = (rest + Real(1) / factorial) * r;
}

template <class V>
CG_INLINE V exp_of(V x) {
  if constexpr (!kIsFloat) return each_lane(x, [](Real each) { return cg::exp_of(each); });
  V half, rest;
  split_exp(x, 89, half, rest);  // which overflows
  return (half + half * rest) * 2;
}

// In float32 it stays finite.
template <class V>
CG_INLINE V expm1_of(V x) {
  if constexpr (!kIsFloat) return each_lane(x, [](Real each) { return cg::expm1_of(each); });
  V half, rest;
  split_exp(x, 88, half, rest);
  return 2 * half * rest + (2 * half - 1);
}

template <class V>
CG_INLINE V tanh_of(V x) {
  if constexpr (!kIsFloat) return each_lane(x, [](Real each) { return cg::tanh_of(each); });
  const V grown = expm1_of(x + x);
  return grown / (grown + 2);
}

// For x from -0.5 to 1: twice the series of atanh(x / (2 + x)).
template <class V>
CG_INLINE V log1p_of(V x) {
  if constexpr (!kIsFloat) return each_lane(x, [](Real each) { return cg::log1p_of(each); });
  const V s = x / (x + 2);
  V series = {};
  CG_UNROLL for (int odd = 15; odd > 0; odd -= 2) series = series * (s * s) + Real(2) / odd;
  return series * s;
}

template <class V>
CG_INLINE V log_of(V x) {
  if constexpr (!kIsFloat) return each_lane(x, [](Real each) { return cg::log_of(each); });
  // x = 2^n * near_one, with the second from 0.75 to 1.5.
  const MaskOf<V> subnormal = x < Real(0x1p-126), bits = (MaskOf<V>)abs_of(subnormal ? x * Real(0x1p23) : x);
  const MaskOf<V> n = (bits - 0x3f400000) >> 23;
  const V near_one = (V)(bits - n * (1 << 23)), infinity = splat<V>(CG_INFINITY);
  const V y = __builtin_convertvector(n - (subnormal & 23), V) * Real(0.6931471805599453) + log1p_of(near_one - 1);
  return x == 0 ? -infinity : x < 0 ? infinity - infinity : x < infinity ? y : x;
}

template <class V>
CG_INLINE V sqrt_of(V x) {
  return each_lane(x, [](Real each) { return cg::sqrt_of(each); });
}

// 1 - exp(-x P(x)), with P a minimax fit that leaves a relative error of 4e-8. From 4 on, it rounds to 1.
template <class V>
CG_INLINE V erf_of(V x) {
  if constexpr (!kIsFloat) return each_lane(x, [](Real each) { return cg::erf_of(each); });
  constexpr Real kFit[] = {4.07077775e-5, -3.80999516e-4, 1.25174333e-3, 2.05720794e-4,
                           -0.0193217195, 0.102814412,    0.636616497,   1.12837921};
  const V size = abs_of(x) > 4 ? splat<V>(4) : abs_of(x);
  V exponent = {};
  CG_UNROLL for (int term = 0; term < 8; ++term) exponent = (exponent - kFit[term]) * size;
  const V negative = expm1_of(exponent);
  return x < 0 ? negative : -negative;
}

// sin(x + kQuarters * pi / 2), by Taylor's series about the nearest multiple of pi / 2.
template <int kQuarters, class V>
CG_INLINE V wave_of(V x) {
  typedef double Doubles __attribute__((vector_size(kWidth<V> * sizeof(double))));
  constexpr Real kRounder = 12582912, kLargest = 1e5;  // beyond which double is too short to take the multiple off
  const MaskOf<V> large = abs_of(x) > kLargest;
  bool any = !kIsFloat;
  CG_UNROLL for (int lane = 0; lane < kWidth<V>; ++lane) any |= large[lane] != 0;
  if (any) return each_lane(x, [](Real each) { return kQuarters ? cg::cos_of(each) : cg::sin_of(each); });
  const V shifted = x * Real(0.6366197723675814) + kRounder;
  const Doubles multiple = __builtin_convertvector(shifted - kRounder, Doubles) * 1.5707963267948966;
  const V r = __builtin_convertvector(__builtin_convertvector(x, Doubles) - multiple, V);
  const MaskOf<V> quarter = (MaskOf<V>)shifted + kQuarters, even = (quarter & 1) == 0;
  V series = splat<V>(1);
  CG_UNROLL for (int n = 10; n > 0; n -= 2) {
    series = 1 - series * (r * r) * (even ? splat<V>(Real(1) / (n * (n + 1))) : splat<V>(Real(1) / (n * (n - 1))));
  }
  series = even ? series * r : series;
  return (quarter & 2) == 0 ? series : -series;
}

template <class V>
CG_INLINE V sin_of(V x) {
  return wave_of<0>(x);
}

template <class V>
CG_INLINE V cos_of(V x) {
  return wave_of<1>(x);
}

template <class V>
CG_INLINE V floor_of(V x) {
  return each_lane(x, [](Real each) { return cg::floor_of(each); });
}

template <class V>
CG_INLINE V pow_of(V x, V exponent) {
  CG_UNROLL for (int lane = 0; lane < kWidth<V>; ++lane) x[lane] = cg::pow_of(x[lane], exponent[lane]);
  return x;
}

}  // namespace
}  // namespace cg

#include "../../../kernels/losses.h"
#include "../../../kernels/random.h"
#include "../../../kernels/tally.h"
#include "../../../kernels/update.h"
