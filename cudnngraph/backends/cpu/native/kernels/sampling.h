// Resample and max pooling, on three spatial axes.
#pragma once

#include "finish.h"
#include "planes.h"

namespace cg {
namespace {

// Walks the positions of y, each of which reads a few of x.
struct SamplingKernel : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  const Index *x_size = arg("x_size"), *y_size = arg("y_size");
  Index x_plane = arg("x_plane");
  Index x_pixels = x_size[0] * x_size[1] * x_size[2];

  // The columns of one row of y that lie in a span.
  struct Row {
    Index sample;  // its offset in x
    Index d, row, first, last;
    Index at;  // the offset in y of its column 0
  };

  template <class Visit>
  void each_row(const Span& span, Visit visit) const {
    const Index width = y_size[2];
    each_sample(span, [&](Index sample, Index pixel, Index count, Index at) {
      Row r = {span.block * x_plane + sample * x_pixels * kBlock, pixel / width / y_size[1], pixel / width % y_size[1]};
      r.first = pixel % width, r.at = at - r.first * kBlock;
      for (; count > 0; count -= r.last - r.first, r.first = 0, r.at += width * kBlock) {
        r.last = smaller(width, r.first + count);
        visit(r);
        if (++r.row == y_size[1]) r.row = 0, ++r.d;
      }
    });
  }

  Index x_offset(Index d, Index row, Index column) const {
    return ((d * x_size[1] + row) * x_size[2] + column) * kBlock;
  }
};

// Along one axis: output o reads the `sources` from `starts[o]` up to `starts[o + 1]`.
struct Taps {
  const std::int32_t *starts, *sources;
  const Real* weights;
};

// The rows of x that a row of y reads are blended first, whole registers at a time.
struct Resample : SamplingKernel {
  static constexpr Index kLongestBlend = 1024;  // pixels

  using SamplingKernel::SamplingKernel;
  const Taps* axes = arg("axes");
  bool keeps_columns = arg("keeps_columns");
  const Real* x = arg("x");
  Real* y = arg("y");

  void run(const Span& span) const override {
    const Taps deep = axes[0], down = axes[1];
    alignas(64) Real blend[kLongestBlend * kBlock];
    each_row(span, [&](const Row& row) {
      const Index first_d = deep.starts[row.d], last_d = deep.starts[row.d + 1];
      const Index first_r = down.starts[row.row], last_r = down.starts[row.row + 1];
      const Index taps = (last_d - first_d) * (last_r - first_r), start = row.first * kBlock;
      const bool blends = !keeps_columns && taps > 1 && x_size[2] <= kLongestBlend;
      Real* const to = y + row.at;
      if (!taps) __builtin_memset(to + start, 0, (row.last - row.first) * kBlock * sizeof(Real));
      for (Index d = first_d; d < last_d; ++d) {
        for (Index r = first_r; r < last_r; ++r) {
          const Real* const from = x + row.sample + x_offset(deep.sources[d], down.sources[r], 0);
          const Real weight = deep.weights[d] * down.weights[r];
          const bool adds = d != first_d || r != first_r;
          if (keeps_columns) {
            scaled(from + start, weight, adds, row.last - row.first, to + start);
          } else if (blends) {
            scaled(from, weight, adds, x_size[2], blend);
          } else {
            along(from, weight, adds, row, to);
          }
        }
      }
      if (blends) along(blend, 1, false, row, to);
    });
  }

 private:
  static void scaled(const Real* from, Real weight, bool adds, Index count, Real* to) {
    Index at = 0;
    for (; at + kLanes <= count * kBlock; at += kLanes)
      store(to + at, load<Wide>(from + at) * weight + (adds ? load<Wide>(to + at) : Wide{}));
    if (at < count * kBlock) store(to + at, load<Pack>(from + at) * weight + (adds ? load<Pack>(to + at) : Pack{}));
  }

  void along(const Real* from, Real weight, bool adds, const Row& row, Real* to) const {
    const Taps across = axes[2];
    const auto term = [&](Index c) { return load<Pack>(from + Index(across.sources[c]) * kBlock) * across.weights[c]; };
    for (Index column = row.first, last = row.last, c = across.starts[column]; column < last; ++column) {
      const Index end = across.starts[column + 1];
      Pack sum = {};
      for (; c + 1 < end; c += 2) sum += term(c) + term(c + 1);
      if (c < end) sum += term(c++);
      store(to + column * kBlock, sum * weight + (adds ? load<Pack>(to + column * kBlock) : Pack{}));
    }
  }
};

struct PoolingKernel : SamplingKernel {
  using SamplingKernel::SamplingKernel;
  const Index *window = arg("window"), *stride = arg("stride"), *before = arg("before");
  bool propagate_nan = arg("propagate_nan");
  const Real* x = arg("x");

