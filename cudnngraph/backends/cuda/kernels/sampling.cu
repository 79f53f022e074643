// Resample and max pooling. Gradients are gathered by each input, so they need no atomics.
#include "epilogue.cuh"
#include "tally.h"

// Along one axis: output o reads the `sources` from `starts[o]` up to `starts[o + 1]`.
struct Taps {
  const int *starts, *sources;
  const Real* weights;
};

struct Resampling {
  Taps deep, down, across;
  Extent input, output;
  Divisor vectors;  // of a pixel
};

template <int N>
DEVICE void resample_by(const Resampling& r, const T* x, T* y, int count) {
  for_each(count, [&](int i) {
    int pixel = i;
    const int vector = r.vectors.take(pixel);
    const Point out = r.output.locate(pixel);
    Real sums[N] = {};
    for (int d = r.deep.starts[out.at[0]]; d < r.deep.starts[out.at[0] + 1]; ++d) {
      for (int row = r.down.starts[out.at[1]]; row < r.down.starts[out.at[1] + 1]; ++row) {
        for (int c = r.across.starts[out.at[2]]; c < r.across.starts[out.at[2] + 1]; ++c) {
          const int source = r.input.pixel({out.sample, {r.deep.sources[d], r.down.sources[row], r.across.sources[c]}});
          const auto values = Vector<N>::load(x + (source * r.vectors.value + vector) * N);
          const Real weight = r.deep.weights[d] * r.down.weights[row] * r.across.weights[c];
#pragma unroll
          for (int lane = 0; lane < N; ++lane) sums[lane] += weight * values[lane];
        }
      }
    }
    Vector<N>::of([&](int lane) { return sums[lane]; }).store(y + i * N);
  });
}

KERNEL resample(Resampling resampling, const T* x, T* y, int count, int wide) {
  wide ? resample_by<kWide>(resampling, x, y, count) : resample_by<1>(resampling, x, y, count);
}

// A maximum and the pixel that holds it. With no pixel, nothing has been seen.
struct Pooled {
  Real value;
  int pixel;

  DEVICE void take(bool propagate_nan, const Pooled& later) {
    if (later.pixel >= 0 && (pixel < 0 || cg::beats(later.value, value, propagate_nan))) *this = later;
  }
};

// Writes y, or else the `winners`. `helpers` threads share a large window, each taking a run of taps.
KERNEL max_pool(Window window, int propagate_nan, const T* x, T* y, int* winners, int count, Divisor channels,
                int helpers) {
  __shared__ Pooled shares[kThreads];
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
      if (source >= 0) pooled.take(propagate_nan, {Real(x[source * channels.value + c]), source});
    }
    if (helpers > 1) {
      shares[threadIdx.x] = pooled;
      __syncthreads();
      for (int other = 1; helper == 0 && other < helpers; ++other) {
        pooled.take(propagate_nan, shares[threadIdx.x + other * outputs]);
      }
      __syncthreads();
    }
    if (helper > 0 || i >= unsigned(count)) continue;
    if (winners) {
      winners[i] = pooled.pixel;
    } else {
      y[i] = T(pooled.value);
    }
  }
}

KERNEL max_pool_gradient(Window window, const int* winners, const T* dy, Epilogue rest, int count, Divisor channels) {
  for_each(count, [&](int i) {
    int pixel = i;
    const int c = channels.take(pixel);
    const Point in = window.input.locate(pixel);
    Point low = in, high = in;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const int padded = in.at[a] + window.before[a];
      const int beyond = padded - (window.kernel.axis[a].value - 1);
      low.at[a] = beyond > 0 ? window.stride[a].quotient(beyond - 1) + 1 : 0;
      high.at[a] = min(window.stride[a].quotient(padded), window.output.axis[a].value - 1);
    }
    Real sum = 0;
    for (int z = low.at[0]; z <= high.at[0]; ++z) {
      for (int y = low.at[1]; y <= high.at[1]; ++y) {
        for (int x = low.at[2]; x <= high.at[2]; ++x) {
          const int from = window.output.pixel({in.sample, {z, y, x}}) * channels.value + c;
          if (winners[from] == pixel) sum += Real(dy[from]);
        }
      }
    }
    rest.finish(pixel, c, Vector<1>::of([&](int) { return sum; }), nullptr);
  });
}
