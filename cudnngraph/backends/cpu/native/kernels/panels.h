// Matrix products of small packed panels, and the transposition that takes dense weights to and from them.
#pragma once

#include "simd.h"

namespace cg {
namespace {

// A stretch of the summed axis.
struct Stretch {
  Index a, b, depth;  // where it starts in a, and in b if that were one register wide; its length
};

// What a product fetches on the way, a line at each step, where that costs nothing.
struct Errands {
  const Real *const *first, *const *end;
  Index ahead;  // from a to the next product's
};

// c[row] = the sum over steps of a[row * kRowStep + step * kStep] * b[step], plus c[row] if it `adds`.
// A row of b or c is `kVectors` registers.
template <int kRowStep, int kStep, int kRows, int kVectors>
void multiply_panels(const Real* a, const Stretch* stretch, const Stretch* end, const Real* b, Real* c, bool adds,
                     const Errands& errands) {
  const Real *const *line = errands.first, *const *const last_line = errands.end;
  Wide sums[kRows * kVectors];
  CG_UNROLL for (int i = 0; i < kRows * kVectors; ++i) sums[i] = Wide{};
  for (int i = 0; adds && i < kRows * kVectors; ++i) __builtin_prefetch(c + i * kLanes);
  for (; stretch != end; ++stretch) {
    const Real *from = a + stretch->a, *row_of_b = b + stretch->b * kVectors;
    const Real* coming = from + errands.ahead;
    for (const Real* last = from + stretch->depth * kStep; from != last; from += kStep, row_of_b += kVectors * kLanes) {
      if (line != last_line) __builtin_prefetch(*line++, 0, 2);
      __builtin_prefetch(coming, 0, 2), coming += kLanes;
      Wide factors[kVectors];
      CG_UNROLL for (int v = 0; v < kVectors; ++v) factors[v] = load<Wide>(row_of_b + v * kLanes);
      CG_UNROLL for (int row = 0; row < kRows; ++row) {
        CG_UNROLL for (int v = 0; v < kVectors; ++v) sums[row * kVectors + v] += factors[v] * from[row * kRowStep];
      }
    }
  }
  if (adds) {
    CG_UNROLL for (int i = 0; i < kRows * kVectors; ++i) sums[i] += load<Wide>(c + i * kLanes);
  }
  CG_UNROLL for (int i = 0; i < kRows * kVectors; ++i) store(c + i * kLanes, sums[i]);
}

// Where a is (tiles, kLanes channels), the rows are either its tiles or its channels.
struct Panels {
  using Multiply = decltype(&multiply_panels<1, 1, 1, 1>);
  static constexpr int kMostTiles = 24, kMostVectors = kRegisters == 32 ? 4 : 3;

  int tiles, channels;           // rows at once
  Multiply by_tile[kMostTiles];  // for each count of them
  Multiply by_channel;
};

template <int kVectors, int... kRow>
constexpr Panels panels_of(std::integer_sequence<int, kRow...>) {
  constexpr int kMost = kRegisters * 3 / 4 / kVectors, kTiles = smaller(kMost, Panels::kMostTiles);
  constexpr int kChannels = smaller(kLanes, kMost >= 16 ? 16 : kMost >= 8 ? 8 : 4);
  return {kTiles,
          kChannels,
          {multiply_panels<kLanes, 1, smaller(kRow + 1, kTiles), kVectors>...},
          multiply_panels<1, kLanes, kChannels, kVectors>};
}

CG_INLINE const Panels& panels_for(Index vectors) {
  constexpr std::make_integer_sequence<int, Panels::kMostTiles> rows;
  static constexpr Panels kAll[] = {panels_of<1>(rows), panels_of<2>(rows), panels_of<3>(rows),
                                    panels_of<Panels::kMostVectors>(rows)};
  return kAll[vectors - 1];
}

// Register j of `to` gets element j of each of `rows` rows, then zeros. It is filled up to a multiple of kLanes.
inline void rows_to_registers(const Real* from, Index row_step, Index rows, Index count, Real* to) {
  if (row_step == 1 && count == 1) return store(to, load_some<Wide>(from, rows));
  for (Index j = 0; j < count; j += kLanes) {
    Wide square[kLanes];
    CG_UNROLL for (int row = 0; row < kLanes; ++row) square[row] =
        row < rows ? load_some<Wide>(from + row * row_step + j, count - j) : Wide{};
    transpose(square);
    CG_UNROLL for (int i = 0; i < kLanes; ++i) store(to + (j + i) * kLanes, square[i]);
  }
}

// The other way: to = alpha * from + beta * to. Beta 0 does not read.
inline void registers_to_rows(const Real* from, Index row_step, Index rows, Index count, Real* to, Real alpha,
                              Real beta) {
  const auto put = [=](Real* at, Wide v, Index some) {
    store_some(at, v * alpha + (beta == 0 ? Wide{} : load_some<Wide>(at, some) * beta), some);
  };
  if (row_step == 1 && count == 1) return put(to, load<Wide>(from), rows);
  for (Index j = 0; j < count; j += kLanes) {
    Wide square[kLanes];
    CG_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load<Wide>(from + (j + i) * kLanes);
    transpose(square);
    for (Index row = 0; row < rows; ++row) put(to + row * row_step + j, square[row], count - j);
  }
}

}  // namespace
}  // namespace cg
