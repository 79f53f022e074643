// Region convolution: list the pixels to compute, then gather and scatter them a chunk at a time.
#include "epilogue.cuh"
#include "reduce.cuh"

// The pixels inside `keep`, if there is one, whose window touches `mask`. Each thread looks at a `run`.
struct Selection {
  const T *mask, *keep;
  Window window;
  int pixels, run;

  DEVICE bool selects(int pixel) const {
    if (keep && Real(keep[pixel]) == 0) return false;
    const Point out = window.output.locate(pixel);
    for (int tap = 0; tap < window.kernel.volume(); ++tap) {
      const int source = window.source(out, window.kernel.locate(tap));
      if (source >= 0 && Real(mask[source]) != 0) return true;
    }
    return false;
  }

  // Calls found(pixel, how many came before it) for this thread's, and returns their number.
  template <class Found>
  DEVICE int scan(Found found) const {
    const unsigned first = (blockIdx.x * kThreads + threadIdx.x) * run;
    int count = 0;
    for (unsigned pixel = first; pixel < first + run && pixel < unsigned(pixels); ++pixel) {
      if (selects(pixel)) found(int(pixel), count++);
    }
    return count;
  }
  DEVICE int count() const {
    return scan([](int, int) {});
  }
};

// The host reads `count`. The chunk at hand begins at `done`.
struct Progress {
  int count, done;
};

struct Chunk {
  const int* list;
  const Progress* progress;
  int rows;

  // -1 past the end of the list.
  DEVICE int pixel(int row) const { return row < progress->count - progress->done ? list[progress->done + row] : -1; }
};

KERNEL count_pixels(Selection selection, int* counts) {
  const int count = block_sum(selection.count());
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

// The list is in order, so that the weight gradient repeats.
KERNEL list_pixels(Selection selection, const int* counts, int* list, Progress* progress) {
  __shared__ int of_thread[kThreads];
  const int count = of_thread[threadIdx.x] = selection.count();
  int first = block_sum(counts, blockIdx.x);
  for (unsigned thread = 0; thread < threadIdx.x; ++thread) first += of_thread[thread];
  selection.scan([&](int pixel, int before) { list[first + before] = pixel; });
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == kThreads - 1) *progress = {first + count, 0};
}

KERNEL next_chunk(Progress* progress, int rows) {
  if (threadIdx.x == 0) progress->done += min(rows, progress->count - progress->done);
}

template <int N>
DEVICE void gather_rows(const Chunk& chunk, const Window& window, const Divisor& vectors, const T* x, T* rows) {
  for_each(chunk.rows * window.kernel.volume() * vectors.value, [&](int i) {
    int rest = i;
    const int vector = vectors.take(rest);
    const Point tap = window.kernel.locate(rest);
    const int pixel = chunk.pixel(tap.sample);
    const int source = pixel < 0 ? -1 : window.source(window.output.locate(pixel), tap);
    const auto value = source < 0 ? Vector<N>::zeros() : Vector<N>::load(x + (source * vectors.value + vector) * N);
    value.store(rows + i * N);
  });
}

// rows: (chunk, taps, channels), with zeros for padding and past the end of the list.
KERNEL gather(Chunk chunk, Window window, Divisor vectors, int wide, const T* x, T* rows) {
  if (wide) return gather_rows<kWide>(chunk, window, vectors, x, rows);
  gather_rows<1>(chunk, window, vectors, x, rows);
}

KERNEL scatter(Chunk chunk, Divisor channels, const T* rows, const Real* bias, Epilogue epilogue) {
  for_each(chunk.rows * channels.value, [&](int i) {
    int row = i;
    const int c = channels.take(row), pixel = chunk.pixel(row);
    if (pixel >= 0) epilogue.finish(pixel, c, Vector<1>::load(rows + i), bias ? bias + c : nullptr);
  });
}

KERNEL add_chunk(const T* share, Real* total, int count) {
  for_each(count, [&](int i) { total[i] += Real(share[i]); });
}
