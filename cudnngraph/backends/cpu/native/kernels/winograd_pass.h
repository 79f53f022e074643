// What the kernels of one Winograd pass share. tiling.py explains terms and layers, and blocking.py the sizes.
// Input channels go in groups of kLanes, and output channels in strips of a few registers.
#pragma once

#include "lookahead.h"
#include "panels.h"
#include "winograd_tiles.h"

namespace cg {
namespace {

struct Term {
  Index x_row, y_row;  // where its rows start among a run's
};

struct WinogradPass {
  Index scheme_number;
  Grid x_grid, y_grid;
  Index x_channels, y_channels;
  Index x_step, y_step, taps;  // in the dense weight: from channel to channel, and of one filter
  Index term_count;
  const Term* terms;
  const Index* places;  // (terms, the scheme's taps): among a filter's registers
  const Tile* tiles;    // (runs, layers, span)
  const Index* tile_count;
  Index x_layers, y_layers;
  Index run, span;                  // tiles of a layer that have outputs, and that have inputs
  Index strip, chunk;               // channels of y and of x, whose transformed weights lie together
  Index x_point, y_point, w_point;  // elements from one product to the next: of inputs, outputs and weights
  Index x_part, y_part;             // channels of one item
  Real* scratch;
  Index y_start, x_start, filters_start, w_start, bias_start, scratch_size;  // the parts of each thread's, and its end

  const Scheme& scheme() const { return kSchemes[scheme_number]; }
  Index runs() const { return (*tile_count + run - 1) / run; }
  Index tiles_in(Index number) const { return larger<Index>(0, smaller(run, *tile_count - number * run)); }
  const Tile* tiles_of(Index number) const { return tiles + number * larger(x_layers, y_layers) * span; }
  Index depth_from(Index x) const { return smaller<Index>(kLanes, x_channels - x); }
  Index width_from(Index y) const { return (smaller(strip, y_channels - y) + kLanes - 1) / kLanes * kLanes; }
  Index group_size() const { return x_layers * span * scheme().rows * kLanes; }
  Index chunk_size() const { return scheme().products * w_point; }
  Index y_step_for(Index width) const { return scheme().rows > 1 ? width : y_point; }  // from point to point

  // to[product][group][layer][row] for the channels from `first` to `stop`.
  void transform_inputs(const Real* x, Index number, Index first, Index stop, Real* to) const {
    const Index tile_step = scheme().rows * kLanes, step = scheme().rows > 1 ? kLanes : x_point;
    for (Index channel = first; channel < stop; channel += kLanes) {
      for (Index layer = 0; layer < x_layers; ++layer, to += span * tile_step) {
        x_grid.to_points(scheme().inputs, scheme().points, x + channel / kBlock * x_grid.plane, x_channels - channel,
                         tiles_of(number) + layer * span, &Tile::x, tiles_in(number) + span - run, to, tile_step, step);
      }
    }
  }

  // Calls `each(start in the weight, rows, count, first register)` to cover a group's filters for a register of y.
  template <class Each>
  void visit_filters(Index x, Index y, Each each) const {
    const Index depth = depth_from(x), together = x_step == taps ? depth : 1;
    for (Index k = 0; k < depth; k += together) {
      each((x + k) * x_step + y * y_step, smaller<Index>(kLanes, y_channels - y), together * taps, k * taps);
    }
  }

  Squares filters_of(Index term, Index x, Index y) const {
    return {depth_from(x), taps * kLanes, width_from(y), places + term * scheme().taps.area()};
  }

  // Fills in one group of a chunk[product][group][term][channel], by way of the dense `filters`.
  void transform_filters(const Real* weight, Index x, Index y, Real* filters, Real* to) const {
    const Index width = width_from(y);
    for (Index lane = 0; lane < width; lane += kLanes) {
      visit_filters(x, y + lane, [&](Index start, Index rows, Index count, Index first) {
        rows_to_registers(weight + start, y_step, rows, count, filters + first * kLanes);
      });
      for (Index term = 0; term < term_count; ++term) {
        Real* const points = to + (x % chunk * term_count + term * kLanes) * width + lane;
        scheme().filters(filters, filters_of(term, x, y), points, w_point);
      }
    }
  }

  // The other way, for the gradient of one group.
  void deliver_filters(const Real* from, Index x, Index y, Real* filters, Real* to, Real alpha, Real beta) const {
    const Index width = width_from(y);
    for (Index lane = 0; lane < width; lane += kLanes) {
      for (Index term = 0; term < term_count; ++term) {
        scheme().filter_gradients(from + term * kLanes * width + lane, w_point, filters_of(term, x, y), filters);
      }
      visit_filters(x, y + lane, [&](Index start, Index rows, Index count, Index first) {
        registers_to_rows(filters + first * kLanes, y_step, rows, count, to + start, alpha, beta);
      });
    }
  }

  void expect_inputs(Lookahead& ahead, const Real* x, Index number, Index first, Index stop) const {
    if (number >= runs()) return;
    ahead.add_squares(x + first / kBlock * x_grid.plane, x_grid, stop - first, tiles_of(number), &Tile::x,
                      (x_layers - 1) * span + tiles_in(number) + span - run,
                      {scheme().points.rows, scheme().outputs.columns});
  }

  void expect_outputs(Lookahead& ahead, const Real* slot, Index number, Index y) const {
    if (number >= runs()) return;
    ahead.add_squares(slot + y / kBlock * y_grid.plane, y_grid, smaller(strip, y_channels - y), tiles_of(number),
                      &Tile::y, (y_layers - 1) * span + tiles_in(number), scheme().outputs);
  }

  void expect_filters(Lookahead& ahead, const Real* weight, Index x, Index y) const {
    const Index inputs = smaller(chunk, x_channels - x), outputs = smaller(strip, y_channels - y);
    const bool by_output = x_step == taps;
    ahead.add_rows(weight + x * x_step + y * y_step, by_output ? outputs : inputs, larger(x_step, y_step),
                   (by_output ? inputs : outputs) * taps);
  }
};

}  // namespace
}  // namespace cg
