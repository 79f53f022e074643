// Winograd's F(4x4, 3x3): 36 multiplications for 16 outputs, in place of 144. y = A'[(G w G') * (B' x B)]A, where
// the product at each of the 36 points is a 1x1 convolution over tiles, done by the tiles of direct convolution.
// A dilated layer is several plain ones, interleaved: a tile's pixels are then `dilation` apart.
#pragma once

#include "finish.h"
#include "tiles.h"
#include "winograd_transforms.h"

namespace cg {
namespace {

// Between packed weights, (9, size), and their transforms, (36, size). An item is a chunk of `size`.
struct FilterKernel : Kernel {
  using Kernel::Kernel;
  Real *filters = arg("filters"), *points = arg("points");
  Index size = arg("size"), chunk = arg("chunk");
};

struct WinogradFilters : FilterKernel {
  using FilterKernel::FilterKernel;

  void run(Index item) const override {
    for (Index i = item * chunk; i < smaller(item * chunk + chunk, size); i += kLanes) {
      transform<FilterTransform>(
          [&](int row, int column) { return load<Wide>(filters + (row * 3 + column) * size + i); },
          [&](int row, int column, Wide u) { store(points + (row * 6 + column) * size + i, u); });
    }
  }
};

struct WinogradFilterGradients : FilterKernel {
  using FilterKernel::FilterKernel;
  Index copies = arg("copies");

  void run(Index item) const override {
    for (Index i = item * chunk; i < smaller(item * chunk + chunk, size); i += kLanes) {
      const auto sum_of_copies = [&](int row, int column) {
        Wide sum = {};
        for (Index copy = 0; copy < copies; ++copy)
          sum += load<Wide>(points + (copy * kPoints + row * 6 + column) * size + i);
        return sum;
      };
      transform<FilterGradientTransform>(
          sum_of_copies, [&](int row, int column, Wide w) { store(filters + (row * 3 + column) * size + i, w); });
    }
  }
};

// Output channels that fit one register tile.
struct Strip {
  Index block, shape, first_tap, last_tap;
  Index weights, bias;  // offsets in the packed order
};

// The tiles of one branch, and the memory that a thread transforms a run of them in.
struct Tiling {
  Index x_rows, x_columns, y_rows, y_columns;
  Index row_step, column_step;    // the dilation
  Index row_shift, column_shift;  // from a tile's first output to its first input
  Index x_blocks, x_plane;
  Index per_sample, count, run;  // tiles
  const Index* corners;          // (per_sample, 2): the first output of each
  Index x_point, y_point;        // elements from one point to the next, for a run's inputs and outputs
  Real* scratch;
  Index scratch_size;  // for each thread
  const Real* mask;    // null, or nonzero at the pixels of y that count
  Index* listed;       // with a mask: how many tiles have such a pixel, then their numbers

  static constexpr int kMostRun = 96;
  static constexpr int kAhead = 8 * kBlock;  // two tiles along a row

  // Of a tile's channels at one point: whole registers.
  static Index width(Index blocks) { return (blocks * kBlock + kLanes - 1) / kLanes * kLanes; }

  Index wanted() const { return mask ? listed[0] : count; }
  Index number(Index place) const { return mask ? listed[1 + place] : place; }

  // The offsets of a square's pixels in a plane; negative for those outside it.
  template <int kSide>
  void locate(Index tile, Index rows, Index columns, Index top, Index left, Index (&offsets)[kSide][kSide]) const {
    const Index sample = tile / per_sample, *corner = corners + 2 * (tile - sample * per_sample);
    for (int i = 0; i < kSide; ++i) {
      for (int j = 0; j < kSide; ++j) {
        const Index row = corner[0] + top + i * row_step, column = corner[1] + left + j * column_step;
        const bool inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns);
        offsets[i][j] = inside ? ((sample * rows + row) * columns + column) * kBlock : -1;
      }
    }
  }

  void locate_outputs(Index tile, Index (&offsets)[4][4]) const {
    locate(tile, y_rows, y_columns, 0, 0, offsets);
    for (int i = 0; mask && i < 16; ++i) {
      Index& at = offsets[i / 4][i % 4];
      at = at >= 0 && mask[at] != 0 ? at : -1;
    }
  }

