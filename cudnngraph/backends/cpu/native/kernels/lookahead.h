// Fetching what a later phase will touch, a little at a time, while arithmetic keeps the core busy.
#pragma once

#include "winograd_tiles.h"

namespace cg {
namespace {

class Lookahead {
 public:
  static constexpr Index kLine = 64 / sizeof(Real);

  // Squares of tiles in some blocks of a slot, which may be null.
  void add_squares(const Real* slot, const Grid& grid, Index channels, const Tile* tiles, Square Tile::* which,
                   Index count, Sides sides) {
    const Index step = larger(kLine, grid.column_step), lines = (sides.columns * grid.column_step + step - 1) / step;
    add({slot, (channels + kBlock - 1) / kBlock, grid.plane, tiles, which, count, sides.rows, grid.row_step, lines,
         step});
  }

  void add_rows(const Real* start, Index rows, Index row_step, Index length) {
    static constexpr Tile kOrigin = {};
    add({start, rows, row_step, &kOrigin, &Tile::x, 1, 1, 0, (length + 2 * kLine - 2) / kLine, kLine});
  }

  // All that was added is then asked for in this many calls of `advance`.
  void spread_over(Index calls) { per_call_ = left_ / larger<Index>(calls, 1) + 1; }

  void advance() {
    for (credit_ += per_call_; credit_ > 0 && next_ < count_;) {
      const Wish& wish = wishes_[next_];
      const Real* row = wish.start + block_ * wish.plane + (wish.tiles[tile_].*wish.which).corner;
      for (Index i = 0; i < wish.rows; ++i, row += wish.row_step) {
        for (Index j = 0; j < wish.lines; ++j) __builtin_prefetch(row + j * wish.line_step, 0, 2);
      }
      credit_ -= wish.rows * wish.lines;
      if (++tile_ < wish.tile_count) continue;
      tile_ = 0;
      if (++block_ == wish.blocks) block_ = 0, ++next_;
    }
  }

 private:
  struct Wish {
    const Real* start;
    Index blocks, plane;
    const Tile* tiles;
    Square Tile::* which;
    Index tile_count, rows, row_step, lines, line_step;
  };

  void add(const Wish& wish) {
    if (!wish.start || wish.blocks <= 0 || wish.tile_count <= 0) return;
    wishes_[count_++] = wish;
    left_ += wish.blocks * wish.tile_count * wish.rows * wish.lines;
  }

  Wish wishes_[6];
  Index count_ = 0, next_ = 0, block_ = 0, tile_ = 0;
  Index left_ = 0, per_call_ = 0, credit_ = 0;  // lines
};

}  // namespace
}  // namespace cg
