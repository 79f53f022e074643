// Depthwise convolution. A tile of x is copied into a buffer with its padding, a register of channels to a pixel.
// There every tap is one offset and every load is aligned, whatever the stride. depthwise.py makes the tables.
#pragma once

#include "finish.h"

namespace cg {
namespace {

// The tiles of a lattice over (sample, depth, row, column), for groups of kLanes channels.
struct PaddedTiles {
  // Place l reads x from `l * x_step + low` to `reach` beyond that, and its phases are y from `l * y_step` on.
  struct Axis {
    Index x_size, y_size, x_step, y_step, low, reach, places, tile;
    Index pitch;  // in the buffer
  };
  struct Tap {
    Index offset, weight;
  };
  struct Phase {
    Index start[4];
    const Tap *first, *last;
  };
  struct Tile {
    Index from[4], to[4];
  };
  // Some places of one phase: their offsets in the buffer, and in a plane of y.
  struct Batch {
    static constexpr int kMost = 128, kTogether = 8;
    Index inputs[kMost + kRampSpare], outputs[kMost + kRampSpare], count = 0;
  };

  Axis axes[4];
  const Phase *first_phase, *last_phase;
  Index channels, x_plane;

  Tile tile(Index number) const {
    Tile t;
    for (int a = 3; a >= 0; --a) {
      const Index count = (axes[a].places + axes[a].tile - 1) / axes[a].tile;
      t.from[a] = number % count * axes[a].tile, t.to[a] = smaller(t.from[a] + axes[a].tile, axes[a].places);
      number /= count;
    }
    return t;
  }

  // From a group's first block to its second. A group without one has the first twice.
  Index to_second(Index group, Index plane) const { return group * kLanes + kBlock < channels ? plane : 0; }

  void fill(const Real* x, Index group, const Tile& t, Real* buffer) const {
    fill_axis<0>(x + group * (kLanes / kBlock) * x_plane, to_second(group, x_plane), t, 0, true, buffer);
  }

  // Asks for the lines of a group at some of a batch's places, so that they arrive while the sums are computed.
  void prefetch(const Real* slot, Index plane, Index group, const Index* places, Index count) const {
    const Real* const first = slot + group * (kLanes / kBlock) * plane;
    CG_UNROLL_4 for (Index p = 0; p < count; p += 2) {
      __builtin_prefetch(first + places[p], 0, 2);
      if (kLanes > kBlock) __builtin_prefetch(first + plane + places[p], 0, 2);
    }
  }

  // Calls `visit(phase, batch)` on all of a tile.
  template <class Visit>
  void each_batch(const Tile& t, Visit visit) const {
    for (const Phase* phase = first_phase; phase != last_phase; ++phase) {
      Batch batch;
      list<0>(t, *phase, 0, 0, batch, visit);
      if (batch.count) visit(*phase, batch);
    }
  }

 private:
  template <int kAxis>
  void fill_axis(const Real* x, Index second, const Tile& t, Index pixel, bool inside, Real* to) const {
    const Axis a = axes[kAxis];
    const Index first = t.from[kAxis] * a.x_step + a.low, last = (t.to[kAxis] - 1) * a.x_step + a.low + a.reach + 1;
    Index i = first;
    if constexpr (kAxis < 3) {
      for (; i < last; ++i, to += a.pitch)
        fill_axis<kAxis + 1>(x, second, t, pixel * a.x_size + i, inside && i >= 0 && i < a.x_size, to);
    } else {
      for (; i < last; ++i, to += kLanes) {
        const Index at = (pixel * a.x_size + i) * kBlock;
        store(to, inside && i >= 0 && i < a.x_size ? across_blocks(x + at, x + at + second, Lanes<Wide>{}) : Wide{});
      }
    }
  }

  template <int kAxis, class Visit>
  void list(const Tile& t, const Phase& phase, Index input, Index pixel, Batch& batch, Visit& visit) const {
    const Axis a = axes[kAxis];
    const Index end = smaller(t.to[kAxis] * a.y_step, a.y_size), step = a.x_step * a.pitch;
    for (Index at = t.from[kAxis] * a.y_step + phase.start[kAxis]; at < end;) {
      if constexpr (kAxis < 3) {
        list<kAxis + 1>(t, phase, input, pixel * a.y_size + at, batch, visit);
        at += a.y_step, input += step;
      } else {
        const Index left = a.y_step == 1 ? end - at : (end - at - 1) / a.y_step + 1;
        const Index count = smaller(left, Batch::kMost - batch.count);
        ramp(batch.inputs + batch.count, input, step, count);
        ramp(batch.outputs + batch.count, (pixel * a.y_size + at) * kBlock, a.y_step * kBlock, count);
        at += count * a.y_step, input += count * step, batch.count += count;
        if (batch.count == Batch::kMost) visit(phase, batch), batch.count = 0;
      }
    }
  }
};

// The forward pass or the data gradient. An item is a tile of a group.
struct DepthwiseGather : Finisher {
  using Finisher::Finisher;
  const PaddedTiles* tiling = arg("tiling");
  const Real *x = arg("x"), *weights = arg("weights");
  Real* buffers = arg("buffers");
  Index buffer_size = arg("buffer_size"), groups = arg("groups"), group_weights = arg("group_weights");

