// Between a slot and pieces that each hold some of its channels. blockIdx.y is the piece.
#include "epilogue.cuh"
#include "reduce.cuh"

// Channels `start` to `start + count` of the slot. It may have more pixels, at the far end of each axis.
struct Piece {
  T* data;  // null for zeros
  const Real* bias;
  Extent size;
  int pitch, start, count;
  Divisor vectors;  // of each pixel, that the kernel visits
};

template <int N>
DEVICE void join_piece(const Piece& piece, const Extent& size, int batch, const Epilogue& epilogue) {
  for_each(batch * size.volume() * piece.vectors.value, [&](int pixel) {
    const int c = piece.vectors.take(pixel) * N;
    const int from = piece.size.pixel(size.locate(pixel)) * piece.pitch + c;
    const auto x = piece.data ? Vector<N>::load(piece.data + from) : Vector<N>::zeros();
    epilogue.finish(pixel, piece.start + c, x, piece.bias ? piece.bias + c : nullptr);
  });
}

// Concat, crop, bias, addend, activation and mask in one. A piece may be the slot itself.
KERNEL join(const __grid_constant__ Jobs<Piece> pieces, Extent size, int batch, int wide, Epilogue epilogue) {
  if (wide) return join_piece<kWide>(pieces.at[blockIdx.y], size, batch, epilogue);
  join_piece<1>(pieces.at[blockIdx.y], size, batch, epilogue);
}

template <int N>
DEVICE void cut_piece(const Piece& piece, const Extent& size, int batch, const T* x, int channels) {
  for_each(batch * piece.size.volume() * piece.vectors.value, [&](int pixel) {
    const int c = piece.vectors.take(pixel) * N;
    const Point point = piece.size.locate(pixel);
    const auto value = c < piece.count && size.holds(point)
                           ? Vector<N>::load(x + size.pixel(point) * channels + piece.start + c)
                           : Vector<N>::zeros();
    value.store(piece.data + pixel * piece.pitch + c);
  });
}

// The sum over all pixels of some channels: a bias gradient.
struct ChannelSum {
  Output output;
  Columns columns;
  int start;
};

// Split, and pad with zeros. The first `sum_count` rows of the grid take sums instead.
KERNEL cut(const __grid_constant__ Jobs<Piece> pieces, Extent size, int batch, int wide, const T* x, int channels,
           const __grid_constant__ Jobs<ChannelSum> sums, int sum_count) {
  const int piece = int(blockIdx.y) - sum_count;
  if (piece >= 0 && wide) return cut_piece<kWide>(pieces.at[piece], size, batch, x, channels);
  if (piece >= 0) return cut_piece<1>(pieces.at[piece], size, batch, x, channels);
  const ChannelSum& job = sums.at[blockIdx.y];
  if (!job.columns.has_block()) return;
  const int c = job.columns.column();
  job.columns.sum<1>([&](int pixel, Real* sum) { *sum += Real(x[pixel * channels + job.start + c]); },
                     [&](const Real* sum) { job.output.put(c, *sum); });
}

// Arrays of one size, which may have more pixels and channels than the slot.
struct Terms {
  const T* at[kMostJobs];
  int count;
  Extent size;
  int pitch;
};

// Channels from `start`. A column is a vector of them.
struct Share {
  T* piece;  // gets them packed, unless it is null
  Output total;
  Columns columns;
  int start;
};

template <int N>
DEVICE void spread_share(const Share& share, const Terms& terms, const Extent& size, const Epilogue& epilogue) {
  const int c = share.columns.column() * N;
  const auto add_pixel = [&](int pixel, Real* sums) {
    const int from = terms.size.pixel(size.locate(pixel)) * terms.pitch + share.start + c;
    auto x = Vector<N, Real>::zeros();
    for (int term = 0; term < terms.count; ++term) {
      const auto more = Vector<N>::load(terms.at[term] + from);
      x = Vector<N, Real>::of([&](int lane) { return x[lane] + more[lane]; });
    }
    const auto result = epilogue.finish(pixel, share.start + c, x, nullptr);
    if (share.piece) result.store(share.piece + pixel * share.columns.count * N + c);
#pragma unroll
    for (int lane = 0; lane < N; ++lane) sums[lane] += result[lane];
  };
  share.columns.sum<N>(add_pixel, [&](const Real* sums) {
#pragma unroll
    for (int lane = 0; lane < N; ++lane) share.total.put(c + lane, sums[lane]);
  });
}

// The `join` that ends a data gradient, and the `cut` of the layer before, in one pass. A term may be the slot itself.
KERNEL spread(const __grid_constant__ Jobs<Share> shares, const __grid_constant__ Terms terms, Extent size, int wide,
              Epilogue epilogue) {
  const Share& share = shares.at[blockIdx.y];
  if (!share.columns.has_block()) return;
  if (wide) return spread_share<kWide>(share, terms, size, epilogue);
  spread_share<1>(share, terms, size, epilogue);
}
