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

// One formula. The places are those of its inputs, then of its results. A register may hold two positions.
// Formulas are many, so each has only its innermost loop to itself.
struct Apply : Stage {
  static constexpr int kMostPlaces = 16, kMostFetched = 3;
  using Loop = void (*)(const Apply& stage, Real* const* starts, Index end, const MaskOf<Wide>& lanes);

  const Loop loop;
  const int inputs, place_count;
  struct {
    Index place, ahead;
  } fetched[kMostFetched];

  __attribute__((noinline)) Apply(const Arguments& arguments, Loop loop, int inputs, int results)
      : Stage(arguments), loop(loop), inputs(inputs), place_count(inputs + results) {
    int count = 0;
    for (int i = 0; i < place_count && count < kMostFetched; ++i) {
      if (places[i].ahead) fetched[count++] = {i, places[i].ahead};
    }
    while (count < kMostFetched) fetched[count++] = {inputs, 0};
  }

  void take(const Run& run) const override {
    alignas(64) Real spare[kMostPlaces][kLanes];  // for a Pack that has to stand for a whole register
    Real* at[kMostPlaces];
    const auto widen = [&](int i, const Real* from) { store(at[i] = spare[i], cycled<kBlock>(from, Lanes<Wide>{})); };
    for (int i = 0; i < place_count; ++i) {
      at[i] = places[i].of(run);
      if (kLanes > kBlock && i < inputs && !places[i].position) widen(i, at[i]);
    }
    const MaskOf<Wide> used = first_lanes<Wide, kBlock>(run.lanes);  // the spare lanes of a slot must stay finite
    const Index whole = run.count * kBlock / kLanes * kLanes;
    loop(*this, at, whole, used);
    if (whole == run.count * kBlock) return;
    for (int i = 0; i < inputs; ++i) widen(i, at[i] + (places[i].position ? whole : 0));
    for (int i = inputs; i < place_count; ++i) at[i] = spare[i];
    loop(*this, at, kLanes, used);
    for (int i = inputs; i < place_count; ++i) store(places[i].of(run) + whole, load<Pack>(spare[i]));
  }
};

template <class Result, class... Inputs>
constexpr std::make_integer_sequence<int, sizeof...(Inputs)> inputs_of(Result (*)(Inputs...)) {
  return {};
}

template <auto kFormula, class = decltype(inputs_of(kFormula))>
struct Formula;

template <auto kFormula, int... kInput>
struct Formula<kFormula, std::integer_sequence<int, kInput...>> {
  static constexpr int kInputs = sizeof...(kInput);
  static constexpr int kResults = decltype(results(kFormula((void(kInput), Wide{})...)))::kCount;
  static constexpr int kFetched = smaller(kInputs + kResults, Apply::kMostFetched);
  static_assert(kInputs + kResults <= Apply::kMostPlaces);

  static Kernel* create(const Arguments& arguments) { return new Apply(arguments, loop, kInputs, kResults); }

  static void loop(const Apply& stage, Real* const* starts, Index end, const MaskOf<Wide>& lanes) {
    const Real* from[] = {starts[kInput]...};
    const Index steps[] = {stage.places[kInput].position * (kLanes / kBlock)...};
    const MaskOf<Wide> used = lanes;
    Real* to[kResults];
    const Real* next[kFetched];
    CG_UNROLL for (int r = 0; r < kResults; ++r) to[r] = starts[kInputs + r];
    CG_UNROLL for (int i = 0; i < kFetched; ++i) next[i] = starts[stage.fetched[i].place] + stage.fetched[i].ahead;
    for (Index at = 0; at < end; at += kLanes) {
      CG_UNROLL for (int i = 0; i < kFetched; ++i) __builtin_prefetch(next[i] + at, 0, 2);
      const auto found = results(kFormula(load<Wide>(from[kInput])...));
      CG_UNROLL for (int r = 0; r < kResults; ++r) store(to[r] + at, (Wide)((MaskOf<Wide>)found.at[r] & used));
      ((from[kInput] += steps[kInput]), ...);
    }
  }
};

}  // namespace
}  // namespace cg
