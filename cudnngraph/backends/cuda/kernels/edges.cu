// Between a slot and a dense array in any layout.
#include "common.cuh"

constexpr int kTile = 32;

struct Edge {
  int rows, itemsize, tiled;  // the slot has `rows` pixels; the dense array's items may be wider than T
  Divisor channels, pixels;   // of one sample
  int sample_stride, channel_stride, pixel_stride;

  DEVICE int dense_index(int row, int channel) const {
    const int pixel = pixels.take(row);
    return row * sample_stride + channel * channel_stride + pixel * pixel_stride;
  }
};

// write(row, channel, read(row, channel)) for every element. With many channels that lie apart in the dense
// array, tiles pass through shared memory so that both sides are coalesced.
template <bool kFromDense, class Read, class Write>
DEVICE void transfer(const Edge& edge, Read read, Write write) {
  const int channels = edge.channels.value;
  if (!edge.tiled) {
    return for_each(edge.rows * channels, [&](int row) {
      const int channel = edge.channels.take(row);
      write(row, channel, read(row, channel));
    });
  }
  __shared__ Real tile[kTile][kTile + 1];  // the spare column keeps a warp off a single bank
  const int across = (channels - 1) / kTile + 1, tiles = across * ((edge.rows - 1) / kTile + 1);
  const int fast = threadIdx.x % kTile;
  for (int number = blockIdx.x; number < tiles; number += gridDim.x) {
    const int row = number / across * kTile, channel = number % across * kTile;
    for (int slow = threadIdx.x / kTile; slow < kTile; slow += kThreads / kTile) {
      const int r = kFromDense ? fast : slow, c = kFromDense ? slow : fast;
      if (row + r < edge.rows && channel + c < channels) tile[r][c] = read(row + r, channel + c);
    }
    __syncthreads();
    for (int slow = threadIdx.x / kTile; slow < kTile; slow += kThreads / kTile) {
      const int r = kFromDense ? slow : fast, c = kFromDense ? fast : slow;
      if (row + r < edge.rows && channel + c < channels) write(row + r, channel + c, tile[r][c]);
    }
    __syncthreads();
  }
}

KERNEL load_slot(const void* x, T* y, Edge edge, double alpha, const double* loss_scale) {
  const Real factor = Real(loss_scale ? alpha * *loss_scale : alpha);
  transfer<true>(
      edge,
      [&](int row, int channel) {
        const int at = edge.dense_index(row, channel);
        if (edge.itemsize == sizeof(T)) return Real(static_cast<const T*>(x)[at]);
        if (edge.itemsize == sizeof(float)) return Real(static_cast<const float*>(x)[at]);
        return Real(static_cast<const double*>(x)[at]);
      },
      [&](int row, int channel, Real value) { y[row * edge.channels.value + channel] = T(factor * value); });
}

KERNEL store_slot(const T* x, Output y, Edge edge) {
  transfer<false>(
      edge, [&](int row, int channel) { return Real(x[row * edge.channels.value + channel]); },
      [&](int row, int channel, Real value) {
        const int at = edge.dense_index(row, channel);
        if (edge.itemsize == sizeof(T)) return y.put<T>(at, value);
        if (edge.itemsize == sizeof(float)) return y.put<float>(at, value);
        y.put<double>(at, value);
      });
}
