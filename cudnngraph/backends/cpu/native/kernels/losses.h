// Losses on dense arrays, a vector of pixels at a time. Three launches: the sum of the weights, the terms and
// gradients, and the mean. Each item leaves its own sums, which are added in a fixed order.
#pragma once

#include "copies.h"

namespace cg {
namespace {

struct Strides {
  Index sample, channel, pixel;
};

// Where up to kLanes consecutive positions lie in a dense array.
class Places {
 public:
  Places(const Strides& strides, Index pixels, Index position, Index count) : count_(count) {
    Index sample = position < pixels ? 0 : position / pixels, pixel = position - sample * pixels;
    adjacent_ = count == kLanes && strides.pixel == 1 && pixel + kLanes <= pixels;
    for (int lane = 0; lane < (adjacent_ ? 1 : count); ++lane) {
      offsets_[lane] = sample * strides.sample + pixel * strides.pixel;
      if (++pixel == pixels) pixel = 0, ++sample;
    }
  }

  Index count() const { return count_; }
  Index offset(int lane) const { return adjacent_ ? offsets_[0] + lane : offsets_[lane]; }

  Wide read(const Real* array) const {
    if (adjacent_) return load<Wide>(array + offsets_[0]);
    Wide v = {};
    for (int lane = 0; lane < count_; ++lane) v[lane] = array[offsets_[lane]];
    return v;
  }

  void write(Real* array, Wide v) const {
    if (adjacent_) return store(array + offsets_[0], v);
    for (int lane = 0; lane < count_; ++lane) array[offsets_[lane]] = v[lane];
  }

 private:
  Index count_, offsets_[kLanes];
  bool adjacent_;
};

struct LossKernel : Kernel {
  using Kernel::Kernel;
  int kind = arg("kind");
  Index channels = arg("channels"), pixels = arg("pixels"), positions = arg("positions"), chunk = arg("chunk");
  Index items = arg("items");
  const Strides *strides = arg("strides"), *pixel_strides = arg("pixel_strides");  // the second for one channel
  const std::int32_t* labels = arg("labels");
  const Real *pixel_weights = arg("pixel_weights"), *class_weights = arg("class_weights");
  Index ignore = arg("ignore");
  double *weight_sums = arg("weight_sums"), *value_sums = arg("value_sums");  // one for each item

  // Each pixel's own weight, its label, and how much it counts towards the mean: 0 in the spare lanes.
  struct Weighting {
    Wide weight, label, count;
  };

  Weighting weighting(Index position, Index count) const {
    const Wide ones = count == kLanes ? splat<Wide>(1) : first_lanes<Wide>(count) ? splat<Wide>(1) : Wide{};
    if (!pixel_weights && !labels) return {ones, Wide{}, ones};
    const Places places(*pixel_strides, pixels, position, count);
    Weighting w = {pixel_weights ? places.read(pixel_weights) : ones, Wide{}, Wide{}};
    w.count = w.weight;
    for (int lane = 0; labels && lane < count; ++lane) {
      const Index label = labels[places.offset(lane)];
      w.label[lane] = label;
      w.count[lane] *= label < 0 || label >= channels || label == ignore ? 0 : class_weights ? class_weights[label] : 1;
    }
    return w;
  }

  double sum_of(const double* sums) const {
    double total = 0;
    for (Index item = 0; item < items; ++item) total += sums[item];
    return total;
  }

  double total_weight() const {
    return (pixel_weights || labels ? sum_of(weight_sums) : positions) * (kind == kCrossEntropy ? 1 : channels);
  }

  // The sum of what `term(position, count)` gives over the item's positions.
  template <class Term>
  double sum_over(Index item, Term term) const {
    constexpr Index kRun = 64 * kLanes;  // short enough to sum in Real
    const Index end = smaller(item * chunk + chunk, positions);
    double total = 0;
    for (Index start = item * chunk; start < end; start += kRun) {
      Wide sums = {};
      for (Index p = start; p < smaller(start + kRun, end); p += kLanes)
        sums += term(p, smaller<Index>(kLanes, end - p));
      total += lane_sum(sums);
    }
    return total;
  }
};

struct LossWeights : LossKernel {
  using LossKernel::LossKernel;

  void run(Index item) const override {
    weight_sums[item] = sum_over(item, [&](Index position, Index count) { return weighting(position, count).count; });
  }
};

struct LossTerms : LossKernel {
  using LossKernel::LossKernel;
  const Real *y = arg("y"), *target = arg("target");
  Real* dy = arg("dy");
  Real delta = arg("delta");

