// Winograd convolution. At each point of the transforms, it is a matrix product of tiles by channels.
// Weights are read, and their gradients written, in their dense order, a few at a time.
#pragma once

#include "finish.h"
#include "weights.h"
#include "winograd_pass.h"

namespace cg {
namespace {

// All the weights, where many runs will use them. An item is one group of one strip.
struct WinogradFilters : Kernel {
  using Kernel::Kernel;
  const WinogradPass* pass = arg("pass");
  const Real* weight = arg("weight");
  Real* transformed = arg("transformed");

  void run_on(int thread, Index item) const override {
    const WinogradPass& w = *pass;
    const Index groups = (w.x_channels + kLanes - 1) / kLanes, strip = item / groups;
    w.transform_filters(weight, item % groups * kLanes, strip * w.strip,
                        w.scratch + thread * w.scratch_size + w.filters_start, transformed + strip * w.chunk_size());
  }
};

// Forward and data gradient. An item is a run of tiles, and one part of the outputs.
struct WinogradGather : Finisher {
  using Finisher::Finisher;
  const WinogradPass* pass = arg("pass");
  const Stretch* stretches = arg("stretches");    // (y layers, groups, the layer's terms)
  const Index* first_terms = arg("first_terms");  // of each layer, and the end
  const Real *x = arg("x"), *weight = arg("weight");
  const Real* transformed = arg("transformed");  // or null: then each chunk is, just before it is used
  Index first_block = arg("first_block");

  struct Outputs {  // of one tile: where those inside lie in y, and where each goes among the results
    Index count = 0, pixels[Sides::kMostArea], places[Sides::kMostArea];

    Outputs(const WinogradPass& w, std::uint64_t inside) {
      for (int bit = 0; bit < w.scheme().outputs.area(); ++bit) places[bit] = -1;
      w.y_grid.visit({0, inside}, w.scheme().outputs,
                     [&](int bit, Index at) { places[bit] = count * kLanes, pixels[count++] = at; });
    }
  } whole{*pass, pass->scheme().outputs.all()};

  void run_on(int thread, Index item) const override {
    const WinogradPass& w = *pass;
    const Index parts = (w.y_channels + w.y_part - 1) / w.y_part, number = item / parts;
    const Index first = item % parts * w.y_part, count = w.tiles_in(number), rows = w.scheme().rows;
    if (!count) return;
    Real* const scratch = w.scratch + thread * w.scratch_size;
    w.transform_inputs(x, number, 0, w.x_channels, scratch + w.x_start);
    for (Index strip = first; strip < smaller(first + w.y_part, w.y_channels); strip += w.strip) {
      for (Index chunk = 0; chunk < w.x_channels; chunk += w.chunk) {
        Lookahead ahead;
        expect(w, number, chunk, strip, ahead);
        add(w, chunk, strip, count * rows, scratch, ahead);
      }
      for (Index t = 0; t < count; ++t) {
        for (Index layer = 0; layer < w.y_layers; ++layer) {
          const Square square = w.tiles_of(number)[layer * w.span + t].y;
          const Real* const sums = scratch + w.y_start + (layer * w.run + t) * rows * w.width_from(strip);
          if (square.inside == w.scheme().outputs.all()) {
            finish_tile(w, whole, square.corner, strip, sums);
          } else if (square.inside) {
            finish_tile(w, {w, square.inside}, square.corner, strip, sums);
          }
        }
      }
    }
  }

  void expect(const WinogradPass& w, Index number, Index chunk, Index strip, Lookahead& ahead) const {
    const bool last = chunk + w.chunk >= w.x_channels;
    const Real* const slots[] = {y, addend, activated};
    for (const Real* slot : slots) {
      if (last && slot) w.expect_outputs(ahead, slot + first_block * y_plane, number, strip);
    }
    if (transformed) {  // each strip fetches its part of the next run
      const auto part = [&](Index end) { return smaller(end, w.y_channels) * w.x_channels / w.y_channels & -kBlock; };
      w.expect_inputs(ahead, x, number + 1, part(strip), part(strip + w.strip));
    } else {
      w.expect_filters(ahead, weight, last ? 0 : chunk + w.chunk, last ? strip + w.strip : strip);
    }
  }

