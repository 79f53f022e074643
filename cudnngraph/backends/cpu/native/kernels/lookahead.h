// Fetching what a later phase will touch, a little at a time, while arithmetic keeps the core busy.
#pragma once

#include "panels.h"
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
    add({start, rows, row_step, &kOrigin, &Tile::x, 1, 1, 0,
         smaller<Index>((length + 2 * kLine - 2) / kLine, Sides::kMostArea), kLine});
  }

  // All that was added is then handed out in this many calls of `errands`.
  void spread_over(Index calls) { per_call_ = smaller(left_ / larger<Index>(calls, 1) + 1, kMostAtOnce); }

  // For a product of that many steps. What it has no time for is fetched here.
  Errands errands(Index steps, Index ahead) {
    const Real** end = lines_;
    for (credit_ += per_call_; credit_ > 0 && next_ < count_;) {
      const Wish& wish = wishes_[next_];
      const Real* row = wish.start + block_ * wish.plane + (wish.tiles[tile_].*wish.which).corner;
      for (Index i = 0; i < wish.rows; ++i, row += wish.row_step) {
        for (Index j = 0; j < wish.lines; ++j) *end++ = row + j * wish.line_step;
      }
      credit_ -= wish.rows * wish.lines;
      if (++tile_ < wish.tile_count) continue;
      tile_ = 0;
      if (++block_ == wish.blocks) block_ = 0, ++next_;
    }
    const Real* const* first = lines_;
    while (end - first > steps) __builtin_prefetch(*first++, 0, 2);
    return {first, end, ahead};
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

  static constexpr Index kMostAtOnce = 256;
  const Real* lines_[kMostAtOnce + Sides::kMostArea];
  Wish wishes_[6];
  Index count_ = 0, next_ = 0, block_ = 0, tile_ = 0;
  Index left_ = 0, per_call_ = 0, credit_ = 0;  // lines
};

}  // namespace
}  // namespace cg
