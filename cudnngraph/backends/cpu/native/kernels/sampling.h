// Pooling and upsampling, on three spatial axes.
#pragma once

#include "planes.h"

namespace cg {
namespace {

// Walks the positions of y, each of which reads a few of x. A gradient adds to those, so its chunks are whole samples.
struct SamplingKernel : PlaneKernel {
  using PlaneKernel::PlaneKernel;
  const Index *x_size = arg("x_size"), *y_size = arg("y_size");
  Index x_plane = arg("x_plane");
  Index x_pixels = x_size[0] * x_size[1] * x_size[2];

  // Calls `visit(offset of the sample in x, place in y, offset in y)`.
  template <class Visit>
  void each_place(const Span& span, Visit visit) const {
    each_sample(span, [&](Index sample, Index pixel, Index count, Index at) {
      Index place[3] = {pixel / y_size[2] / y_size[1], pixel / y_size[2] % y_size[1], pixel % y_size[2]};
      for (Index p = 0; p < count; ++p) {
        visit(span.block * x_plane + sample * x_pixels * kBlock, place, at + p * kBlock);
        for (int axis = 2; ++place[axis] == y_size[axis] && axis > 0; --axis) place[axis] = 0;
      }
    });
  }

  Index x_offset(Index d, Index row, Index column) const {
    return ((d * x_size[1] + row) * x_size[2] + column) * kBlock;
  }

  void clear(Real* dx, const Span& span) const {
    const Index first = span.begin / pixels * x_pixels, last = span.end / pixels * x_pixels;
    __builtin_memset(dx + span.block * x_plane + first * kBlock, 0, (last - first) * kBlock * sizeof(Real));
  }
};

struct PoolingKernel : SamplingKernel {
  using SamplingKernel::SamplingKernel;
  const Index *window = arg("window"), *stride = arg("stride"), *before = arg("before"), *after = arg("after");
  bool maximum = arg("maximum"), counts_padding = arg("counts_padding"), propagate_nan = arg("propagate_nan");
  const Real* x = arg("x");

  struct Window {
    Index from[3], to[3];
    Index divisor;
  };

  Window window_at(const Index* place) const {
    Window w = {{}, {}, 1};
    for (int axis = 0; axis < 3; ++axis) {
      const Index start = place[axis] * stride[axis] - before[axis], end = start + window[axis];
      w.from[axis] = larger<Index>(start, 0);
      w.to[axis] = smaller(end, x_size[axis]);
      w.divisor *= counts_padding ? smaller(end, x_size[axis] + after[axis]) - start : w.to[axis] - w.from[axis];
    }
    return w;
  }

  template <class Visit>
  void each_inside(const Window& w, Index sample, Visit visit) const {
    for (Index d = w.from[0]; d < w.to[0]; ++d) {
      for (Index row = w.from[1]; row < w.to[1]; ++row) {
        for (Index column = w.from[2]; column < w.to[2]; ++column) visit(sample + x_offset(d, row, column));
      }
    }
  }

  // The maximum of a window; `winner` counts from its first pixel to the one that holds it.
  Pack best_inside(const Window& w, Index sample, MaskOf<Pack>& winner) const {
    Pack best = load<Pack>(x + sample + x_offset(w.from[0], w.from[1], w.from[2]));
    MaskOf<Pack> number = winner = MaskOf<Pack>{};
    each_inside(w, sample, [&](Index at) {
      const Pack v = load<Pack>(x + at);
      const MaskOf<Pack> wins = beats(v, best, propagate_nan);
      best = wins ? v : best;
      winner = wins ? number : winner;
      number += 1;
    });
    return best;
  }
};

struct Pool : PoolingKernel {
  using PoolingKernel::PoolingKernel;
  Real* y = arg("y");

  void run(const Span& span) const override {
    each_place(span, [&](Index sample, const Index* place, Index at) {
      const Window w = window_at(place);
      MaskOf<Pack> winner;
      if (maximum) return store(y + at, best_inside(w, sample, winner));
      PackSum sum = {};
      each_inside(w, sample, [&](Index from) { sum += widened(load<Pack>(x + from)); });
      store(y + at, narrowed(sum) / Real(w.divisor));
    });
  }
};

struct PoolGradient : PoolingKernel {
  using PoolingKernel::PoolingKernel;
  const Real* dy = arg("dy");
  Real* dx = arg("dx");

  void run(const Span& span) const override {
    clear(dx, span);
    each_place(span, [&](Index sample, const Index* place, Index at) {
      const Window w = window_at(place);
      const Pack share = maximum ? load<Pack>(dy + at) : load<Pack>(dy + at) / Real(w.divisor);
      MaskOf<Pack> winner = {}, number = {};
      if (maximum) best_inside(w, sample, winner);
      each_inside(w, sample, [&](Index to) {
        store(dx + to, load<Pack>(dx + to) + (winner == number ? share : Pack{}));
        if (maximum) number += 1;  // for an average, every pixel stays the winner
      });
    });
  }
};

struct UpsamplingKernel : SamplingKernel {
  using SamplingKernel::SamplingKernel;
  bool linear = arg("linear");

  // Calls `visit(offset in x, share)` for each pixel that a place in y reads.
  template <class Visit>
  void each_source(const Index* place, Index sample, Visit visit) const {
    Index at[3][2], count[3];
    Real share[3][2];
    for (int axis = 0; axis < 3; ++axis) {
      const Interpolation mix = interpolation(place[axis], factors[axis], x_size[axis], linear);
      at[axis][0] = mix.low, at[axis][1] = mix.high, count[axis] = mix.share == 0 ? 1 : 2;
      share[axis][0] = 1 - mix.share, share[axis][1] = mix.share;
    }
    for (int d = 0; d < count[0]; ++d) {
      for (int row = 0; row < count[1]; ++row) {
        for (int column = 0; column < count[2]; ++column) {
          visit(sample + x_offset(at[0][d], at[1][row], at[2][column]), share[0][d] * share[1][row] * share[2][column]);
        }
      }
    }
  }

  Index factors[3] = {y_size[0] / x_size[0], y_size[1] / x_size[1], y_size[2] / x_size[2]};
};

struct Upsample : UpsamplingKernel {
  using UpsamplingKernel::UpsamplingKernel;
  const Real* x = arg("x");
  Real* y = arg("y");

  void run(const Span& span) const override {
    each_place(span, [&](Index sample, const Index* place, Index at) {
      Pack sum = {};
      each_source(place, sample, [&](Index from, Real share) { sum += load<Pack>(x + from) * share; });
      store(y + at, sum);
    });
  }
};

struct UpsampleGradient : UpsamplingKernel {
  using UpsamplingKernel::UpsamplingKernel;
  const Real* dy = arg("dy");
  Real* dx = arg("dx");

  void run(const Span& span) const override {
    clear(dx, span);
    each_place(span, [&](Index sample, const Index* place, Index at) {
      const Pack gradient = load<Pack>(dy + at);
      each_source(place, sample, [&](Index to, Real share) { store(dx + to, load<Pack>(dx + to) + gradient * share); });
    });
  }
};

}  // namespace
}  // namespace cg
