// One optimizer step. Three launches: the gradients' norm if they are clipped, the update, and the bookkeeping.
#pragma once

#include "vector_math.h"

namespace cg {
namespace {

// A run of the elements of one parameter. An item is a stretch.
struct Stretch {
  Real *value, *grad, *first, *second;  // the moments are null where the method has none
  const double* updates;
  Index count, decays;
};

struct GradientNorm : Kernel {
  using Kernel::Kernel;
  const Stretch* stretches = arg("stretches");
  double* squares = arg("squares");

  void run(Index item) const override {
    const Stretch& s = stretches[item];
    PackSum sums = {};
    for (Index i = 0; i < s.count; i += kBlock) {
      const PackSum gradient = widened(load_some<Pack>(s.grad + i, s.count - i));
      sums += gradient * gradient;
    }
    squares[item] = lane_sum(sums);
  }
};

struct GuardedKernel : Kernel {
  using Kernel::Kernel;
  const Real* guard = arg("guard");

  bool skipped() const { return guard && !is_finite(*guard); }
};

struct Update : GuardedKernel {
  using GuardedKernel::GuardedKernel;
  const Stretch* stretches = arg("stretches");
  const double *squares = arg("squares"), *rate = arg("rate");
  Index square_count = arg("square_count");
  bool clear_gradients = arg("clear_gradients");
  UpdateRule rule = {arg("method"),    arg("bias_correction"), arg("l1"),    arg("l2"),
                     arg("clip_norm"), arg("beta1"),           arg("beta2"), arg("eps")};

  void run(Index item) const override {
    const Stretch s = stretches[item];
    if (!skipped()) apply(s);
    if (clear_gradients) __builtin_memset(s.grad, 0, s.count * sizeof(Real));
  }

  void apply(const Stretch& s) const {
    double squared_norm = 0;
    for (Index i = 0; i < square_count; ++i) squared_norm += squares[i];
    const UpdateFactors<Real> factors = update_factors<Real>(rule, *rate, *s.updates + 1, squared_norm, s.decays);
    const int method = rule.method;
    for (Index i = 0; i < s.count; i += kLanes) {
      const Index left = s.count - i;
      Wide first = s.first ? load_some<Wide>(s.first + i, left) : Wide{};
      Wide second = s.second ? load_some<Wide>(s.second + i, left) : Wide{};
      const Wide weight = load_some<Wide>(s.value + i, left), gradient = load_some<Wide>(s.grad + i, left);
      store_some(s.value + i, updated(method, factors, weight, gradient, first, second), left);
      if (s.first) store_some(s.first + i, first, left);
      if (s.second) store_some(s.second + i, second, left);
    }
  }
};

struct Statistic {
  Real *running, *last_good;
  Index count;
};

struct CloseUpdate : GuardedKernel {
  using GuardedKernel::GuardedKernel;
  double* const* counters = arg("counters");
  Index counter_count = arg("counter_count");
  const Statistic* statistics = arg("statistics");
  Index statistic_count = arg("statistic_count");

  void run(Index) const override {
    const bool undo = skipped();
    for (Index i = 0; !undo && i < counter_count; ++i) *counters[i] += 1;
    for (const Statistic* s = statistics; s != statistics + statistic_count; ++s) {
      __builtin_memcpy(undo ? s->running : s->last_good, undo ? s->last_good : s->running, s->count * sizeof(Real));
    }
  }
};

}  // namespace
}  // namespace cg
