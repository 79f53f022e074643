// Winograd convolution. At each point of the transforms, it is a matrix product of tiles by channels.
//
// A kernel that is deeper or larger than the scheme's is a sum of `terms`, each of which reads a tile further on in
// the run. Weights are read, and their gradients written, in their dense order, a few at a time.
// Input channels go in groups of kLanes, and output channels in strips of a few registers.
#pragma once

#include <initializer_list>

#include "finish.h"
#include "lookahead.h"
#include "panels.h"
#include "weights.h"
#include "winograd_tiles.h"

namespace cg {
namespace {

struct Winograd {
  Index scheme_number;
  Grid x_grid, y_grid;
  Index x_channels, y_channels;
  Index x_step, y_step, taps;  // in the dense weight: from channel to channel, and of one filter
  Index terms;
  const Index* shifts;  // for each term, in elements of the inputs' points
  const Index* places;  // (terms, the scheme's taps): among the filter's registers; the one before them for none
  const Tile* tiles;
  const Index* tile_count;
  Index run, span;                  // tiles of a run that have outputs, and that have inputs
  Index strip, chunk;               // channels of y and of x, whose transformed weights lie together
  Index x_point, y_point, w_point;  // elements from point to point: of inputs, outputs and weights
  Index chunk_size;
  Index x_part, y_part;  // channels of one item
  Real* scratch;
  Index y_start, x_start, filters_start, w_start, bias_start, scratch_size;  // the parts of each thread's, and its end

  const Scheme& scheme() const { return kSchemes[scheme_number]; }
  Index runs() const { return (*tile_count + span - 1) / span; }
  Index tiles_in(Index number) const { return larger<Index>(0, smaller(run, *tile_count - number * span)); }
  Index vectors_from(Index y) const { return (smaller(strip, y_channels - y) + kLanes - 1) / kLanes; }

  // to[point][group][tile] for the channels from `first` to `stop`.
  void transform_inputs(const Real* x, Index number, Index first, Index stop, Real* to) const {
    for (Index channel = first; channel < stop; channel += kLanes, to += span * kLanes) {
      x_grid.to_points(scheme().inputs, scheme().points, x + channel / kBlock * x_grid.plane, x_channels - channel,
                       tiles + number * span, &Tile::x, tiles_in(number) + span - run, to, kLanes, x_point);
    }
  }

  void expect_inputs(Lookahead& ahead, const Real* x, Index number, Index first, Index stop) const {
    ahead.add_squares(x + first / kBlock * x_grid.plane, x_grid, stop - first, tiles + number * span, &Tile::x,
                      smaller(span, *tile_count - number * span), {scheme().points.rows, scheme().outputs.columns});
  }

  void expect_outputs(Lookahead& ahead, const Real* slot, Index number, Index y) const {
    ahead.add_squares(slot ? slot + y / kBlock * y_grid.plane : slot, y_grid, smaller(strip, y_channels - y),
                      tiles + number * span, &Tile::y, tiles_in(number), scheme().outputs);
  }

  void expect_filters(Lookahead& ahead, const Real* weight, Index x, Index y) const {
    const Index inputs = smaller(chunk, x_channels - x), outputs = smaller(strip, y_channels - y);
    const bool by_output = x_step == taps;
    ahead.add_rows(weight + x * x_step + y * y_step, by_output ? outputs : inputs, larger(x_step, y_step),
                   (by_output ? inputs : outputs) * taps);
  }

  // Calls `each(start in the weight, rows, count, first register)` to cover a group's filters for a register of y.
  template <class Each>
  void visit_filters(Index x, Index y, Each each) const {
    const Index depth = smaller<Index>(kLanes, x_channels - x), together = x_step == taps ? depth : 1;
    for (Index k = 0; k < depth; k += together)
      each((x + k) * x_step + y * y_step, smaller<Index>(kLanes, y_channels - y), together * taps, k * taps);
  }

