// Pooling and upsampling. Gradients are gathered by each input, so they need no atomics.
#include "common.cuh"
#include "sampling.h"

struct Pooling {
  Window window;
  int after[3];
  int is_max, counts_padding, propagate_nan;

  // How many taps an average is over.
  DEVICE int taps_counted(const Point& out) const {
    int count = 1;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const Divisor& gap = window.dilation[a];
      const int start = out.at[a] * window.stride[a].value - window.before[a];
      const int skipped = counts_padding || start >= 0 ? 0 : gap.quotient(-start - 1) + 1;
      const int room = window.input.axis[a].value + (counts_padding ? after[a] : 0) - start;
      count *= min(window.kernel.axis[a].value, gap.quotient(room - 1) + 1) - skipped;
    }
    return count;
  }
};

// A sum, or a maximum and the pixel that holds it. With no pixel, nothing has been seen.
struct Pooled {
  Real value;
  int pixel;

  DEVICE void take(const Pooling& pooling, const Pooled& later) {
    if (later.pixel < 0) return;
    if (pixel < 0 || (pooling.is_max && cg::beats(later.value, value, pooling.propagate_nan))) {
      *this = later;
    } else if (!pooling.is_max) {
      value += later.value;
    }
  }
};

// Writes y, or the `winners` of a maximum. `helpers` threads share a large window, each taking a run of taps.
KERNEL pool(Pooling pooling, const T* x, T* y, int* winners, int count, Divisor channels, int helpers) {
  __shared__ Pooled shares[kThreads];
  const Window& window = pooling.window;
  const int outputs = kThreads / helpers, helper = threadIdx.x / outputs;
  const int taps = window.kernel.volume(), run = (taps - 1) / helpers + 1;
  for (unsigned first = blockIdx.x * outputs; first < unsigned(count); first += gridDim.x * outputs) {
    const unsigned i = first + threadIdx.x % outputs;
    int pixel = min(i, unsigned(count - 1));
    const int c = channels.take(pixel);
    const Point out = window.output.locate(pixel);
    Pooled pooled = {0, -1};
    for (int tap = helper * run; tap < taps && tap - helper * run < run; ++tap) {
      const int source = window.source(out, window.kernel.locate(tap));
      if (source >= 0) pooled.take(pooling, {Real(x[source * channels.value + c]), source});
    }
    if (helpers > 1) {
      shares[threadIdx.x] = pooled;
      __syncthreads();
      for (int other = 1; helper == 0 && other < helpers; ++other) {
        pooled.take(pooling, shares[threadIdx.x + other * outputs]);
      }
      __syncthreads();
    }
    if (helper > 0 || i >= unsigned(count)) continue;
    if (winners) {
      winners[i] = pooled.pixel;
    } else {
      y[i] = T(pooling.is_max ? pooled.value : pooled.value / pooling.taps_counted(out));
    }
  }
}

// Calls body(point) from `low` to `high`, both included.
template <class Body>
DEVICE void for_each_point(const Point& low, const Point& high, Body body) {
  for (int z = low.at[0]; z <= high.at[0]; ++z) {
    for (int y = low.at[1]; y <= high.at[1]; ++y) {
      for (int x = low.at[2]; x <= high.at[2]; ++x) body(Point{low.sample, {z, y, x}});
    }
  }
}

KERNEL pool_gradient(Pooling pooling, const int* winners, const T* dy, T* dx, int count, Divisor channels) {
  const Window& window = pooling.window;
  for_each(count, [&](int i) {
    int pixel = i;
    const int c = channels.take(pixel);
    const Point in = window.input.locate(pixel);
    Point low = in, high = in;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const int padded = in.at[a] + window.before[a];
      const int beyond = padded - (window.kernel.axis[a].value - 1) * window.dilation[a].value;
      low.at[a] = beyond > 0 ? window.stride[a].quotient(beyond - 1) + 1 : 0;
      high.at[a] = min(window.stride[a].quotient(padded), window.output.axis[a].value - 1);
    }
    Real sum = 0;
    for_each_point(low, high, [&](const Point& out) {
      const int from = window.output.pixel(out) * channels.value + c;
      bool is_read = !winners || winners[from] == pixel;
#pragma unroll
      for (int a = 0; a < 3; ++a) {
        int offset = in.at[a] + window.before[a] - out.at[a] * window.stride[a].value;
        is_read = is_read && window.dilation[a].take(offset) == 0;
      }
      if (is_read) sum += winners ? Real(dy[from]) : Real(dy[from]) / pooling.taps_counted(out);
    });
    dx[i] = T(sum);
  });
}

struct Upsampling {
  Extent small, large;
  int factor[3], linear;

  DEVICE cg::Interpolation along(int a, int output) const {
    return cg::interpolation(output, factor[a], small.axis[a].value, linear);
  }
};

// The share that an output has of one of the inputs on its axis.
DEVICE Real share_of(const cg::Interpolation& mix, int input) {
  return Real((mix.low == input ? 1 - mix.share : 0) + (mix.high == input ? mix.share : 0));
}

KERNEL upsample(Upsampling up, const T* x, T* y, int count, Divisor channels) {
  for_each(count, [&](int i) {
    int pixel = i;
    const int c = channels.take(pixel);
    const Point out = up.large.locate(pixel);
    const cg::Interpolation mix[] = {up.along(0, out.at[0]), up.along(1, out.at[1]), up.along(2, out.at[2])};
    const Point low = {out.sample, {int(mix[0].low), int(mix[1].low), int(mix[2].low)}};
    const Point high = {out.sample, {int(mix[0].high), int(mix[1].high), int(mix[2].high)}};
    Real sum = 0;
    for_each_point(low, high, [&](const Point& in) {
      const Real share = share_of(mix[0], in.at[0]) * share_of(mix[1], in.at[1]) * share_of(mix[2], in.at[2]);
      if (share != 0) sum += share * Real(x[up.small.pixel(in) * channels.value + c]);
    });
    y[i] = T(sum);
  });
}

KERNEL upsample_gradient(Upsampling up, const T* dy, T* dx, int count, Divisor channels) {
  for_each(count, [&](int i) {
    int pixel = i;
    const int c = channels.take(pixel);
    const Point in = up.small.locate(pixel);
    Point low = in, high = in;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const int first = in.at[a] * up.factor[a], last = first + up.factor[a] - 1;
      const int spill = up.linear ? up.factor[a] / 2 : 0;
      low.at[a] = first - min(spill, first);
      high.at[a] = last + min(spill, up.large.axis[a].value - 1 - last);
    }
    Real sum = 0;
    for_each_point(low, high, [&](const Point& out) {
      Real share = 1;
#pragma unroll
      for (int a = 0; a < 3; ++a) share *= up.linear ? share_of(up.along(a, out.at[a]), in.at[a]) : 1;
      if (share != 0) sum += share * Real(dy[up.large.pixel(out) * channels.value + c]);
    });
    dx[i] = T(sum);
  });
}
