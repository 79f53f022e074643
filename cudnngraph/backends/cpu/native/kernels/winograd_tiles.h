// The tiles of a Winograd convolution, as tiling.py lists them. A stride or dilation sets a tile's pixels apart.
#pragma once

#include "winograd_transforms.h"

namespace cg {
namespace {

struct Square {
  Index corner;          // in a plane
  std::uint64_t inside;  // a bit for each pixel, row by row: the others count as zeros, and are not written
};

struct Tile {
  Square x, y;
};

// How squares lie in a slot.
struct Grid {
  Index plane, row_step, column_step;

  // Calls `each(bit, offset)` for the pixels inside.
  template <class Each>
  void visit(Square square, Sides sides, Each each) const {
    for (int i = 0, bit = 0; i < sides.rows; ++i) {
      for (int j = 0; j < sides.columns; ++j, ++bit) {
        if (square.inside >> bit & 1) each(bit, square.corner + i * row_step + j * column_step);
      }
    }
  }

  // The points of one square of each tile, for the register of `channels` that starts in `from`.
  void to_points(decltype(Scheme::inputs) convert, Sides sides, const Real* from, Index channels, const Tile* tiles,
                 Square Tile::* which, Index count, Real* to, Index tile_step, Index point_step) const {
    const Real* const next = channels > kBlock ? from + plane : from;
    for (Index t = 0; t < count; ++t, to += tile_step) {
      const Square square = tiles[t].*which;
      if (square.inside == sides.all()) {
        convert(from + square.corner, next + square.corner, row_step, column_step, to, point_step);
        continue;
      }
      alignas(64) Real padded[Sides::kMostArea * kLanes];
      for (int i = 0, bit = 0; i < sides.rows; ++i) {
        Index at = square.corner + i * row_step;
        for (int j = 0; j < sides.columns; ++j, ++bit, at += column_step) {
          const Wide pixel = square.inside >> bit & 1 ? across_blocks(from + at, next + at, Lanes<Wide>{}) : Wide{};
          store(padded + bit * kLanes, pixel);
        }
      }
      convert(padded, padded + kBlock, sides.columns * kLanes, kLanes, to, point_step);
    }
  }
};

// For a region convolution, two launches list the tiles that have an active pixel. An item is a chunk of them.
struct FlagTiles : Kernel {
  using Kernel::Kernel;
  const Scheme& scheme = kSchemes[Index(arg("scheme"))];
  const Grid* grid = arg("grid");
  const Real* mask = arg("mask");
  const Tile* tiles = arg("tiles");
  Tile* listed = arg("listed");
  Index count = arg("count"), chunk = arg("chunk");

  void run(Index item) const override {
    for (Index t = item * chunk; t < smaller(item * chunk + chunk, count); ++t) {
      std::uint64_t active = 0;
      const auto note = [&active, flags = mask](int bit, Index at) { active |= std::uint64_t(flags[at] != 0) << bit; };
      grid->visit(tiles[t].y, scheme.outputs, note);
      listed[t] = {tiles[t].x, {tiles[t].y.corner, active}};
    }
  }
};

struct ListTiles : Kernel {
  using Kernel::Kernel;
  Tile* listed = arg("listed");
  Index *found = arg("found"), count = arg("count");

  void run(Index) const override {
    Index kept = 0;
    for (Index t = 0; t < count; ++t) {
      if (listed[t].y.inside) listed[kept++] = listed[t];
    }
    *found = kept;
  }
};

}  // namespace
}  // namespace cg
