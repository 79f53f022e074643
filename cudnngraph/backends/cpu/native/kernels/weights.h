// Weights on their way into and out of the packed order.
#pragma once

#include "bfloat16.h"
#include "vector_math.h"

namespace cg {
namespace {

// to = alpha * result + beta * to. Beta 0 does not read, since the old value may be NaN.
struct Output {
  Real* to;
  double alpha, beta;

  void put(Index at, double result) const { to[at] = alpha * result + (beta == 0 ? 0 : beta * to[at]); }
};

// Rows of a dense parameter, cut into patches of `width` columns. A patch goes to the packed positions that one of a
// few patterns gives, counted from its own start.
struct Piece {
  struct Patch {
    std::int32_t start, pattern;
  };
  Output dense;
  const std::int32_t* patterns;
  const Patch* patches;
  Index rows, columns, width;

  // Calls `visit(dense position, packed position)`.
  template <class Visit>
  void each(Visit visit) const {
    const Patch* patch = patches;
    for (Index first = 0; first < columns; first += width, ++patch) {
      const Index count = smaller(width, columns - first), start = patch->start;
      const std::int32_t* pattern = patterns + patch->pattern;
      for (Index row = 0; row < rows; ++row, pattern += width) {
        CG_UNROLL_4 for (Index i = 0; i < count; ++i) visit(row * columns + first + i, start + pattern[i]);
      }
    }
  }
};

// Positions that no weight goes to stay zero for good. Words of 16 bits are bfloat16. An item is a piece.
template <class Stored>
struct PackWeights : Kernel {
  using Kernel::Kernel;
  const Piece* pieces = arg("pieces");
  Stored* packed = arg("packed");

  void run(Index item) const override {
    const Piece piece = pieces[item];
    piece.each([to = packed, from = piece.dense.to](Index dense, Index place) {
      if constexpr (sizeof(Stored) == 2) {
        to[place] = rounded<std::uint32_t>(float(from[dense])) >> 16;
      } else {
        to[place] = from[dense];
      }
    });
  }
};

// Adds the other copies of a packed gradient to the first, in a fixed order.
struct SumCopies : Kernel {
  using Kernel::Kernel;
  Real* packed = arg("packed");
  const Real* others = arg("others");
  Index other_count = arg("other_count");
  Index size = arg("size");
  Index chunk = arg("chunk");

  void run(Index item) const override {
    for (Index i = item * chunk; i < smaller(item * chunk + chunk, size); i += kBlock) {
      Pack sum = load<Pack>(packed + i);
      for (Index other = 0; other < other_count; ++other) sum += load<Pack>(others + other * size + i);
      store(packed + i, sum);
    }
  }
};

struct UnpackGradients : Kernel {
  using Kernel::Kernel;
  const Piece* pieces = arg("pieces");
  const Real* packed = arg("packed");

  void run(Index item) const override {
    const Piece piece = pieces[item];
    const Real *const from = packed, alpha = piece.dense.alpha;
    if (piece.dense.beta == 0) {
      piece.each([&](Index dense, Index place) { piece.dense.to[dense] = alpha * from[place]; });
    } else {
      piece.each([&](Index dense, Index place) { piece.dense.put(dense, from[place]); });
    }
  }
};

}  // namespace
}  // namespace cg
