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

// A range of one axis of the lattice, within which the same taps fall inside x.
struct Segment {
  Index from, to;
  Index phase;        // an offset in y
  Index first, last;  // where those taps are along this axis of the section's grid
};

// Some of the taps of one tile's worth of output channels. They lie in a grid of lists (see cells.py).
struct Section {
  const Segment* segments[4];  // those of each spatial axis end where the next begin
  Index grid[4];
  const Index* starts;  // of each list among the taps
  const Tap* taps;
  Index input, weights;  // the offsets that those of the taps count from
  Index block;           // the first of y
  Index shape;           // among kTileShapes
  Index bias;            // where a weight gradient sums dy; negative for nowhere
};

// A piece of the work that fits the cache: those sections, as far as they lie in the box.
struct Band {
  Box box;
  Index first_section, last_section;
};

// Where three segments cross within a band, so that every pixel has the same taps.
struct Cell {
  const Section& section;
  const Segment* segments[3];
  Box box;

  // Calls `visit(first, last)` on each run of its taps, and at least once.
  template <class Visit>
  void each_run(Visit visit) const {
    const Index* const grid = section.grid;
    Index first = 0, last = 0;
    for (Index layer = 0; layer < grid[0]; ++layer) {
      for (Index d = segments[0]->first; d < segments[0]->last; ++d) {
        for (Index h = segments[1]->first; h < segments[1]->last; ++h) {
          const Index* row = section.starts + ((layer * grid[1] + d) * grid[2] + h) * grid[3];
          const Index from = row[segments[2]->first], to = row[segments[2]->last];
          if (from == to) continue;
          if (from != last) {
            if (first != last) visit(section.taps + first, section.taps + last);
            first = from;
          }
          last = to;
        }
      }
    }
    visit(section.taps + first, section.taps + last);
  }
};

template <int kAxis = 0, class Visit>
void each_cell(const Box& band, Cell& cell, Visit visit) {
  if constexpr (kAxis == 3) {
    visit(cell);
  } else {
    for (const Segment* each = cell.section.segments[kAxis]; each != cell.section.segments[kAxis + 1]; ++each) {
      cell.segments[kAxis] = each;
      cell.box.from[kAxis + 1] = larger(band.from[kAxis + 1], each->from);
      cell.box.to[kAxis + 1] = smaller(band.to[kAxis + 1], each->to);
      if (cell.box.from[kAxis + 1] < cell.box.to[kAxis + 1]) each_cell<kAxis + 1>(band, cell, visit);
    }
  }
}

template <class Visit>
void each_cell(const Band& band, const Section* sections, Visit visit) {
  for (Index index = band.first_section; index < band.last_section; ++index) {
    Cell cell{sections[index], {}, band.box};
    each_cell(band.box, cell, visit);
  }
}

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
    ramp(inputs + end, input, x_step, length);
    ramp(outputs + end, output, y_step, length);
    count = end + length;
  }
};

struct Lattice {
  Index x_steps[4], y_steps[4];

  // Calls `visit(offset in x, offset in y, length)` for each row of the cell's pixels.
  template <class Visit>
  void each_row(const Cell& cell, Visit visit) const {
    const Box box = cell.box;
    const Index phase = cell.segments[0]->phase + cell.segments[1]->phase + cell.segments[2]->phase;
    for (Index n = box.from[0]; n < box.to[0]; ++n) {
      for (Index d = box.from[1]; d < box.to[1]; ++d) {
        Index input = n * x_steps[0] + d * x_steps[1] + box.from[2] * x_steps[2] + box.from[3] * x_steps[3];
        Index output = n * y_steps[0] + d * y_steps[1] + box.from[2] * y_steps[2] + box.from[3] * y_steps[3];
        for (Index row = box.from[2]; row < box.to[2]; ++row, input += x_steps[2], output += y_steps[2]) {
          visit(input, output + phase, box.to[3] - box.from[3]);
        }
      }
    }
  }

