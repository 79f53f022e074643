// The transforms of Winograd's F(4x4, 3x3), on squares of vectors.
#pragma once

#include "simd.h"

namespace cg {
namespace {

constexpr int kPoints = 36;

// The matrices, each applied along one axis. They come from the points 0, 1, -1, 2, -2 and infinity.

struct InputTransform {  // B'
  static constexpr int kIn = 6, kOut = 6;
  template <class V>
  CG_INLINE void apply(const V* d, V* v) {
    const V even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1], wide_even = d[4] - d[2], wide_odd = d[3] - d[1];
    v[0] = 4 * d[0] - 5 * d[2] + d[4], v[1] = even + odd, v[2] = even - odd;
    v[3] = wide_even + 2 * wide_odd, v[4] = wide_even - 2 * wide_odd, v[5] = 4 * d[1] - 5 * d[3] + d[5];
  }
};

struct OutputTransform {  // A'
  static constexpr int kIn = 6, kOut = 4;
  template <class V>
  CG_INLINE void apply(const V* m, V* y) {
    const V even = m[1] + m[2], odd = m[1] - m[2], wide_even = m[3] + m[4], wide_odd = m[3] - m[4];
    y[0] = m[0] + even + wide_even, y[1] = odd + 2 * wide_odd;
    y[2] = even + 4 * wide_even, y[3] = odd + 8 * wide_odd + m[5];
  }
};

struct GradientTransform {  // A
  static constexpr int kIn = 4, kOut = 6;
  template <class V>
  CG_INLINE void apply(const V* y, V* m) {
    const V even = y[0] + y[2], odd = y[1] + y[3], wide_even = y[0] + 4 * y[2], wide_odd = y[1] + 4 * y[3];
    m[0] = y[0], m[1] = even + odd, m[2] = even - odd;
    m[3] = wide_even + 2 * wide_odd, m[4] = wide_even - 2 * wide_odd, m[5] = y[3];
  }
};

constexpr Real kSixth = Real(1) / 6;

struct FilterTransform {  // G
  static constexpr int kIn = 3, kOut = 6;
  template <class V>
  CG_INLINE void apply(const V* w, V* u) {
    const V even = w[0] + w[2], wide_even = w[0] / 4 + w[2], wide_odd = w[1] / 2;
    u[0] = w[0] / 4, u[1] = (even + w[1]) * -kSixth, u[2] = (even - w[1]) * -kSixth;
    u[3] = (wide_even + wide_odd) * kSixth, u[4] = (wide_even - wide_odd) * kSixth, u[5] = w[2];
  }
};

struct FilterGradientTransform {  // G'
  static constexpr int kIn = 6, kOut = 3;
  template <class V>
  CG_INLINE void apply(const V* u, V* w) {
    const V even = u[1] + u[2], odd = u[1] - u[2], wide_even = u[3] + u[4], wide_odd = u[3] - u[4];
    w[0] = u[0] / 4 + (wide_even / 4 - even) * kSixth;
    w[1] = (wide_odd / 2 - odd) * kSixth;
    w[2] = (wide_even - even) * kSixth + u[5];
  }
};

// Along both axes of a square, whose elements `get(row, column)` gives and `put(row, column, value)` takes.
template <class Transform, class Get, class Put>
CG_INLINE void transform(Get get, Put put) {
  using V = decltype(get(0, 0));
  V across[Transform::kIn][Transform::kOut], in[Transform::kIn], out[Transform::kOut];
  CG_UNROLL for (int row = 0; row < Transform::kIn; ++row) {
    CG_UNROLL for (int column = 0; column < Transform::kIn; ++column) in[column] = get(row, column);
    Transform::apply(in, across[row]);
  }
  CG_UNROLL for (int column = 0; column < Transform::kOut; ++column) {
    CG_UNROLL for (int row = 0; row < Transform::kIn; ++row) in[row] = across[row][column];
    Transform::apply(in, out);
    CG_UNROLL for (int row = 0; row < Transform::kOut; ++row) put(row, column, out[row]);
  }
}

}  // namespace
}  // namespace cg