  // The sums[product][layer][row] of one strip, over one chunk.
  void add(const WinogradPass& w, Index first, Index strip, Index rows, Real* scratch, Lookahead& ahead) const {
    const Index stop = smaller(first + w.chunk, w.x_channels), width = w.width_from(strip);
    const Real* const weights = transformed ? transformed + strip / w.strip * w.chunk_size() : scratch + w.w_start;
    for (Index group = first; !transformed && group < stop; group += kLanes) {
      w.transform_filters(weight, group, strip, scratch + w.filters_start, scratch + w.w_start);
    }
    const Panels& panels = panels_for(width / kLanes);
    const Index pieces = (rows + panels.tiles - 1) / panels.tiles, at_once = (rows + pieces - 1) / pieces;
    const Index groups = (w.x_channels + kLanes - 1) / kLanes;
    ahead.spread_over(w.scheme().products * w.y_layers * pieces);
    for (int product = 0; product < w.scheme().products; ++product) {
      for (Index layer = 0; layer < w.y_layers; ++layer) {
        const Index terms = first_terms[layer + 1] - first_terms[layer];
        const Stretch* const own = stretches + first_terms[layer] * groups;
        const Stretch *begin = own + first / kLanes * terms, *end = own + (stop + kLanes - 1) / kLanes * terms;
        const Real* const inputs = scratch + w.x_start + product * w.x_point;
        Real* const sums = scratch + w.y_start + product * w.y_point + layer * w.run * w.scheme().rows * width;
        for (Index row = 0; row < rows; row += at_once) {
          panels.by_tile[smaller(at_once, rows - row) - 1](inputs + row * kLanes, begin, end,
                                                           weights + product * w.w_point, sums + row * width, first > 0,
                                                           ahead.errands((stop - first) * terms, w.x_point));
        }
      }
    }
  }

  void finish_tile(const WinogradPass& w, const Outputs& outputs, Index corner, Index strip, const Real* sums) const {
    Index pixels[Sides::kMostArea];
    for (Index i = 0; i < outputs.count; ++i) pixels[i] = corner + outputs.pixels[i];
    const Index stop = smaller(strip + w.strip, w.y_channels), width = w.width_from(strip);
    const Index step = Sides::kMostArea * kLanes;
    alignas(64) Real results[Panels::kMostVectors * step];
    w.scheme().results(sums, w.y_step_for(width), {width / kLanes, step, kLanes, outputs.places}, results);
    for (Index lane = 0; strip + lane < stop; lane += kBlock) {
      finish(first_block + (strip + lane) / kBlock, results + lane / kLanes * step + lane % kLanes, kLanes,
             stop - strip - lane, pixels, outputs.count);
    }
  }
};

// The weight gradient. An item sums a share of the runs, for one part of the inputs and one of the outputs.
struct WinogradCorrelate : Kernel {
  using Kernel::Kernel;
  struct Share {
    Output weight, bias;  // either may lead nowhere
  };
  const WinogradPass* pass = arg("pass");
  const Real *x = arg("x"), *dy = arg("dy");
  const Share* shares = arg("shares");
  Index share_count = arg("share_count");
  bool keeps_sums = arg("keeps_sums");  // false if a share is one run: one piece then serves each group and strip