  // Calls `flush` on each batch of those pixels; given a one-channel `mask`, only of those where it is nonzero.
  template <class Flush>
  void walk(const Cell& cell, const Real* mask, Flush flush) const {
    const Index x_step = x_steps[3], y_step = y_steps[3];
    Pixels pixels;
    each_row(cell, [&](Index input, Index output, Index length) {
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
  const Section* sections = arg("sections");
  const Band* bands = arg("bands");
  const Real* mask = arg("mask");             // null, or nonzero at the pixels of y that have anything to sum
  bool finishes_rest = arg("finishes_rest");  // with a sum of 0; they are otherwise left alone

  Index pixels_per_line = larger<Index>(1, 64 / sizeof(Real) / lattice->y_steps[3]);

  void run(Index item) const override {
    each_cell(bands[item], sections, [&](const Cell& cell) {
      lattice->walk(cell, mask, [&](Pixels& pixels) { compute(cell, pixels); });
      if (!finishes_rest) return;
      lattice->each_row(cell, [&](Index, Index start, Index length) { finish_rest(cell.section, start, length); });
    });
  }

  void compute(const Cell& cell, Pixels& pixels) const {
    constexpr int kRun = 24;  // pixels between finishes: few enough that the stores overlap the next tile
    constexpr int kRoom = kRun * kAccumulators / 4 * kLanes + 2 * kLanes;
    const Section& section = cell.section;
    const Tiles& tiles = tiles_for(section.shape);
    const Tap *first_tap = nullptr, *last_tap = nullptr;
    Index runs = 0;
    cell.each_run([&](const Tap* first, const Tap* last) { first_tap = first, last_tap = last, ++runs; });
    alignas(64) Real sums[kRoom], more[kRoom];
    for (int spare = 0; spare < kMostStreams; ++spare) pixels.inputs[pixels.count + spare] = pixels.inputs[0];
    for (Index start = 0; start < pixels.count; start += kRun) {
      const Index count = smaller<Index>(kRun, pixels.count - start);
      const Index ahead = start ? start + kRun : 0, last = smaller(start + 2 * kRun, pixels.count);
      for (int first = 0; first < tiles.outputs; first += kBlock) {
        prefetch(section.block + first / kBlock, pixels.outputs + ahead, last - ahead, pixels_per_line);
      }
      const auto gather = [&](const Tap* first, const Tap* last, Real* to) {
        for (Index p = 0; p < count; p += tiles.pixels) {
          tiles.gather[size_for(count - p, tiles.pixels)](x + section.input, pixels.inputs + start + p, first, last,
                                                          weights + section.weights, to + p * tiles.outputs);
        }
      };
      gather(first_tap, last_tap, sums);
      if (runs > 1) {
        cell.each_run([&](const Tap* first, const Tap* last) {
          if (first == first_tap) return;
          gather(first, last, more);
          for (Index i = 0; i < count * tiles.outputs; i += kLanes) {
            store(sums + i, load<Wide>(sums + i) + load<Wide>(more + i));
          }
        });
      }
      for (int first = 0; first < tiles.outputs; first += kBlock) {
        finish(section.block + first / kBlock, sums + first, tiles.outputs, tiles.outputs - first,
               pixels.outputs + start, count);
      }
    }
  }

  // The inactive pixels of one row. Only a region convolution has this, and its stride is 1.
  void finish_rest(const Section& section, Index start, Index length) const {
    const Real nothing[kBlock] = {};
    for (int first = 0; first < tiles_for(section.shape).outputs; first += kBlock) {
      for (Index at = start; at < start + length * kBlock; at += kBlock) {
        if (mask[at] == 0) finish(section.block + first / kBlock, nothing, 0, kBlock, &at, 1);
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
  const Section* sections = arg("sections");
  const Band* bands = arg("bands");
  const Share* shares = arg("shares");
  const Real* mask = arg("mask");

  void run(Index item) const override {
    const Share& share = shares[item];
    __builtin_memset(share.packed + share.start, 0, share.count * sizeof(Real));
    for (const Band* band = bands + share.first_band; band != bands + share.last_band; ++band) {
      each_cell(*band, sections, [&](const Cell& cell) {
        lattice->walk(cell, mask, [&](Pixels& pixels) { add(cell, pixels, share.packed); });
      });
    }
  }

  void add(const Cell& cell, const Pixels& pixels, Real* packed) const {
    const Section& section = cell.section;
    const Tiles& tiles = tiles_for(section.shape);
    const Real* gradients = dy + section.block * dy_plane;
    for (int first = 0; first < tiles.outputs; first += kBlock) {  // all at once, since a tile would wait for each
      const Real* block = gradients + first / kBlock * dy_plane;
      for (Index p = 0; p < pixels.count; ++p) __builtin_prefetch(block + pixels.outputs[p]);
    }
    cell.each_run([&](const Tap* first, const Tap* last) {
      correlate(tiles, x + section.input, gradients, dy_plane, {pixels.inputs, pixels.outputs, pixels.count}, first,
                last - first, packed + section.weights);
    });
    for (int first = 0; section.bias >= 0 && first < tiles.outputs; first += kBlock) {
      const Real* block = gradients + first / kBlock * dy_plane;
      const bool paired = kTileShapes.shapes[section.shape].product != Product::kPlain;
      const auto at = [&](Index p) {
        const Pack values = load<Pack>(block + pixels.outputs[p]);
        return paired ? unpaired(values) : values;
      };
      Pack sums[4] = {};  // several, to hide the latency of adding
      Index p = 0;
      for (; p + 4 <= pixels.count; p += 4) {
        CG_UNROLL for (int i = 0; i < 4; ++i) sums[i] += at(p + i);
      }
      for (; p < pixels.count; ++p) sums[1] += at(p);
      store(packed + section.bias + first,
            load<Pack>(packed + section.bias + first) + (sums[0] + sums[1] + sums[2] + sums[3]));
    }
  }
};

}  // namespace
}  // namespace cg
