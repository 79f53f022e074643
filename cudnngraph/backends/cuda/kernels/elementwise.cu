// Kernels that work on each element alone, and the gradient of the learned slopes.
#include "epilogue.cuh"
#include "random.h"
#include "reduce.cuh"

// A slot's bytes are rounded up to whole vectors, so there is no tail.
template <class Body>
DEVICE void combine(const T* a, const T* b, T* y, int vectors, Body body) {
  using Wide = Vector<kWide>;
  for_each(vectors, [&](int i) {
    const Wide first = Wide::load(a + i * kWide), second = b ? Wide::load(b + i * kWide) : first;
    Wide::of([&](int lane) { return body(first[lane], second[lane]); }).store(y + i * kWide);
  });
}

KERNEL add(const T* a, const T* b, T* y, int vectors) {
  combine(a, b, y, vectors, [](Real first, Real second) { return first + second; });
}

KERNEL multiply(const T* a, const T* b, T* y, int vectors) {
  combine(a, b, y, vectors, [](Real first, Real second) { return first * second; });
}

KERNEL activate(Function function, const T* x, T* y, int vectors) {
  combine(x, nullptr, y, vectors, [&](Real value, Real) { return function(value); });
}

KERNEL activate_gradient(Function function, const T* y, const T* dy, T* dx, int vectors) {
  combine(y, dy, dx, vectors, [&](Real output, Real gradient) { return function.gradient(output, gradient); });
}

KERNEL scale(const T* x, T* y, const Real* factor, const Real* shift, int count, Divisor channels) {
  for_each(count, [&](int i) {
    int pixel = i;
    const int c = channels.take(pixel);
    y[i] = T(Real(x[i]) * factor[c] + shift[c]);
  });
}

KERNEL dropout(const T* x, T* y, double rate, unsigned long long key, const long long* draws, Divisor pixels, int count,
               Divisor channels) {
  for_each(count, [&](int i) {
    int sample = i;
    const int c = channels.take(sample), pixel = pixels.take(sample);
    const int in_nchw = (sample * channels.value + c) * pixels.value + pixel;
    y[i] = T(cg::dropped_out(Real(x[i]), rate, cg::uniform(key, *draws, in_nchw)));
  });
}

struct Slopes {
  const Real *below, *above, *threshold;

  DEVICE Real limit(int c) const { return threshold ? threshold[c] : 0; }
  DEVICE Real at(int c, Real x) const { return cg::threshold_slope(x, below[c], above ? above[c] : Real(1), limit(c)); }
};

KERNEL threshold(Slopes slopes, const T* x, T* y, int count, Divisor channels) {
  for_each(count, [&](int i) {
    int pixel = i;
    y[i] = T(Real(x[i]) * slopes.at(channels.take(pixel), Real(x[i])));
  });
}

KERNEL threshold_gradient(Slopes slopes, const T* x, const T* dy, T* dx, Columns columns, Output dbelow, Output dabove,
                          Output dthreshold) {
  const int c = columns.column();
  columns.sum<Real, 3>(
      [&](int pixel, Real* sums) {
        const int i = pixel * columns.count + c;
        const Real value = Real(x[i]), gradient = Real(dy[i]);
        const bool is_above = value > slopes.limit(c);
        if (dx) dx[i] = T(gradient * slopes.at(c, value));
        sums[0] += is_above ? 0 : value * gradient;
        sums[1] += is_above ? value * gradient : 0;
        sums[2] += gradient;
      },
      [&](const Real* sums) {
        dbelow.put(c, sums[0]);
        dabove.put(c, sums[1]);
        dthreshold.put(c, sums[2]);
      });
}
