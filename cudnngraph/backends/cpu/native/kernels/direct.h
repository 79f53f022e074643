// Direct convolution: all three passes, from tables that Python has worked out (see taps.py).
#pragma once

#include "finish.h"
#include "tiles.h"

namespace cg {
namespace {

// A range of the lattice (sample, depth, row, column), which steps evenly through both x and y.
struct Box {
  Index from[4], to[4];
};

// A box in which every pixel has the same taps inside the input, for one tile's worth of output channels.
struct Cell {
  Box box;
  Index phase;  // an offset in y
  Index first_tap, last_tap;
  Index weights;  // the offset that those of the taps count from
  Index block;    // the first of y
  Index shape;    // among kTileShapes
  Index bias;     // where a weight gradient sums dy; negative for nowhere
};

// A piece of the work that fits the cache: those cells, as far as they lie in the box.
struct Band {
  Box box;
  Index first_cell, last_cell;
};

// A batch of pixels: a multiple of every tile's, with room to round the last tile up.
struct Pixels {
  static constexpr int kMost = 240;
  Index inputs[kMost + kMostStreams], outputs[kMost + kMostStreams];
  Index count = 0;

  void append(Index input, Index x_step, Index output, Index y_step, Index length, const Real* mask) {
    Index end = count;
    if (mask) {
      for (Index i = 0; i < length; ++i, input += x_step, output += y_step) {
        inputs[end] = input, outputs[end] = output;
        end += mask[output] != 0;
      }
      count = end;
      return;
    }
    // Several at a time, running over into the spare room.
    typedef Index Several __attribute__((vector_size(kVectorBytes), aligned(sizeof(Index))));
    constexpr int kSeveral = kVectorBytes / sizeof(Index);
    Several ramp;
    CG_UNROLL for (int i = 0; i < kSeveral; ++i) ramp[i] = i;
    Several ins = ramp * x_step + input, outs = ramp * y_step + output;
    for (Index i = 0; i < length; i += kSeveral, ins += kSeveral * x_step, outs += kSeveral * y_step) {
      *reinterpret_cast<Several*>(inputs + end + i) = ins;
      *reinterpret_cast<Several*>(outputs + end + i) = outs;
    }
    count = end + length;
  }
};

struct Lattice {
  Index x_steps[4], y_steps[4];

  // Calls `visit(offset in x, offset in y, length)` for each row of the pixels that are in both boxes.
  template <class Visit>
  void each_row(const Box& band, const Cell& cell, Visit visit) const {
    Box box;
    for (int axis = 0; axis < 4; ++axis) {
      box.from[axis] = larger(band.from[axis], cell.box.from[axis]);
      box.to[axis] = smaller(band.to[axis], cell.box.to[axis]);
      if (box.from[axis] >= box.to[axis]) return;
    }
    for (Index n = box.from[0]; n < box.to[0]; ++n) {
      for (Index d = box.from[1]; d < box.to[1]; ++d) {
        Index input = n * x_steps[0] + d * x_steps[1] + box.from[2] * x_steps[2] + box.from[3] * x_steps[3];
        Index output = n * y_steps[0] + d * y_steps[1] + box.from[2] * y_steps[2] + box.from[3] * y_steps[3];
        for (Index row = box.from[2]; row < box.to[2]; ++row, input += x_steps[2], output += y_steps[2]) {
          visit(input, output + cell.phase, box.to[3] - box.from[3]);
        }
      }
    }
  }

  // Calls `flush` on each batch of those pixels; given a one-channel `mask`, only of those where it is nonzero.
  template <class Flush>
  void walk(const Box& band, const Cell& cell, const Real* mask, Flush flush) const {
    const Index x_step = x_steps[3], y_step = y_steps[3];
    Pixels pixels;
    each_row(band, cell, [&](Index input, Index output, Index length) {
      while (length > 0) {
        const Index some = smaller(length, Pixels::kMost - pixels.count);
        pixels.append(input, x_step, output, y_step, some, mask);
        input += some * x_step, output += some * y_step, length -= some;
        if (pixels.count == Pixels::kMost) flush(pixels), pixels.count = 0;
      }
    });
    if (pixels.count) flush(pixels);
  }
};

// Forward and data gradient, of convolution and deconvolution. An item is a band.
struct Gather : Finisher {
  using Finisher::Finisher;
  const Real* x = arg("x");
  const Real* weights = arg("weights");
  const Lattice* lattice = arg("lattice");
  const Tap* taps = arg("taps");
  const Cell* cells = arg("cells");
  const Band* bands = arg("bands");
  const Real* mask = arg("mask");             // null, or nonzero at the pixels of y that have anything to sum
  bool finishes_rest = arg("finishes_rest");  // with a sum of 0; they are otherwise left alone

  Index pixels_per_line = larger<Index>(1, 64 / sizeof(Real) / lattice->y_steps[3]);

