// Winograd's F(m, r) along one axis: m outputs of r taps from m + r - 1 multiplications, y = A'[(G w) * (B' x)].
// A and G evaluate a polynomial at that many points, and B' holds Lagrange's polynomials for them.
#pragma once

#include "simd.h"

namespace cg {
namespace {

// The points are 0, if their count is even; then pairs a, -a; then infinity. One point alone changes nothing.
// More than 8 would cost too much of float32's precision.
constexpr int kMostPoints = 8;
constexpr double kPairs[] = {1, 2, 0.5};

constexpr double power(double base, int exponent) { return exponent ? base * power(base, exponent - 1) : 1; }

template <int kCount>
struct Points {
  static constexpr int kZero = 1 - kCount % 2, kPairCount = (kCount - 1) / 2;

  // Row i is the product of (t - a * a) over all pairs but pair i, lowest power first. The last row leaves none out.
  double products[kPairCount + 1][kPairCount + 1] = {};
  double scales[kCount] = {};  // what brings each of Lagrange's polynomials to 1 at its own point
  double powers[kPairCount + 1][kMostPoints] = {};

  constexpr Points() {
    for (int row = 0; row <= kPairCount; ++row) {
      double* product = products[row];
      product[0] = 1;
      for (int pair = 0; pair < kPairCount; ++pair) {
        for (int j = kPairCount; pair != row && j >= 0; --j)
          product[j] = (j ? product[j - 1] : 0) - product[j] * power(kPairs[pair], 2);
      }
    }
    for (int pair = 0; pair < kPairCount; ++pair) {
      double a = kPairs[pair], value = 0;
      for (int j = 0; j < kPairCount; ++j) value += products[pair][j] * power(a, 2 * j);
      for (int j = 0; j < kMostPoints; ++j) powers[pair][j] = power(a, j);
      scales[kZero + 2 * pair] = 1 / (2 * a * value * power(a, kZero));
      scales[kZero + 2 * pair + 1] = 1 / (-2 * a * value * power(-a, kZero));
    }
    scales[0] = kZero ? 1 / products[kPairCount][0] : scales[0];
    scales[kCount - 1] = 1;
  }
};

template <int kCount>
struct Interpolation {  // B'
  static constexpr int kIn = kCount, kOut = kCount, kZero = Points<kCount>::kZero, kTop = Points<kCount>::kPairCount;
  static constexpr Points<kCount> kPoints{};

  CG_INLINE Wide with_every_other(const Wide* x, int row) {
    const int degree = row == kTop ? kTop : kTop - 1;
    Wide sum = x[2 * degree];
    CG_UNROLL for (int j = 0; j < degree; ++j) sum += x[2 * j] * Real(kPoints.products[row][j]);
    return sum;
  }

  CG_INLINE void apply(const Wide* x, Wide* v) {
    if (kZero) v[0] = with_every_other(x, kTop);
    CG_UNROLL for (int pair = 0; pair < kTop; ++pair) {
      const Wide high = with_every_other(x + kZero + 1, pair), low = with_every_other(x + kZero, pair);
      v[kZero + 2 * pair] = high + low * Real(kPairs[pair]), v[kZero + 2 * pair + 1] = high - low * Real(kPairs[pair]);
    }
    v[kCount - 1] = with_every_other(x + kZero, kTop);
  }
};

template <int kTerms, int kCount, bool kScaled>
struct Evaluation {  // A; or, scaled, G
  static constexpr int kIn = kTerms, kOut = kCount, kZero = Points<kCount>::kZero;
  static constexpr Points<kCount> kPoints{};

  CG_INLINE void apply(const Wide* terms, Wide* v) {
    v[0] = terms[0], v[kCount - 1] = terms[kTerms - 1];
    CG_UNROLL for (int pair = 0; pair < kPoints.kPairCount; ++pair) {
      Wide even = terms[0], odd = terms[1];
      CG_UNROLL for (int j = 2; j < kTerms; ++j)(j % 2 ? odd : even) += terms[j] * Real(kPoints.powers[pair][j & ~1]);
      v[kZero + 2 * pair] = even + odd * Real(kPairs[pair]), v[kZero + 2 * pair + 1] = even - odd * Real(kPairs[pair]);
    }
    CG_UNROLL for (int point = 0; point < kCount; ++point) v[point] *= Real(kScaled ? kPoints.scales[point] : 1);
  }
};

template <int kTerms, int kCount, bool kScaled>
struct Summation {  // the transpose of an Evaluation
  static constexpr int kIn = kCount, kOut = kTerms, kZero = Points<kCount>::kZero;
  static constexpr Points<kCount> kPoints{};