  // Fills in one group of a chunk: (points, groups, terms, channels, the strip).
  void transform_filters(const Real* weight, Index x, Index y, Real* filters, Real* to) const {
    const Index depth = smaller<Index>(kLanes, x_channels - x), vectors = vectors_from(y);
    to += x % chunk * terms * vectors * kLanes;
    for (Index v = 0; v < vectors; ++v) {
      visit_filters(x, y + v * kLanes, [&](Index start, Index rows, Index count, Index first) {
        rows_to_registers(weight + start, y_step, rows, count, filters + (1 + first) * kLanes);
      });
      for (Index k = 0; k < depth; ++k) {
        Real* const filter = filters + (1 + k * taps) * kLanes;
        store(filter - kLanes, Wide{});
        for (Index term = 0; term < terms; ++term) {
          scheme().filters(filter, places + term * scheme().taps.area(),
                           to + ((term * depth + k) * vectors + v) * kLanes, w_point);
        }
      }
    }
  }
};

// All the weights, where many runs will use them. An item is one group of one strip.
struct WinogradFilters : Kernel {
  using Kernel::Kernel;
  const Winograd* winograd = arg("winograd");
  const Real* weight = arg("weight");
  Real* transformed = arg("transformed");

  void run_on(int thread, Index item) const override {
    const Winograd& w = *winograd;
    const Index groups = (w.x_channels + kLanes - 1) / kLanes, x = item % groups * kLanes, y = item / groups * w.strip;
    w.transform_filters(weight, x, y, w.scratch + thread * w.scratch_size + w.filters_start,
                        transformed + y / w.strip * w.chunk_size);
  }
};

// Forward and data gradient. An item is a run of tiles, and one part of the outputs.
struct WinogradGather : Finisher {
  using Finisher::Finisher;
  const Winograd* winograd = arg("winograd");
  const Stretch* stretches = arg("stretches");  // (groups, terms)
  const Real *x = arg("x"), *weight = arg("weight");
  const Real* transformed = arg("transformed");  // or null: then each chunk is, just before it is used
  Index first_block = arg("first_block");

  static constexpr int kMost = kMostPoints * kMostPoints;
  struct Whole {  // the outputs of a tile that lies inside y: from its corner, and among its results
    Index pixels[kMost], places[kMost];
    explicit Whole(const Winograd& w) {
      const Sides sides = w.scheme().outputs;
      w.y_grid.visit({0, sides.all()}, sides, [&](int bit, Index at) { pixels[bit] = at, places[bit] = bit * kLanes; });
    }
  } whole{*winograd};

  void run_on(int thread, Index item) const override {
    const Winograd& w = *winograd;
    const Index parts = (w.y_channels + w.y_part - 1) / w.y_part, number = item / parts,
                first = item % parts * w.y_part;
    const Index count = w.tiles_in(number);
    if (!count) return;
    Real* const scratch = w.scratch + thread * w.scratch_size;
    w.transform_inputs(x, number, 0, w.x_channels, scratch + w.x_start);
    for (Index y = first; y < smaller(first + w.y_part, w.y_channels); y += w.strip) {
      for (Index channel = 0; channel < w.x_channels; channel += w.chunk) {
        Lookahead ahead;
        const bool last = channel + w.chunk >= w.x_channels;
        for (const Real* slot : {static_cast<const Real*>(this->y), addend, activated}) {
          if (last && slot) w.expect_outputs(ahead, slot + first_block * y_plane, number, y);
        }
        if (transformed) {  // each strip fetches its part of the next run
          const auto bound = [&](Index y) {
            return smaller(y, w.y_channels) * w.x_channels / w.y_channels / kBlock * kBlock;
          };
          w.expect_inputs(ahead, x, number + 1, bound(y), bound(y + w.strip));
        } else {
          w.expect_filters(ahead, weight, last ? 0 : channel + w.chunk, last ? y + w.strip : y);
        }
        add(w, channel, y, count, scratch, ahead);
      }
      for (Index t = 0; t < count; ++t)
        finish_tile(w, w.tiles[number * w.span + t].y, y, scratch + w.y_start + t * w.vectors_from(y) * kLanes);
    }
  }

