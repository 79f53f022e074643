// Winograd's F(m, r) along one axis: m outputs of r taps from m + r - 1 multiplications, y = A'[(G w) * (B' x)].
// A and G evaluate a polynomial at that many points, and B' holds Lagrange's polynomials for them.
#pragma once

#include "simd.h"

namespace cg {
namespace {

// The points are 0, if their count is even; then pairs a, -a; then infinity.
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

template <int kCount>
struct Unchanged {
  static constexpr int kIn = kCount, kOut = kCount;

  CG_INLINE void apply(const Wide* from, Wide* to) { CG_UNROLL for (int i = 0; i < kCount; ++i) to[i] = from[i]; }
};

// With one tap there is nothing to save. The points are then the pixels, and all have the same weight.
template <int kOutputs, int kTaps, int kCount = kOutputs + kTaps - 1>
struct Transforms {
  static constexpr int kSumPoint = Points<kCount>::kZero;  // 1, where a polynomial is the sum of its terms
  using Inputs = Interpolation<kCount>;
  using Gradients = Evaluation<kOutputs, kCount, false>;
  using Results = Summation<kOutputs, kCount, false>;
  using Filters = Evaluation<kTaps, kCount, true>;
  using FilterGradients = Summation<kTaps, kCount, true>;
};

template <int kOutputs>
struct Transforms<kOutputs, 1, kOutputs> {
  static constexpr int kSumPoint = 0;
  using Inputs = Unchanged<kOutputs>;
  using Gradients = Inputs;
  using Results = Inputs;
  using Filters = Unchanged<1>;
  using FilterGradients = Filters;
};

// Along both axes of a square, whose elements `get(row, column)` gives and `put(row, column, value)` takes.
template <class Down, class Across, class Get, class Put>
CG_INLINE void transform(Get get, Put put) {
  Wide half[Down::kIn][Across::kOut], row_in[Across::kIn], column_in[Down::kIn], out[Down::kOut];
  CG_UNROLL_OUTER for (int row = 0; row < Down::kIn; ++row) {
    CG_UNROLL for (int column = 0; column < Across::kIn; ++column) row_in[column] = get(row, column);
    Across::apply(row_in, half[row]);
  }
  CG_UNROLL_OUTER for (int column = 0; column < Across::kOut; ++column) {
    CG_UNROLL for (int row = 0; row < Down::kIn; ++row) column_in[row] = half[row][column];
    Down::apply(column_in, out);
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

// Some squares of registers, and their points.
struct Squares {
  Index count, square_step, points_step;  // from one to the next
  const Index* places;                    // of each register in its square, row by row; negative for none
};

template <class Down, class Across>
void squares_to_points(const Real* square, const Squares& squares, Real* points, Index step) {
  const auto [count, square_step, points_step, places] = squares;
  for (Index n = 0; n < count; ++n, square += square_step, points += points_step) {
    transform<Down, Across>(
        [&, places = places](int i, int j) {
          const Index place = places[i * Across::kIn + j];
          return place < 0 ? Wide{} : load<Wide>(square + place);
        },
        [&, to = points](int, int, Wide v) mutable { store(to, v), to += step; });
  }
}

template <class Down, class Across>
void points_to_squares(const Real* points, Index step, const Squares& squares, Real* square) {
  const auto [count, square_step, points_step, places] = squares;
  for (Index n = 0; n < count; ++n, square += square_step, points += points_step) {
    transform<Across, Down>([&, from = points - step](int, int) mutable { return load<Wide>(from += step); },
                            [&, places = places](int j, int i, Wide v) {
                              if (const Index place = places[i * Across::kOut + j]; place >= 0)
                                store(square + place, v);
                            });
  }
}

struct Sides {
  static constexpr int kMostArea = 64;
  int rows, columns;

  int area() const { return rows * columns; }
  std::uint64_t all() const { return ~std::uint64_t{} >> (kMostArea - area()); }  // a bit for each
};

struct Scheme {
  Sides outputs, taps, points;
  int products, rows;  // the points make that many matrix products, each with that many rows for a tile
  int sum_point;
  decltype(&pixels_to_points<Unchanged<1>, Unchanged<1>>) inputs, gradients;
  decltype(&squares_to_points<Unchanged<1>, Unchanged<1>>) filters;
  decltype(&points_to_squares<Unchanged<1>, Unchanged<1>>) results, filter_gradients;
};

// Along the columns; and along the rows too, if it is `kSquare`.
template <int m, int r, bool kSquare>
constexpr Scheme scheme_of() {
  constexpr int n = m + r - 1, M = kSquare ? m : 1, R = kSquare ? r : 1, N = M + R - 1;
  using Down = Transforms<M, R>;
  using Across = Transforms<m, r>;
  return {{M, m},
          {R, r},
          {N, n},
          r > 1 ? N * n : 1,
          r > 1 ? 1 : N * n,
          Across::kSumPoint * N + Down::kSumPoint,
          pixels_to_points<typename Down::Inputs, typename Across::Inputs>,
          pixels_to_points<typename Down::Gradients, typename Across::Gradients>,
          squares_to_points<typename Down::Filters, typename Across::Filters>,
          points_to_squares<typename Down::Results, typename Across::Results>,
          points_to_squares<typename Down::FilterGradients, typename Across::FilterGradients>};
}

// In the order of SCHEMES, in tiling.py.
constexpr Scheme kSchemes[] = {scheme_of<4, 3, true>(),   scheme_of<6, 3, true>(),  scheme_of<4, 1, true>(),
                               scheme_of<4, 2, true>(),   scheme_of<4, 4, true>(),  scheme_of<4, 5, true>(),
                               scheme_of<16, 1, false>(), scheme_of<6, 2, false>(), scheme_of<6, 3, false>(),
                               scheme_of<4, 4, false>(),  scheme_of<4, 5, false>()};

}  // namespace
}  // namespace cg
