// Listing the lines that a later phase will touch, for the matrix products to fetch while they keep the core busy.
#pragma once

#include "panels.h"
#include "winograd_tiles.h"

namespace cg {
namespace {

class Lookahead {
 public:
  // Squares of tiles, in the first blocks of a slot.
  void add_squares(const Real* slot, const Grid& grid, Index channels, const Tile* tiles, Square Tile::* which,
                   Index count, Sides sides) {
    Wish* wish = add(slot, (channels + kBlock - 1) / kBlock, grid.plane, tiles, which, count);
    for (Index i = 0; wish && i < sides.rows; ++i) {
      for (Index at = 0; at < sides.columns * grid.column_step; at += larger(kLine, grid.column_step)) {
        add_line(*wish, i * grid.row_step + at);
      }
    }
  }

  // Rows of a dense array; of long ones only the start, from which the hardware takes over.
  void add_rows(const Real* start, Index rows, Index row_step, Index length) {
    static constexpr Tile kOrigin = {};
    Wish* wish = add(start, rows, row_step, &kOrigin, &Tile::x, 1);
    for (Index at = 0; wish && at < smaller(length + kLine - 1, kMostLines * kLine); at += kLine) add_line(*wish, at);
  }

  // All that was added is then handed out in this many calls of `errands`.
  void spread_over(Index calls) { per_call_ = smaller(total_ / larger<Index>(calls, 1) + 1, kMostAtOnce); }

  // For a product of that many steps. What it has no time for is fetched here.
  Errands errands(Index steps, Index ahead) {
    typedef Index Several __attribute__((vector_size(kVectorBytes), aligned(sizeof(Index)), may_alias));
    Index count = 0;
    for (const Index wanted = credit_ + per_call_; count < wanted && next_ < count_;) {
      const Wish& wish = wishes_[next_];
      const Index corner = Index(wish.start + block_ * wish.plane + (wish.tiles[tile_].*wish.which).corner);
      for (Index i = 0, lines = wish.line_count; i < lines; i += kVectorBytes / sizeof(Index)) {
        *reinterpret_cast<Several*>(lines_ + count + i) = *reinterpret_cast<const Several*>(wish.bytes + i) + corner;
      }
      count += wish.line_count;
      if (++tile_ < wish.tile_count) continue;
      tile_ = 0;
      if (++block_ == wish.blocks) block_ = 0, ++next_;
    }
    credit_ += per_call_ - count;
    for (; count > steps; --count) __builtin_prefetch(lines_[count - 1], 0, 2);
    return {lines_, lines_ + count, ahead};
  }

 private:
  static constexpr Index kLine = 64 / sizeof(Real), kMostLines = Sides::kMostArea, kMostAtOnce = 256;

  struct Wish {
    const Real* start;
    Index blocks, plane;
    const Tile* tiles;
    Square Tile::* which;
    Index tile_count, line_count, bytes[kMostLines];  // from a corner to each line
  };

  Wish* add(const Real* start, Index blocks, Index plane, const Tile* tiles, Square Tile::* which, Index count) {
    if (blocks <= 0 || count <= 0) return nullptr;
    Wish& wish = wishes_[count_++];
    wish.start = start, wish.blocks = blocks, wish.plane = plane;
    wish.tiles = tiles, wish.which = which, wish.tile_count = count, wish.line_count = 0;
    return &wish;
  }

  void add_line(Wish& wish, Index at) {
    wish.bytes[wish.line_count++] = at * sizeof(Real), total_ += wish.blocks * wish.tile_count;
  }

  const Real* lines_[kMostAtOnce + kMostLines];
  Wish wishes_[4];
  Index count_ = 0, next_ = 0, block_ = 0, tile_ = 0;
  Index total_ = 0, per_call_ = 0, credit_ = 0;  // lines
};

}  // namespace
}  // namespace cg