  void run(Index item) const override {
    const Band& band = bands[item];
    for (const Cell* cell = cells + band.first_cell; cell != cells + band.last_cell; ++cell) {
      lattice->walk(band.box, *cell, mask, [&](Pixels& pixels) { compute(*cell, pixels); });
      if (!finishes_rest) continue;
      lattice->each_row(band.box, *cell, [&](Index, Index start, Index length) { finish_rest(*cell, start, length); });
    }
  }

  void compute(const Cell& cell, Pixels& pixels) const {
    constexpr int kRun = 24;  // pixels between finishes: few enough that the stores overlap the next tile
    const Tiles& tiles = tiles_for(cell.shape);
    alignas(64) Real sums[kRun * kAccumulators / 4 * kLanes + 2 * kLanes];
    for (int spare = 0; spare < kMostStreams; ++spare) pixels.inputs[pixels.count + spare] = pixels.inputs[0];
    for (Index start = 0; start < pixels.count; start += kRun) {
      const Index count = smaller<Index>(kRun, pixels.count - start);
      const Index ahead = start ? start + kRun : 0, last = smaller(start + 2 * kRun, pixels.count);
      for (int first = 0; first < tiles.outputs; first += kBlock) {
        prefetch(cell.block + first / kBlock, pixels.outputs + ahead, last - ahead, pixels_per_line);
      }
      for (Index p = 0; p < count; p += tiles.pixels) {
        tiles.gather[size_for(count - p, tiles.pixels)](x, pixels.inputs + start + p, taps + cell.first_tap,
                                                        taps + cell.last_tap, weights + cell.weights,
                                                        sums + p * tiles.outputs);
      }
      for (int first = 0; first < tiles.outputs; first += kBlock) {
        finish(cell.block + first / kBlock, sums + first, tiles.outputs, tiles.outputs - first, pixels.outputs + start,
               count);
      }
    }
  }

  // The inactive pixels of one row. Only a region convolution has this, and its stride is 1.
  void finish_rest(const Cell& cell, Index start, Index length) const {
    const Real nothing[kBlock] = {};
    for (int first = 0; first < tiles_for(cell.shape).outputs; first += kBlock) {
      for (Index at = start; at < start + length * kBlock; at += kBlock) {
        if (mask[at] == 0) finish(cell.block + first / kBlock, nothing, 0, kBlock, &at, 1);
      }
    }
  }
};

// One item of a weight gradient: those bands, summed into `count` elements of one packed copy that it alone writes.
struct Share {
  Index first_band, last_band;
  Real* packed;
  Index start, count;
};

// Weight and bias gradients, in the packed order of the forward pass.
struct Correlate : Kernel {
  using Kernel::Kernel;
  const Real* x = arg("x");
  const Real* dy = arg("dy");
  Index dy_plane = arg("dy_plane");
  const Lattice* lattice = arg("lattice");
  const Tap* taps = arg("taps");
  const Cell* cells = arg("cells");
  const Band* bands = arg("bands");
  const Share* shares = arg("shares");
  const Real* mask = arg("mask");

  void run(Index item) const override {
    const Share& share = shares[item];
    __builtin_memset(share.packed + share.start, 0, share.count * sizeof(Real));
    for (const Band* band = bands + share.first_band; band != bands + share.last_band; ++band) {
      for (const Cell* cell = cells + band->first_cell; cell != cells + band->last_cell; ++cell) {
        lattice->walk(band->box, *cell, mask, [&](Pixels& pixels) { add(*cell, pixels, share.packed); });
      }
    }
  }

  void add(const Cell& cell, const Pixels& pixels, Real* packed) const {
    const Tiles& tiles = tiles_for(cell.shape);
    const Real* gradients = dy + cell.block * dy_plane;
    for (int first = 0; first < tiles.outputs; first += kBlock) {  // all at once, since a tile would wait for each
      const Real* block = gradients + first / kBlock * dy_plane;
      for (Index p = 0; p < pixels.count; ++p) __builtin_prefetch(block + pixels.outputs[p]);
    }
    correlate(tiles, x, gradients, dy_plane, {pixels.inputs, pixels.outputs, pixels.count}, taps + cell.first_tap,
              cell.last_tap - cell.first_tap, packed + cell.weights);
    for (int first = 0; cell.bias >= 0 && first < tiles.outputs; first += kBlock) {
      const Real* block = gradients + first / kBlock * dy_plane;
      Pack sums[4] = {};  // several, to hide the latency of adding
      Index p = 0;
      for (; p + 4 <= pixels.count; p += 4) {
        CG_UNROLL for (int i = 0; i < 4; ++i) sums[i] += load<Pack>(block + pixels.outputs[p + i]);
      }
      for (; p < pixels.count; ++p) sums[1] += load<Pack>(block + pixels.outputs[p]);
      store(packed + cell.bias + first,
            load<Pack>(packed + cell.bias + first) + (sums[0] + sums[1] + sums[2] + sums[3]));
    }
  }
};

}  // namespace
}  // namespace cg