  // to[point][block] = the transform of that square of each block of `from`, with zeros outside.
  template <class Transform>
  static void to_points(const Real* from, Index plane, Index blocks,
                        const Index (&offsets)[Transform::kIn][Transform::kIn], Real* to, Index point) {
    constexpr int kAtOnce = kLanes / kBlock;
    for (Index block = 0; block < blocks; block += kAtOnce, from += kAtOnce * plane, to += kLanes) {
      const Real* next = block + 1 < blocks ? from + plane : from;
      const auto get = [&](int i, int j) {
        const Index at = offsets[i][j];
        if (at < 0) return Wide{};
        if (j % 2 == 0) __builtin_prefetch(from + at + kAhead), __builtin_prefetch(next + at + kAhead);
        return across_blocks(from + at, next + at, Lanes<Wide>{});
      };
      transform<Transform>(get, [&](int i, int j, Wide v) { store(to + (i * 6 + j) * point, v); });
    }
  }

  // Fills points[36][tiles][channels], and says where each tile starts.
  void transform_inputs(const Real* x, Index first, Index tiles, Real* points, Index* starts) const {
    for (Index t = 0; t < tiles; ++t) {
      Index offsets[6][6];
      locate(number(first + t), x_rows, x_columns, row_shift, column_shift, offsets);
      starts[t] = t * width(x_blocks);
      to_points<InputTransform>(x, x_plane, x_blocks, offsets, points + starts[t], x_point);
    }
  }
};

// Two launches list the tiles with an active pixel. An item of the first flags a run of them.
struct FlagTiles : Kernel {
  using Kernel::Kernel;
  const Tiling* tiling = arg("tiling");

  void run(Index item) const override {
    const Tiling t = *tiling;
    for (Index tile = item * t.run; tile < smaller(item * t.run + t.run, t.count); ++tile) {
      Index offsets[4][4], last = -1;
      t.locate_outputs(tile, offsets);
      for (int i = 0; i < 16; ++i) last = larger(last, offsets[i / 4][i % 4]);
      t.listed[1 + tile] = last >= 0;
    }
  }
};

struct ListTiles : Kernel {
  using Kernel::Kernel;
  const Tiling* tiling = arg("tiling");

  void run(Index) const override {
    const Tiling t = *tiling;
    Index found = 0;
    for (Index tile = 0; tile < t.count; ++tile) {
      if (t.listed[1 + tile]) t.listed[++found] = tile;
    }
    t.listed[0] = found;
  }
};

// Forward and data gradient. An item is a run of tiles.
struct WinogradGather : Finisher {
  using Finisher::Finisher;
  const Real *x = arg("x"), *weights = arg("weights");
  Index size = arg("size"), first_block = arg("first_block"), strip_count = arg("strip_count");
  const Tiling* tiling = arg("tiling");
  const Strip* strips = arg("strips");
  const Tap* taps = arg("taps");

  void run_on(int thread, Index item) const override {
    const Tiling t = *tiling;
    const Index first = item * t.run, count = smaller(t.run, t.wanted() - first);
    if (count <= 0) return;
    Real *inputs = t.scratch + thread * t.scratch_size, *sums = inputs + kPoints * t.x_point;
    Index starts[Tiling::kMostRun + kMostStreams] = {};
    t.transform_inputs(x, first, count, inputs, starts);
    for (const Strip* strip = strips; strip != strips + strip_count; ++strip) {
      const Tiles& tiles = tiles_for(strip->shape);
      for (int point = 0; point < kPoints; ++point) {
        for (Index p = 0; p < count; p += tiles.pixels) {
          tiles.gather[size_for(count - p, tiles.pixels)](
              inputs + point * t.x_point, starts + p, taps + strip->first_tap, taps + strip->last_tap,
              weights + point * size + strip->weights, sums + point * t.y_point + p * tiles.outputs);
        }
      }
      for (Index p = 0; p < count; ++p)
        finish_tile(t, t.number(first + p), sums + p * tiles.outputs, *strip, tiles.outputs);
    }
  }

