// The batched matrix product.
#pragma once

#include "simd.h"

namespace cg {
namespace {

// The matrices of a slot: one for each sample and head, of that head's channels by the pixels. As in products.py.
struct Matrices {
  Real* data;
  Index plane, channels, pixels;  // `channels` of one head
  Index transposed;

  Index channel(Index head, Index index) const {
    const std::uint64_t number = head * channels + index;
    return number / kBlock * plane + number % kBlock;
  }
  Index row(Index head, Index index) const { return transposed ? index * kBlock : channel(head, index); }
  Index column(Index head, Index index) const { return transposed ? channel(head, index) : index * kBlock; }
  Real* sample(Index number) const { return data + number * pixels * kBlock; }
  // Whether the `count` rows from `first` on start with a whole Pack.
  bool packed(Index head, Index first, Index count) const {
    return !transposed && count >= kBlock && (head * channels + first) % kBlock == 0;
  }
};

// y = alpha a b. An item is a panel of one matrix of y: kVectors registers of rows, by up to kPanel columns.
// Rows of a are packed side by side, and each element of b is broadcast from where it lies.
template <int kVectors>
struct MatMul : Kernel {
  static constexpr int kRows = kVectors * kLanes, kColumns = kRegisters == 32 ? 8 : 6;
  static constexpr int kPanel = 240, kDepth = 128;

  using Kernel::Kernel;
  const Matrices* operands = arg("operands");
  const Matrices a = operands[0], b = operands[1], y = operands[2];
  Index heads = arg("heads"), depth = arg("depth");
  Real alpha = arg("alpha");

  void run(Index item) const override {
    const Index down = (y.channels + kRows - 1) / kRows, across = (y.pixels + kPanel - 1) / kPanel;
    const Index top = item % down * kRows, left = item / down % across * kPanel;
    const Index head = item / down / across % heads, sample = item / down / across / heads;
    const Index rows = smaller<Index>(kRows, y.channels - top), columns = smaller<Index>(kPanel, y.pixels - left);
    alignas(64) Real sums[kPanel][kRows], packed[kDepth][kRows];
    Index b_rows[kDepth];
    for (Index first = 0; first < depth; first += kDepth) {
      const Index count = smaller<Index>(kDepth, depth - first);
      pack(a.sample(sample), head, top, rows, first, count, packed);
      for (Index k = 0; k < count; ++k) b_rows[k] = b.row(head, first + k);
      for (Index column = 0; column < columns; column += kColumns) {
        const Real* b_columns[kColumns];
        CG_UNROLL for (int j = 0; j < kColumns; ++j) {
          b_columns[j] = b.sample(sample) + b.column(head, left + smaller(column + j, columns - 1));
        }
        multiply(packed, b_columns, b_rows, count, first > 0, sums + column);
      }
    }
    deliver(y.sample(sample) + left * kBlock, head, top, rows, columns, sums);
  }

  void pack(const Real* from, Index head, Index top, Index rows, Index first, Index count, Real (*to)[kRows]) const {
    for (Index r = 0; r < kRows;) {
      const Real* const row = from + a.row(head, top + smaller(r, rows - 1));
      if (a.packed(head, top + r, rows - r)) {
        for (Index k = 0; k < count; ++k) store(to[k] + r, load<Pack>(row + (first + k) * kBlock));
        r += kBlock;
      } else if (a.transposed && a.channels % kBlock == 0 && rows - r >= kBlock) {
        for (Index k = 0; k < count; k += kBlock) {
          Pack square[kBlock];
          CG_UNROLL for (int i = 0; i < kBlock; ++i) square[i] =
              load<Pack>(row + a.column(head, first + k) + i * kBlock);
          transpose(square);
          CG_UNROLL for (int i = 0; i < kBlock; ++i) store(to[k + i] + r, square[i]);
        }
        r += kBlock;
      } else {
        for (Index k = 0; k < count; ++k) to[k][r] = r < rows ? row[a.column(head, first + k)] : 0;
        ++r;
      }
    }
  }

  CG_INLINE void multiply(const Real (*packed)[kRows], const Real* const (&b_columns)[kColumns], const Index* b_rows,
                          Index count, bool adds, Real (*sums)[kRows]) {
    Wide tile[kColumns][kVectors] = {};
    for (Index k = 0; k < count; ++k) {
      CG_UNROLL for (int j = 0; j < kColumns; ++j) {
        const Wide factor = splat<Wide>(b_columns[j][b_rows[k]]);
        CG_UNROLL for (int v = 0; v < kVectors; ++v) tile[j][v] += load<Wide>(packed[k] + v * kLanes) * factor;
      }
    }
    CG_UNROLL for (int j = 0; j < kColumns; ++j) {
      CG_UNROLL for (int v = 0; v < kVectors; ++v) {
        Real* const sum = sums[j] + v * kLanes;
        store(sum, adds ? load<Wide>(sum) + tile[j][v] : tile[j][v]);
      }
    }
  }

  void deliver(Real* to, Index head, Index top, Index rows, Index columns, const Real (*sums)[kRows]) const {
    const bool is_last = head == heads - 1 && top + rows == y.channels;
    const Index spare = is_last ? (kBlock - heads * y.channels % kBlock) % kBlock : 0;
    for (Index r = 0; r < rows + spare;) {
      Real* const row = to + y.row(head, top + r);
      if (y.packed(head, top + r, rows - r)) {
        for (Index j = 0; j < columns; ++j) store(row + j * kBlock, load<Pack>(sums[j] + r) * alpha);
        r += kBlock;
      } else {
        for (Index j = 0; j < columns; ++j) row[j * kBlock] = r < rows ? sums[j][r] * alpha : 0;
        ++r;
      }
    }
  }
};

}  // namespace
}  // namespace cg