  // Along one axis, the pixels of x in a window.
  struct Range {
    Index first, count;
  };

  Range inside(int axis, Index output) const {
    const Index start = output * stride[axis] - before[axis], first = larger<Index>(start, 0);
    return {first, smaller(start + window[axis], x_size[axis]) - first};
  }

  // Calls `visit(offset in y, first offset in x, each_inside)` on each window. `each_inside(f)` gives f them all.
  template <class Visit>
  void each_window(const Row row, Visit visit) const {
    const Range planes = inside(0, row.d), rows = inside(1, row.row);
    const Index down = x_offset(0, 1, 0), deep = x_offset(1, 0, 0);
    const Index start = row.sample + x_offset(planes.first, rows.first, 0);
    for (Index column = row.first; column < row.last; ++column) {
      const Range columns = inside(2, column);
      const Index corner = start + columns.first * kBlock;
      const auto sized = [&](Index height, Index width) __attribute__((always_inline)) {
        visit(row.at + column * kBlock, corner, [=](auto take) __attribute__((always_inline)) {
          for (Index d = 0; d < planes.count; ++d) {
            CG_UNROLL_4 for (Index r = 0; r < height; ++r) {
              CG_UNROLL_4 for (Index c = 0; c < width; ++c) take(corner + d * deep + r * down + c * kBlock);
            }
          }
        });
      };
      // The usual sizes are spelled out, so that their loops unroll.
      const Index side = rows.count == columns.count ? rows.count : 0;
      side == 2 ? sized(2, 2) : side == 3 ? sized(3, 3) : sized(rows.count, columns.count);
    }
  }
};

struct MaxPool : PoolingKernel {
  using PoolingKernel::PoolingKernel;
  Real* y = arg("y");

  void run(const Span& span) const override {
    const auto pool = [x = x, y = y, nan = propagate_nan](Index at, Index corner, auto each_inside) {
      Pack best = load<Pack>(x + corner);
      each_inside([&](Index from) { best = beats(load<Pack>(x + from), best, nan) ? load<Pack>(x + from) : best; });
      store(y + at, best);
    };
    each_row(span, [&](const Row& row) { each_window(row, pool); });
  }
};

// It adds to dx, so its chunks are whole samples. Rows of dx are cleared just ahead of the windows, and finished just
// behind them, while they are in the cache.
struct MaxPoolGradient : PoolingKernel {
  explicit MaxPoolGradient(const Arguments& arguments) : PoolingKernel(arguments), rest(arguments) {}
  const Finisher rest;
  const Real* dy = arg("dy");

  void run(const Span& span) const override {
    const auto spread = [x = x, dy = dy, dx = rest.y, nan = propagate_nan](Index at, Index corner, auto each_inside) {
      const Pack gradient = load<Pack>(dy + at);
      Pack best = load<Pack>(x + corner);
      MaskOf<Pack> winner = {}, number = {};
      each_inside([&](Index from) {
        const MaskOf<Pack> wins = beats(load<Pack>(x + from), best, nan);
        best = wins ? load<Pack>(x + from) : best;
        winner = wins ? number : winner;
        number += 1;
      });
      each_inside([&](Index to) {
        store(dx + to, load<Pack>(dx + to) + (winner == 0 ? gradient : Pack{}));
        winner -= 1;
      });
    };
    const auto start_of = [&](Index position) { return span.block * x_plane + position / pixels * x_pixels * kBlock; };
    Index cleared = start_of(span.begin), finished = cleared;
    const auto advance = [&](Index done, Index needed) {
      if (needed > cleared) __builtin_memset(rest.y + cleared, 0, (needed - cleared) * sizeof(Real)), cleared = needed;
      if (done > finished) finish(span.block, finished, done), finished = done;
    };
    each_row(span, [&](const Row& row) {
      const Range planes = inside(0, row.d), rows = inside(1, row.row);
      advance(row.sample + x_offset(planes.first, row.d + 1 == y_size[0] ? rows.first : 0, 0),
              row.sample + x_offset(planes.first + planes.count - 1, rows.first + rows.count, 0));
      each_window(row, spread);
    });
    advance(start_of(span.end), start_of(span.end));
  }

 private:
  void finish(Index block, Index first, Index last) const {
    constexpr Index kMost = 128;
    for (Index places[kMost + kRampSpare]; (rest.addend || rest.activated) && first < last; first += kMost * kBlock) {
      const Index count = smaller(kMost, (last - first) / kBlock);
      ramp(places, first - block * x_plane, kBlock, count);
      rest.finish(block, rest.y + first, kBlock, lanes_of(block), places, count);
    }
  }
};

}  // namespace
}  // namespace cg