  void finish_tile(const Tiling& t, Index tile, const Real* sums, const Strip& strip, int outputs) const {
    Index offsets[4][4], pixels[16], ahead[16], slots[4][4], count = 0;
    t.locate_outputs(tile, offsets);
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < 4; ++j) {  // those outside y share a spare slot
        slots[i][j] = (offsets[i][j] < 0 ? 16 : count) * kLanes;
        if (offsets[i][j] >= 0) pixels[count] = offsets[i][j], ahead[count++] = offsets[i][j] + t.kAhead;
      }
    }
    for (int channel = 0; channel < outputs; channel += kBlock) {
      prefetch(first_block + strip.block + channel / kBlock, ahead, count, 2);
    }
    for (int channel = 0; channel < outputs; channel += kLanes) {
      alignas(64) Real results[17 * kLanes];
      transform<OutputTransform>([&](int i, int j) { return load<Wide>(sums + (i * 6 + j) * t.y_point + channel); },
                                 [&](int i, int j, Wide v) { store(results + slots[i][j], v); });
      for (int first = channel; first < smaller(outputs, channel + kLanes); first += kBlock) {
        finish(first_block + strip.block + first / kBlock, results + first - channel, kLanes, outputs - first, pixels,
               count);
      }
    }
  }
};

// The weight gradient at the 36 points. An item sums its share of the tiles into a copy of its own.
struct WinogradCorrelate : Kernel {
  using Kernel::Kernel;
  const Real *x = arg("x"), *dy = arg("dy");
  Real* points = arg("points");
  Index dy_plane = arg("dy_plane"), size = arg("size"), copies = arg("copies"), strip_count = arg("strip_count");
  const Tiling* tiling = arg("tiling");
  const Strip* strips = arg("strips");
  const Tap* taps = arg("taps");

  void run(Index copy) const override {
    const Tiling t = *tiling;
    Real *inputs = t.scratch + copy * t.scratch_size, *own = points + copy * kPoints * size;
    __builtin_memset(own, 0, kPoints * size * sizeof(Real));
    const Index end = t.wanted() * (copy + 1) / copies;
    for (Index first = t.wanted() * copy / copies; first < end; first += t.run) {
      const Index count = smaller(t.run, end - first);
      Index starts[Tiling::kMostRun];
      t.transform_inputs(x, first, count, inputs, starts);
      for (const Strip* strip = strips; strip != strips + strip_count; ++strip)
        add(t, *strip, first, count, inputs, starts, own);
    }
  }

  void add(const Tiling& t, const Strip& strip, Index first, Index count, Real* inputs, const Index* starts,
           Real* own) const {
    const Tiles& tiles = tiles_for(strip.shape);
    const Index blocks = (tiles.outputs + kBlock - 1) / kBlock;
    Real* gradients = inputs + kPoints * t.x_point;
    Index places[Tiling::kMostRun];
    for (Index p = 0; p < count; ++p) {
      Index offsets[4][4];
      t.locate_outputs(t.number(first + p), offsets);
      places[p] = p * t.width(blocks);
      t.to_points<GradientTransform>(dy + strip.block * dy_plane, dy_plane, blocks, offsets, gradients + places[p],
                                     t.y_point);
      // Point (1, 1) is the sum of the tile, and the last point reaches the last tap unchanged: so comes the bias.
      for (Index at = 0; at < blocks * kBlock; at += kBlock) {
        Real* bias = own + (kPoints - 1) * size + strip.bias + at;
        store(bias, load<Pack>(bias) + load<Pack>(gradients + 7 * t.y_point + places[p] + at));
      }
    }
    for (int point = 0; point < kPoints; ++point) {
      correlate(tiles, inputs + point * t.x_point, gradients + point * t.y_point, kBlock, {starts, places, count},
                taps + strip.first_tap, strip.last_tap - strip.first_tap, own + point * size + strip.weights);
    }
  }
};

}  // namespace
}  // namespace cg
