// Softmax and batch norm.
#include "reduce.cuh"

KERNEL softmax(const T* x, T* y, int pixels, int channels, int team) {
  for_each_row(pixels, team, [&](int pixel, int place) {
    const int count = pixel < 0 ? 0 : channels, first = pixel * channels;
    const auto logit = [&](int c) { return Real(x[first + c]); };
    const Normaliser all = normaliser(count, team, place, logit);
    for (int c = place; c < count; c += team) y[first + c] = T(cg::exp_of(all.log_probability(logit(c))));
  });
}

KERNEL softmax_gradient(const T* y, const T* dy, T* dx, int pixels, int channels, int team) {
  for_each_row(pixels, team, [&](int pixel, int place) {
    const int first = pixel * channels + place, stop = pixel < 0 ? first : (pixel + 1) * channels;
    Real dot = 0;
    for (int i = first; i < stop; i += team) dot += Real(y[i]) * Real(dy[i]);
    dot = team_sum(team, dot);
    for (int i = first; i < stop; i += team) dx[i] = T(Real(y[i]) * (Real(dy[i]) - dot));
  });
}

// `used` is (2, channels): the mean, and 1 / sqrt(variance + eps).
struct Statistics {
  Real *running_mean, *running_variance, *used;
  double eps, momentum;
  int channels;

  DEVICE void use(int c, double mean, double variance) const {
    used[c] = Real(mean);
    used[channels + c] = Real(1 / cg::sqrt_of(variance + eps));
  }
};

KERNEL running_statistics(Statistics s) {
  for_each(s.channels, [&](int c) { s.use(c, s.running_mean[c], s.running_variance[c]); });
}

KERNEL batch_statistics(Statistics s, const T* x, Columns columns) {
  const int c = columns.column();
  // Measured from one of the values and summed in double, so that a large mean cannot swamp the variance.
  const double origin = c < s.channels ? Real(x[c]) : 0;
  columns.sum<double, 2>(
      [&](int pixel, double* sums) {
        const double offset = Real(x[pixel * s.channels + c]) - origin;
        sums[0] += offset;
        sums[1] += offset * offset;
      },
      [&](const double* sums) {
        const double count = columns.rows, offset = sums[0] / count, mean = origin + offset;
        const double spread = sums[1] / count - offset * offset, variance = spread < 0 ? 0 : spread;
        const double kept = 1 - s.momentum, unbiased = variance * count / (count - 1);
        s.use(c, mean, variance);
        s.running_mean[c] = Real(kept * s.running_mean[c] + s.momentum * mean);
        s.running_variance[c] = Real(kept * s.running_variance[c] + s.momentum * unbiased);
      });
}

DEVICE Real normalised(T x, const Real* used, int c, int channels) { return (Real(x) - used[c]) * used[channels + c]; }

KERNEL batch_norm(const T* x, T* y, const Real* used, const Real* scale, const Real* shift, int count,
                  Divisor channels) {
  for_each(count, [&](int i) {
    int pixel = i;
    const int c = channels.take(pixel);
    y[i] = T(normalised(x[i], used, c, channels.value) * scale[c] + shift[c]);
  });
}

// `means` gets (2, channels): those of dy, and of dy times the normalised x.
KERNEL batch_norm_sums(const T* x, const T* dy, const Real* used, Columns columns, Real* means, Output dshift,
                       Output dscale) {
  const int c = columns.column(), channels = columns.count;
  columns.sum<Real, 2>(
      [&](int pixel, Real* sums) {
        const int i = pixel * channels + c;
        sums[0] += Real(dy[i]);
        sums[1] += Real(dy[i]) * normalised(x[i], used, c, channels);
      },
      [&](const Real* sums) {
        means[c] = sums[0] / columns.rows;
        means[channels + c] = sums[1] / columns.rows;
        dshift.put(c, sums[0]);
        dscale.put(c, sums[1]);
      });
}

// With `means`, x also acts through the batch's statistics.
KERNEL batch_norm_gradient(const T* x, const T* dy, T* dx, const Real* used, const Real* scale, const Real* means,
                           int count, Divisor channels) {
  for_each(count, [&](int i) {
    int pixel = i;
    const int c = channels.take(pixel), second = channels.value + c;
    Real gradient = Real(dy[i]);
    if (means) gradient -= means[c] + normalised(x[i], used, c, channels.value) * means[second];
    dx[i] = T(gradient * used[second] * scale[c]);
  });
}