  void run_on(int thread, Index item) const override {
    const WinogradPass& w = *pass;
    const Index x_parts = (w.x_channels + w.x_part - 1) / w.x_part, y_parts = (w.y_channels + w.y_part - 1) / w.y_part;
    const Index first_x = item % x_parts * w.x_part, stop_x = smaller(first_x + w.x_part, w.x_channels);
    const Index first_y = item / x_parts % y_parts * w.y_part, stop_y = smaller(first_y + w.y_part, w.y_channels);
    const Index share = item / (x_parts * y_parts);
    const Index first = w.runs() * share / share_count, stop = w.runs() * (share + 1) / share_count;
    const auto [weight, bias] = shares[share];
    Real *const scratch = w.scratch + thread * w.scratch_size, *const biases = scratch + w.bias_start - first_y;
    for (Index y = first_y; y < stop_y; y += kLanes) store(biases + y, Wide{});
    for (Index number = first; number == first || number < stop; ++number) {  // with no run, it writes zeros
      const Index count = number < stop ? w.tiles_in(number) : 0;
      if (count) w.transform_inputs(x, number, first_x, stop_x, scratch + w.x_start);
      Real* piece = scratch + w.w_start;
      for (Index strip = first_y; strip < stop_y; strip += w.strip) {
        transform_gradients(w, number, count, strip, scratch + w.y_start, biases);
        for (Index group = first_x; weight.to && group < stop_x; group += kLanes) {
          const bool last_strip = strip + w.strip >= stop_y, last_run = number + 1 >= stop;
          Lookahead ahead;
          if (last_run) w.expect_filters(ahead, weight.to, group, strip);
          if (group == first_x)
            w.expect_outputs(ahead, dy, number + last_strip, last_strip ? first_y : strip + w.strip);
          if (last_strip && !last_run) w.expect_inputs(ahead, x, number + 1, group, group + w.depth_from(group));
          const Real* const inputs = scratch + w.x_start + (group - first_x) / kLanes * w.group_size();
          add(w, inputs, scratch + w.y_start, count, group, strip, piece, number > first, ahead);
          if (last_run)
            w.deliver_filters(piece, group, strip, scratch + w.filters_start, weight.to, weight.alpha, weight.beta);
          piece += keeps_sums * w.chunk_size();
        }
      }
    }
    for (Index y = first_y; bias.to && !first_x && y < stop_y; ++y) bias.put(y, biases[y]);
  }

  // to[product][layer][row] for one strip.
  void transform_gradients(const WinogradPass& w, Index number, Index count, Index strip, Real* to,
                           Real* biases) const {
    const Scheme& scheme = w.scheme();
    const Index width = w.width_from(strip);
    for (Index y = strip; y < strip + width; y += kLanes) {
      Wide sum = {};
      for (Index layer = 0; layer < w.y_layers; ++layer) {
        Real* const points = to + y - strip + layer * w.run * scheme.rows * width;
        w.y_grid.to_points(scheme.gradients, scheme.outputs, dy + y / kBlock * w.y_grid.plane, w.y_channels - y,
                           w.tiles_of(number) + layer * w.span, &Tile::y, count, points, scheme.rows * width,
                           w.y_step_for(width));
        for (Index row = 0; row < count * scheme.rows; ++row) {
          sum += load<Wide>(points + scheme.sum_point * w.y_point + row * width);
        }
      }
      store(biases + y, load<Wide>(biases + y) + sum);
    }
  }

  // piece[product][term][channel] for one group and one strip.
  static void add(const WinogradPass& w, const Real* inputs, const Real* gradients, Index count, Index group,
                  Index strip, Real* piece, bool adds, Lookahead& ahead) {
    const Index depth = w.depth_from(group), width = w.width_from(strip);
    const Panels& panels = panels_for(width / kLanes);
    ahead.spread_over(w.scheme().products * w.term_count * ((depth - 1) / panels.channels + 1));
    for (int product = 0; product < w.scheme().products; ++product) {
      for (Index term = 0; term < w.term_count; ++term) {
        const Stretch rows = {w.terms[term].x_row * kLanes, w.terms[term].y_row * kLanes, count * w.scheme().rows};
        for (Index k = 0; k < depth; k += panels.channels) {
          panels.by_channel(inputs + product * w.x_point + k, &rows, &rows + 1, gradients + product * w.y_point,
                            piece + product * w.w_point + (term * kLanes + k) * width, adds,
                            ahead.errands(rows.depth, w.x_point));
        }
      }
    }
  }
};

}  // namespace
}  // namespace cg
