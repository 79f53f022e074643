// Losses: a weighted mean and its gradient.
#include "loss.h"
#include "reduce.cuh"

// In every layout a dense array is (outer, channels, inner), and one with a single channel (outer, inner).
struct Loss {
  const T* y;
  const Real* target;  // or
  const int* labels;
  const Real *pixel_weights, *class_weights;
  Real* dy;
  int pixels, ignored;
  Divisor channels, inner;

  DEVICE Real pixel_weight(int pixel) const { return pixel_weights ? pixel_weights[pixel] : 1; }
  DEVICE Real class_weight(int c) const { return class_weights ? class_weights[c] : 1; }

  DEVICE Real label_weight(int pixel) const {
    if (!labels) return 1;
    const int label = labels[pixel];
    return label < 0 || label >= channels.value || label == ignored ? 0 : class_weight(label);
  }
};

struct Mean {
  const double* weight_sums;  // from `weigh`, by block; null if every pixel weighs 1
  double* sums;               // by block
  Real *result, *total;
  int terms_per_pixel, accumulates;

  DEVICE double total_weight(int pixels) const {
    return terms_per_pixel * (weight_sums ? block_sum(weight_sums, gridDim.x) : double(pixels));
  }

  // Every thread gives its share of the mean.
  DEVICE void finish(double share, double weight) const {
    share = block_sum(share);
    if (threadIdx.x == 0) sums[blockIdx.x] = share;
    if (!arrives_last(0, gridDim.x)) return;
    const double mean = block_sum(sums, gridDim.x);
    if (threadIdx.x > 0) return;
    result[0] = Real(mean);
    result[1] = Real(weight);
    *total = Real(accumulates ? *total + mean : mean);
  }
};

// On the same grid as the loss.
KERNEL weigh(Loss loss, double* weight_sums) {
  double sum = 0;
  for_each(loss.pixels, [&](int pixel) { sum += loss.pixel_weight(pixel) * loss.label_weight(pixel); });
  sum = block_sum(sum);
  if (threadIdx.x == 0) weight_sums[blockIdx.x] = sum;
}

// Here and below, whatever a pixel of no weight holds, NaN too, stays out.
KERNEL pointwise_loss(Loss loss, Mean mean, int kind, double delta) {
  const double total_weight = mean.total_weight(loss.pixels);
  const Real per_weight = Real(total_weight == 0 ? 1 : 1 / total_weight);
  Real sum = 0;
  for_each(loss.pixels * loss.channels.value, [&](int i) {
    int outer = i;
    const int inner = loss.inner.take(outer);
    const Real weight = loss.pixel_weight(loss.channels.quotient(outer) * loss.inner.value + inner);
    const auto term = cg::pointwise_loss(kind, Real(delta), Real(loss.y[i]), loss.target[i]);
    if (weight != 0) sum += term.value * (weight * per_weight);
    if (loss.dy) loss.dy[i] = weight != 0 ? term.gradient * (weight * per_weight) : 0;
  });
  mean.finish(sum, total_weight);
}

KERNEL cross_entropy(Loss loss, Mean mean, int team) {
  const double total_weight = mean.total_weight(loss.pixels);
  const Real per_weight = Real(total_weight == 0 ? 1 : 1 / total_weight);
  Real sum = 0;
  for_each_row(loss.pixels, team, [&](int row, int place) {
    const int pixel = max(row, 0), classes = row < 0 ? 0 : loss.channels.value;
    int outer = pixel;
    const int inner = loss.inner.take(outer);
    const auto index = [&](int c) { return (outer * loss.channels.value + c) * loss.inner.value + inner; };
    const auto logit = [&](int c) { return Real(loss.y[index(c)]); };
    const Real label_weight = loss.label_weight(pixel), factor = loss.pixel_weight(pixel) * per_weight;
    const auto share = [&](int c) {
      if (loss.labels) return c == loss.labels[pixel] ? label_weight : Real(0);
      return loss.target[index(c)] * loss.class_weight(c);
    };
    const Normaliser all = normaliser(classes, team, place, logit);
    Real shares = 0;
    for (int c = place; c < classes; c += team) shares += share(c);
    shares = team_sum(team, shares);
    const bool counts = factor != 0 && label_weight != 0;
    for (int c = place; c < classes; c += team) {
      const auto term = cg::cross_entropy(all.log_probability(logit(c)), share(c), shares);
      if (counts) sum += term.value * factor;
      if (loss.dy) loss.dy[index(c)] = counts ? term.gradient * factor : 0;
    }
  });
  mean.finish(sum, total_weight);
}