  // The sums[point][tile] of one strip, over one chunk.
  void add(const Winograd& w, Index first, Index y, Index count, Real* scratch, Lookahead& ahead) const {
    const Index stop = smaller(first + w.chunk, w.x_channels), vectors = w.vectors_from(y);
    const Real* const weights = transformed ? transformed + y / w.strip * w.chunk_size : scratch + w.w_start;
    for (Index x = first; !transformed && x < stop; x += kLanes)
      w.transform_filters(weight, x, y, scratch + w.filters_start, scratch + w.w_start);
    const Stretch *begin = stretches + first / kLanes * w.terms, *end = stretches + ((stop - 1) / kLanes + 1) * w.terms;
    const Panels& panels = panels_for(vectors);
    const Index pieces = (count + panels.tiles - 1) / panels.tiles, rows = (count + pieces - 1) / pieces;
    ahead.spread_over(w.scheme().points.area() * pieces);
    for (int point = 0; point < w.scheme().points.area(); ++point) {
      const Real* const inputs = scratch + w.x_start + point * w.x_point;
      Real* const sums = scratch + w.y_start + point * w.y_point;
      for (Index t = 0; t < count; t += rows) {
        ahead.advance();
        panels.by_tile[smaller(rows, count - t) - 1](inputs + t * kLanes, begin, end, weights + point * w.w_point,
                                                     sums + t * vectors * kLanes, first > 0);
      }
    }
  }

  void finish_tile(const Winograd& w, Square square, Index y, const Real* sums) const {
    if (!square.inside) return;
    Index pixels[kMost], some_places[kMost], count = w.scheme().outputs.area();
    const Index* places = whole.places;
    if (square.inside == w.scheme().outputs.all()) {
      for (Index i = 0; i < count; ++i) pixels[i] = square.corner + whole.pixels[i];
    } else {
      for (Index i = 0; i < count; ++i) some_places[i] = (kMost - 1) * kLanes;  // a spare one
      count = 0, places = some_places;
      w.y_grid.visit(square, w.scheme().outputs,
                     [&](int bit, Index at) { some_places[bit] = count * kLanes, pixels[count++] = at; });
    }
    const Index stop = smaller(y + w.strip, w.y_channels);
    for (; y < stop; y += kLanes, sums += kLanes) {
      alignas(64) Real results[kMost * kLanes];
      w.scheme().results(sums, w.y_point, results, places);
      for (Index first = y; first < smaller(stop, y + kLanes); first += kBlock)
        finish(first_block + first / kBlock, results + first - y, kLanes, stop - first, pixels, count);
    }
  }
};

// The weight gradient. An item sums a share of the runs, for one part of the inputs and one of the outputs.
struct WinogradCorrelate : Kernel {
  using Kernel::Kernel;
  struct Share {
    Output weight, bias;  // either may lead nowhere
  };
  const Winograd* winograd = arg("winograd");
  const Real *x = arg("x"), *dy = arg("dy");
  const Share* shares = arg("shares");
  Index share_count = arg("share_count");
  bool keeps_sums =
      arg("keeps_sums");  // false if a share is one run: then one piece serves each group and strip in turn