  CG_INLINE void apply(const Wide* values, Wide* terms) {
    Wide v[kCount];
    CG_UNROLL for (int point = 0; point < kCount; ++point) v[point] =
        values[point] * Real(kScaled ? kPoints.scales[point] : 1);
    CG_UNROLL for (int j = 0; j < kTerms; ++j) {
      Wide sum = j == kTerms - 1 ? v[kCount - 1] : j == 0 && kZero ? v[0] : -Wide{};  // adding -0 costs nothing
      CG_UNROLL for (int pair = 0; pair < kPoints.kPairCount; ++pair) {
        const Wide plus = v[kZero + 2 * pair], minus = v[kZero + 2 * pair + 1];
        sum += (j % 2 ? plus - minus : plus + minus) * Real(kPoints.powers[pair][j]);
      }
      terms[j] = sum;
    }
  }
};

// Along both axes of a square, whose elements `get(row, column)` gives and `put(row, column, value)` takes.
template <class Down, class Across, class Get, class Put>
CG_INLINE void transform(Get get, Put put) {
  Wide half[Down::kIn][Across::kOut], in[kMostPoints], out[kMostPoints];
  CG_UNROLL for (int row = 0; row < Down::kIn; ++row) {
    CG_UNROLL for (int column = 0; column < Across::kIn; ++column) in[column] = get(row, column);
    Across::apply(in, half[row]);
  }
  CG_UNROLL for (int column = 0; column < Across::kOut; ++column) {
    CG_UNROLL for (int row = 0; row < Down::kIn; ++row) in[row] = half[row][column];
    Down::apply(in, out);
    CG_UNROLL for (int row = 0; row < Down::kOut; ++row) put(row, column, out[row]);
  }
}

// Points lie `step` apart, column by column.

// From a square of pixels, whose register of channels starts in `from` and goes on in `next`.
template <class Down, class Across>
void pixels_to_points(const Real* from, const Real* next, Index row_step, Index column_step, Real* to, Index step) {
  transform<Down, Across>(
      [&](int i, int j) {
        const Index at = i * row_step + j * column_step;
        return across_blocks(from + at, next + at, Lanes<Wide>{});
      },
      [&](int, int, Wide v) { store(to, v), to += step; });
}

// Between points and the registers of a square, row by row. `places` says where each of those lies.
template <class Down, class Across>
void square_to_points(const Real* square, const Index* places, Real* to, Index step) {
  transform<Down, Across>([&](int i, int j) { return load<Wide>(square + places[i * Across::kIn + j]); },
                          [&](int, int, Wide v) { store(to, v), to += step; });
}

template <class Down, class Across>
void points_to_square(const Real* from, Index step, Real* square, const Index* places) {
  transform<Across, Down>([&](int, int) { return load<Wide>((from += step) - step); },
                          [&](int j, int i, Wide v) { store(square + places[i * Across::kOut + j], v); });
}

struct Sides {
  int rows, columns;
  int area() const { return rows * columns; }
  std::uint64_t all() const { return ~std::uint64_t{} >> (64 - area()); }  // a bit for each
};

struct Scheme {
  Sides outputs, taps, points;
  int sum_point;  // (1, 1), where a polynomial is the sum of its terms
  decltype(&pixels_to_points<Interpolation<1>, Interpolation<1>>) inputs, gradients;
  decltype(&square_to_points<Interpolation<1>, Interpolation<1>>) filters;
  decltype(&points_to_square<Interpolation<1>, Interpolation<1>>) results, filter_gradients;
};

// Along the columns; and along the rows too, if it is `kSquare`.
template <int kOutputs, int kTaps, bool kSquare>
constexpr Scheme scheme_of() {
  constexpr int m = kOutputs, r = kTaps, n = m + r - 1, M = kSquare ? m : 1, R = kSquare ? r : 1, N = M + R - 1;
  return {{M, m},
          {R, r},
          {N, n},
          Points<n>::kZero * N + Points<N>::kZero,
          pixels_to_points<Interpolation<N>, Interpolation<n>>,
          pixels_to_points<Evaluation<M, N, false>, Evaluation<m, n, false>>,
          square_to_points<Evaluation<R, N, true>, Evaluation<r, n, true>>,
          points_to_square<Summation<M, N, false>, Summation<m, n, false>>,
          points_to_square<Summation<R, N, true>, Summation<r, n, true>>};
}

// In the order of SCHEMES, in tiling.py.
constexpr Scheme kSchemes[] = {scheme_of<4, 3, true>(), scheme_of<6, 3, true>(),  scheme_of<4, 4, true>(),
                               scheme_of<4, 5, true>(), scheme_of<6, 3, false>(), scheme_of<4, 4, false>(),
                               scheme_of<4, 5, false>()};

}  // namespace
}  // namespace cg