  void run_on(int thread, Index item) const override {
    constexpr int kTogether = PaddedTiles::Batch::kTogether;
    const Index group = item % groups;
    const PaddedTiles::Tile tile = tiling->tile(item / groups);
    const Real* const own = weights + group * group_weights;
    Real* const buffer = buffers + thread * buffer_size;
    tiling->fill(x, group, tile, buffer);
    tiling->each_batch(tile, [&](const PaddedTiles::Phase& phase, const PaddedTiles::Batch& batch) {
      alignas(64) Real sums[PaddedTiles::Batch::kMost][kLanes];
      for (Index first = 0; first < batch.count; first += kTogether) {
        const Index some = smaller<Index>(kTogether, batch.count - first);
        tiling->prefetch(y, y_plane, group, batch.outputs + first, some);
        if (y_plane == tiling->x_plane) tiling->prefetch(x, y_plane, group + 1, batch.outputs + first, some);
        Wide partial[kTogether] = {};
        const Real* corners[kTogether];
        CG_UNROLL for (int p = 0; p < kTogether; ++p) {
          corners[p] = buffer + batch.inputs[smaller(first + p, batch.count - 1)];
        }
        for (const PaddedTiles::Tap* tap = phase.first; tap != phase.last; ++tap) {
          const Wide weight = load<Wide>(own + tap->weight);
          CG_UNROLL for (int p = 0; p < kTogether; ++p) partial[p] += load<Wide>(corners[p] + tap->offset) * weight;
        }
        CG_UNROLL for (int p = 0; p < kTogether; ++p) store(sums[first + p], partial[p]);
      }
      for (Index c = group * kLanes; c < smaller((group + 1) * kLanes, tiling->channels); c += kBlock) {
        const Index lanes = smaller<Index>(kBlock, tiling->channels - c);
        finish(c / kBlock, sums[0] + c % kLanes, kLanes, lanes, batch.outputs, batch.count);
      }
    });
  }
};

// The gradients of a group's weights, and after them of its biases. An item is a group in a part of the tiles.
struct DepthwiseCorrelate : Kernel {
  static constexpr int kTaps = 9;

  using Kernel::Kernel;
  const PaddedTiles* tiling = arg("tiling");
  const Real *x = arg("x"), *dy = arg("dy");
  Real *buffers = arg("buffers"), *gradients = arg("gradients");  // the second is (parts, groups, group_weights)
  Index buffer_size = arg("buffer_size"), groups = arg("groups"), group_weights = arg("group_weights");
  Index dy_plane = arg("dy_plane"), tiles = arg("tiles"), parts = arg("parts");

  void run_on(int thread, Index item) const override {
    const Index group = item % groups, part = item / groups, second = tiling->to_second(group, dy_plane);
    const Real* const own_dy = dy + group * (kLanes / kBlock) * dy_plane;
    Real *const buffer = buffers + thread * buffer_size, *const own = gradients + item * group_weights;
    const auto add = [own](Index at, Wide sum) { store(own + at, load<Wide>(own + at) + sum); };
    __builtin_memset(own, 0, group_weights * sizeof(Real));
    for (Index number = tiles * part / parts; number < tiles * (part + 1) / parts; ++number) {
      const PaddedTiles::Tile tile = tiling->tile(number);
      tiling->fill(x, group, tile, buffer);
      tiling->each_batch(tile, [&](const PaddedTiles::Phase& phase, const PaddedTiles::Batch& batch) {
        Wide errors[PaddedTiles::Batch::kMost], total = {};
        for (Index p = 0; p < batch.count; ++p) {
          const Real* const first = own_dy + batch.outputs[p];
          total += errors[p] = across_blocks(first, first + second, Lanes<Wide>{});
        }
        add(group_weights - kLanes, total);
        for (const PaddedTiles::Tap* taps = phase.first; taps < phase.last; taps += kTaps) {
          const Index count = smaller<Index>(kTaps, phase.last - taps);
          Wide sums[kTaps] = {};
          const Real* shifted[kTaps];
          CG_UNROLL for (int t = 0; t < kTaps; ++t) shifted[t] = buffer + taps[smaller<Index>(t, count - 1)].offset;
          for (Index p = 0; p < batch.count; ++p) {
            if (taps == phase.first) tiling->prefetch(p % 2 ? x : dy, dy_plane, group + 1, batch.outputs + p, 1);
            CG_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] += load<Wide>(shifted[t] + batch.inputs[p]) * errors[p];
          }
          CG_UNROLL for (int t = 0; t < kTaps; ++t) {
            if (t < count) add(taps[t].weight, sums[t]);
          }
        }
      });
    }
  }
};

}  // namespace
}  // namespace cg
