// The loop of Map, Reduce, Load and Store. It takes a short run of positions at a time through a list of stages, so
// that what one stage leaves for the next is still in the cache. walk.py makes the list.
#pragma once

#include "vector_math.h"

namespace cg {
namespace {

constexpr Index kRun = 128, kBufferPacks = 32 * kRun;  // as in walk.py

// `count` positions from `first` in one row, and one block of their channels. A row is a sample, as a rule.
struct Run {
  Index row, first, count, block;
  int lanes;      // of the block, that are channels
  Index segment;  // a row is cut into segments, and those into runs
  bool opens;     // its segment
  bool leads;     // the blocks of these positions that this item takes
  Real* buffers;  // this thread's
};

// Where a run's Packs are: in a slot, among constants or, with no `array`, in a buffer. A stride of 0 broadcasts.
struct Place {
  Real* array;
  Index offset, row, block, position;
  Index ahead;  // from here to the next run, which is asked for while this one is worked on

  Real* of(const Run& run) const {
    return array ? array + run.row * row + run.block * block + run.first * position : run.buffers + offset;
  }
};

struct Stage : Kernel {
  using Kernel::Kernel;
  const Place* places = arg("places");

  virtual void take(const Run& run) const = 0;
};

// Stages that a run goes through with all its blocks before the next ones start, which may so read its totals.
struct Phase {
  Index first_stage, last_stage, channels;
};

// An item is some segments, and one block or all of them.
struct Walk : Kernel {
  using Kernel::Kernel;
  const Stage* const* stages = arg("stages");
  const Phase* phases = arg("phases");
  Index phase_count = arg("phase_count"), blocks = arg("blocks");
  Index length = arg("length"), segment_length = arg("segment_length"), per_row = (length - 1) / segment_length + 1;
  Index segments = arg("segments"), item_segments = arg("item_segments"), item_blocks = arg("item_blocks");

  // Segments are outermost, so that a thread keeps to the samples that it had in the convolutions.
  void run(Index item) const override {
    alignas(64) Real buffers[kBufferPacks * kBlock];
    const Index first_segment = item * item_blocks / blocks * item_segments, first_block = item * item_blocks % blocks;
    for (Index segment = first_segment; segment < smaller(first_segment + item_segments, segments); ++segment) {
      const Index row = segment / per_row, begin = segment % per_row * segment_length;
      const Index end = smaller(begin + segment_length, length);
      for (Index first = begin; first < end; first += kRun) {
        for (const Phase* phase = phases; phase != phases + phase_count; ++phase) {
          const Index count = smaller(kRun, end - first), channels = phase->channels;
          for (Index block = first_block; block < first_block + item_blocks && block * kBlock < channels; ++block) {
            const int lanes = smaller<Index>(kBlock, channels - block * kBlock);
            const Run run = {row, first, count, block, lanes, segment, first == begin, block == first_block, buffers};
            for (Index stage = phase->first_stage; stage < phase->last_stage; ++stage) stages[stage]->take(run);
          }
        }
      }
    }
    finish_streaming();
  }
};

template <class Result, class... Inputs>
constexpr std::make_integer_sequence<int, sizeof...(Inputs)> inputs_of(Result (*)(Inputs...)) {
  return {};
}

// One formula. The places are those of its inputs, then of its results. A register may hold two positions.
template <auto kFormula, class = decltype(inputs_of(kFormula))>
struct Apply;

template <auto kFormula, int... kInput>
struct Apply<kFormula, std::integer_sequence<int, kInput...>> : Stage {
  static constexpr int kInputs = sizeof...(kInput);
  static constexpr int kResults = decltype(results(kFormula((void(kInput), Wide{})...)))::kCount;

  using Stage::Stage;

  void take(const Run& run) const override {
    alignas(64) Real spare[kInputs + kResults][kLanes];  // for a Pack that has to stand for a whole register
    Real* at[kInputs + kResults];
    const auto widen = [&](int i, const Real* from) { store(at[i] = spare[i], cycled<kBlock>(from, Lanes<Wide>{})); };
    CG_UNROLL for (int i = 0; i < kInputs + kResults; ++i) {
      at[i] = places[i].of(run);
      if (kLanes > kBlock && i < kInputs && !places[i].position) widen(i, at[i]);
    }
    const Index whole = run.count * kBlock / kLanes * kLanes;
    loop(at, whole, run.lanes);
    if (whole == run.count * kBlock) return;
    for (int i = 0; i < kInputs; ++i) widen(i, at[i] + (places[i].position ? whole : 0));
    for (int i = kInputs; i < kInputs + kResults; ++i) at[i] = spare[i];
    loop(at, kLanes, run.lanes);
    for (int i = kInputs; i < kInputs + kResults; ++i) store(places[i].of(run) + whole, load<Pack>(spare[i]));
  }

 private:
  __attribute__((noinline)) void loop(Real* const* starts, Index end, int lanes) const {
    const Real* from[] = {starts[kInput]...};
    const Index steps[] = {places[kInput].position * (kLanes / kBlock)...};
    Real* to[kResults];
    CG_UNROLL for (int r = 0; r < kResults; ++r) to[r] = starts[kInputs + r];
    constexpr int kStreams = smaller(kInputs + kResults, 3);
    const Real* next[kInputs + kResults];
    int streams = 0;
    CG_UNROLL for (int i = 0; i < kInputs + kResults; ++i) next[i] = to[0];
    CG_UNROLL for (int i = 0; i < kInputs + kResults; ++i) {
      if (places[i].ahead) next[streams++] = starts[i] + places[i].ahead;
    }
    const MaskOf<Wide> used = first_lanes<Wide, kBlock>(lanes);  // the spare lanes of a slot must stay finite
    for (Index at = 0; at < end; at += kLanes) {
      CG_UNROLL for (int i = 0; i < kStreams; ++i) __builtin_prefetch(next[i] + at, 0, 2);
      const auto found = results(kFormula(load<Wide>(from[kInput])...));
      CG_UNROLL for (int r = 0; r < kResults; ++r) store(to[r] + at, (Wide)((MaskOf<Wide>)found.at[r] & used));
      ((from[kInput] += steps[kInput]), ...);
    }
  }
};

}  // namespace
}  // namespace cg