  void run(Index item) const override {
    const double total = total_weight();
    const Real factor = total > 0 ? 1 / total : 0;
    value_sums[item] = sum_over(item, [&](Index position, Index count) {
      const Places places(*strides, pixels, position, count);
      const Weighting w = weighting(position, count);
      Wide sum = {};
      // Whatever a pixel that does not count holds, NaN too, stays out.
      const auto take = [&](Index channel, LossTerm<Wide> term) {
        sum += w.count != 0 ? term.value * w.weight : Wide{};
        if (dy)
          places.write(dy + channel * strides->channel, w.count != 0 ? term.gradient * w.weight * factor : Wide{});
      };
      if (kind == kCrossEntropy) {
        classify(places, w, take);
      } else {
        for (Index c = 0; c < channels; ++c)
          take(c, pointwise_loss(kind, delta, channel(y, places, c), channel(target, places, c)));
      }
      return sum;
    });
  }

  Wide channel(const Real* array, const Places& places, Index c) const {
    return places.read(array + c * strides->channel);
  }

  template <class Take>
  void classify(const Places& places, const Weighting& w, Take take) const {
    const auto share = [&](Index c) {
      const Wide probability = labels ? (w.label == Real(c) ? splat<Wide>(1) : Wide{}) : channel(target, places, c);
      return class_weights ? probability * class_weights[c] : probability;
    };
    Wide top = channel(y, places, 0), exps = {}, shares = {};
    for (Index c = 1; c < channels; ++c) top = larger(channel(y, places, c), top);
    for (Index c = 0; c < channels; ++c) exps += exp_of(channel(y, places, c) - top), shares += share(c);
    const Wide log_sum = log_of(exps);
    for (Index c = 0; c < channels; ++c)
      take(c, cross_entropy(channel(y, places, c) - top - log_sum, share(c), shares));
  }
};

// Store, an unweighted pointwise loss, the Load of its gradient and any mask on that, in one pass over memory.
// The gradient's slot is either apart from y's, or the very same.
struct LossAtEdge : DenseKernel {
  using DenseKernel::DenseKernel;
  const Real *target = arg("target"), *mask = arg("mask");
  Real *dy = arg("dy"), *dy_slot = arg("dy_slot");
  int kind = arg("kind");
  Real delta = arg("delta"), factor = arg("factor");
  double* value_sums = arg("value_sums");

  static constexpr int kRun = 512;  // pixels; the dense rows are then walked one by one, a few lines at a time

  void run(const Span& span) const override {
    double sum = 0;
    each_sample(span, [&](Index sample, Index pixel, Index count, Index at) {
      const Index place = sample * sample_stride + span.block * kBlock * channel_stride + pixel;
      for (Index p = 0; p < count; p += kRun)
        sum += pass(span.block, place + p, at + p * kBlock, smaller<Index>(kRun, count - p));
    });
    finish_streaming();
    value_sums[span.part * blocks + span.block] = sum;
  }

  // For `count` pixels of one block, from `place` in the dense arrays and `at` in the slots.
  double pass(Index block, Index place, Index at, Index count) const {
    const Real scale = alpha, share = factor, knee = delta, *flags = mask ? mask + at - block * plane : nullptr;
    const int function = kind;
    alignas(64) Real rows[kBlock][kRun + kLanes];
    Pack square[kBlock];
    for (Index p = 0; p < count; p += kBlock) {
      CG_UNROLL for (int i = 0; i < kBlock; ++i) square[i] =
          p + i < count ? load<Pack>(slot + at + (p + i) * kBlock) : Pack{};
      transpose(square);
      CG_UNROLL for (int c = 0; c < kBlock; ++c) store(rows[c] + p, square[c] * scale);
    }
    Wide values = {};
    for (int c = 0; c < lanes_of(block); ++c, place += channel_stride) {
      Real *const outputs = dense + place, *const gradients = dy + place;
      const Real* const targets = target + place;
      for (Index p = 0; p < count; p += kLanes) {
        const Wide output = load_some<Wide>(rows[c] + p, count - p);
        const LossTerm<Wide> term = pointwise_loss(function, knee, output, load_some<Wide>(targets + p, count - p));
        values += p + kLanes <= count ? term.value : first_lanes<Wide>(count - p) ? term.value : Wide{};
        stream_some(outputs + p, output, count - p);
        stream_some(gradients + p, term.gradient * share, count - p);
        store(rows[c] + p, term.gradient * share);
      }
    }
    Real* const out = dy_slot + at;
    for (Index p = 0; p < count; p += kBlock) {
      CG_UNROLL for (int c = 0; c < kBlock; ++c) square[c] = load<Pack>(rows[c] + p) * scale;
      transpose(square);
      CG_UNROLL for (int i = 0; i < kBlock; ++i) {
        if (p + i < count) store(out + (p + i) * kBlock, flags && flags[(p + i) * kBlock] == 0 ? Pack{} : square[i]);
      }
    }
    return lane_sum(values);
  }
};

struct LossMean : LossKernel {
  using LossKernel::LossKernel;
  Real *result = arg("result"), *total = arg("total");
  bool accumulate = arg("accumulate");

  void run(Index) const override {
    const double weight = total_weight(), mean = weight > 0 ? sum_of(value_sums) / weight : 0;
    result[0] = mean;
    result[1] = weight;
    *total = accumulate ? *total + mean : mean;
  }
};

}  // namespace
}  // namespace cg
