// The stages of a walk that turn arrays of any layout into Packs, and back.
#pragma once

#include <type_traits>

#include "walk.h"

namespace cg {
namespace {

struct StridedStage : Stage {
  using Stage::Stage;
  Index row = arg("row"), channel = arg("channel"), position = arg("position");  // strides, which are 0 to broadcast

  Index start_of(const Run& run) const { return run.row * row + run.block * kBlock * channel + run.first * position; }
};

// place = alpha * array. Where all the positions are alike, it fills only the first.
template <class Stored>
struct Fetch : StridedStage {
  using StridedStage::StridedStage;
  const Stored* array = arg("array");
  Real alpha = arg("alpha");

  void take(const Run& run) const override {
    const Stored* const from = array + start_of(run);
    Real* const to = places->of(run);
    const Index count = places->position ? run.count : 1, across = channel, along = position;
    const int lanes = run.lanes;
    const Real factor = alpha;
    Index p = 0;
    if (across == 0 && !run.leads && !places->array) return;  // the buffer has it from the block before
    if (across == 0) {
      const MaskOf<Pack> used = first_lanes<Pack>(lanes);
      for (; p < count; ++p) store(to + p * kBlock, used ? splat<Pack>(from[p * along] * factor) : Pack{});
    } else if constexpr (std::is_same_v<Stored, Real>) {
      for (; across == 1 && lanes == kBlock && p < count; ++p)
        store(to + p * kBlock, load<Pack>(from + p * along) * factor);
      for (Pack rows[kBlock]; along == 1 && p + kBlock <= count; p += kBlock) {
        CG_UNROLL for (int c = 0; c < kBlock; ++c) rows[c] =
            c < lanes ? load<Pack>(from + c * across + p) * factor : Pack{};
        transpose(rows);
        CG_UNROLL for (int i = 0; i < kBlock; ++i) store(to + (p + i) * kBlock, rows[i]);
      }
    }
    for (; p < count; ++p) {
      store(to + p * kBlock, Pack{});
      for (int c = 0; c < lanes; ++c) to[p * kBlock + c] = from[c * across + p * along] * factor;
    }
  }
};

// array = alpha * place + beta * array. Beta 0 does not read, since the old value may be NaN.
struct Deliver : StridedStage {
  using StridedStage::StridedStage;
  Real* array = arg("array");
  Real alpha = arg("alpha"), beta = arg("beta");
  bool streams = arg("streams");

  void take(const Run& run) const override {
    const Real *const from = places->of(run), factor = alpha, kept = beta;
    Real* const to = array + start_of(run);
    const Index count = run.count, across = channel, along = position;
    const int lanes = run.lanes;
    Index p = 0;
    if (along == 1 && kept == 0 && count >= kLanes) {  // by way of whole rows, which can be written past the caches
      alignas(64) Real rows[kBlock][kRun];
      for (Pack square[kBlock]; p < count / kLanes * kLanes; p += kBlock) {
        CG_UNROLL for (int i = 0; i < kBlock; ++i) square[i] = load<Pack>(from + (p + i) * kBlock);
        transpose(square);
        CG_UNROLL for (int c = 0; c < kBlock; ++c) store(rows[c] + p, square[c]);
      }
      for (int c = 0; c < lanes; ++c) {
        for (Index at = 0; at < p; at += kLanes) {
          const Wide values = load<Wide>(rows[c] + at) * factor;
          streams ? stream_some(to + c * across + at, values, kLanes) : store(to + c * across + at, values);
        }
      }
    }
    for (; across == 1 && lanes == kBlock && kept == 0 && p < count; ++p)
      store(to + p * along, load<Pack>(from + p * kBlock) * factor);
    for (; p < count; ++p) {
      for (int c = 0; c < lanes; ++c) {
        Real& element = to[c * across + p * along];
        element = from[p * kBlock + c] * factor + (kept == 0 ? 0 : element * kept);
      }
    }
  }
};

// Noise. The strides give each element's index.
struct Draw : StridedStage {
  using StridedStage::StridedStage;
  Index key = arg("key");
  const Index* draws = arg("draws");

  void take(const Run& run) const override {
    Real* const to = places->of(run);
    const Index start = start_of(run), draw = *draws, count = places->position ? run.count : 1;
    const Index own_key = key, across = channel, along = position;
    for (Index p = 0; p < count; ++p) {
      for (int c = 0; c < kBlock; ++c) to[p * kBlock + c] = uniform(own_key, draw, start + c * across + p * along);
    }
  }
};

}  // namespace
}  // namespace cg