  void run_on(int thread, Index item) const override {
    const Winograd& w = *winograd;
    const Index x_part = w.x_part, y_part = w.y_part, piece_size = keeps_sums ? w.chunk_size : 0;
    const Index x_parts = (w.x_channels + x_part - 1) / x_part, y_parts = (w.y_channels + y_part - 1) / y_part;
    const Index share = item / (x_parts * y_parts), first_x = item % x_parts * x_part;
    const Index first_y = item / x_parts % y_parts * y_part, stop_y = smaller(first_y + y_part, w.y_channels);
    const Index stop_x = smaller(first_x + x_part, w.x_channels);
    const Index first = w.runs() * share / share_count, stop = w.runs() * (share + 1) / share_count;
    Real *const scratch = w.scratch + thread * w.scratch_size, *const biases = scratch + w.bias_start - first_y;
    for (Index y = first_y; y < stop_y; y += kLanes) store(biases + y, Wide{});
    for (Index number = first; number == first || number < stop; ++number) {  // with no run, it writes zeros
      const Stretch tiles = {0, number < stop ? w.tiles_in(number) : 0};
      if (tiles.depth) w.transform_inputs(x, number, first_x, stop_x, scratch + w.x_start);
      Real* piece = scratch + w.w_start;
      for (Index y = first_y; y < stop_y; y += w.strip) {
        transform_gradients(w, number, tiles.depth, y, scratch + w.y_start, biases);
        for (Index x = first_x; shares->weight.to && x < stop_x; x += kLanes, piece += piece_size) {
          Lookahead ahead;
          const bool last = y + w.strip >= stop_y;
          if (number + 1 >= stop) w.expect_filters(ahead, shares[share].weight.to, x, y);
          if (x == first_x) w.expect_outputs(ahead, dy, number + last, last ? first_y : y + w.strip);
          if (last && number + 1 < stop) w.expect_inputs(ahead, this->x, number + 1, x, smaller(x + kLanes, stop_x));
          add(w, scratch + w.x_start + (x - first_x) * w.span, scratch + w.y_start, tiles, x, y, piece, number > first,
              ahead);
          if (number + 1 >= stop) deliver(w, piece, x, y, scratch + w.filters_start, shares[share].weight);
        }
      }
    }
    for (Index y = first_y; shares->bias.to && !first_x && y < stop_y; ++y) shares[share].bias.put(y, biases[y]);
  }

  // to[point][tile] for one strip.
  void transform_gradients(const Winograd& w, Index number, Index count, Index y, Real* to, Real* biases) const {
    const Index width = w.vectors_from(y) * kLanes;
    for (const Index stop = y + width; y < stop; y += kLanes, to += kLanes) {
      w.y_grid.to_points(w.scheme().gradients, w.scheme().outputs, dy + y / kBlock * w.y_grid.plane, w.y_channels - y,
                         w.tiles + number * w.span, &Tile::y, count, to, width, w.y_point);
      Wide sum = {};
      for (Index t = 0; t < count; ++t) sum += load<Wide>(to + w.scheme().sum_point * w.y_point + t * width);
      store(biases + y, load<Wide>(biases + y) + sum);
    }
  }

  // piece[point][term][channel] for one group and one strip.
  static void add(const Winograd& w, const Real* inputs, const Real* gradients, const Stretch& tiles, Index x, Index y,
                  Real* piece, bool adds, Lookahead& ahead) {
    const Index depth = smaller<Index>(kLanes, w.x_channels - x), width = w.vectors_from(y) * kLanes;
    const Panels& panels = panels_for(width / kLanes);
    ahead.spread_over(w.scheme().points.area() * w.terms * ((depth - 1) / panels.channels + 1));
    for (int point = 0; point < w.scheme().points.area(); ++point) {
      for (Index term = 0; term < w.terms; ++term) {
        for (Index k = 0; k < depth; k += panels.channels) {
          ahead.advance();
          panels.by_channel(inputs + point * w.x_point + w.shifts[term] + k, &tiles, &tiles + 1,
                            gradients + point * w.y_point, piece + point * w.w_point + (term * kLanes + k) * width,
                            adds);
        }
      }
    }
  }

  static void deliver(const Winograd& w, const Real* piece, Index x, Index y, Real* filters, const Output& weight) {
    const Index depth = smaller<Index>(kLanes, w.x_channels - x), vectors = w.vectors_from(y);
    for (Index v = 0; v < vectors; ++v) {
      for (Index k = depth - 1; k >= 0; --k) {  // backwards, since taps that the kernel lacks land on the filter before
        for (Index term = 0; term < w.terms; ++term) {
          w.scheme().filter_gradients(piece + ((term * kLanes + k) * vectors + v) * kLanes, w.w_point,
                                      filters + (1 + k * w.taps) * kLanes, w.places + term * w.scheme().taps.area());
        }
      }
      w.visit_filters(x, y + v * kLanes, [&](Index start, Index rows, Index count, Index first) {
        registers_to_rows(filters + (1 + first) * kLanes, w.y_step, rows, count, weight.to + start, weight.alpha,
                          weight.beta);
      });
    }
  }
};

}  // namespace
}  // namespace cg
