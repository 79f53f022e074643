// The stages of a walk that combine the terms of a Reduce, and the launch that finishes it.
#pragma once

#include "walk.h"
#include "weights.h"

namespace cg {
namespace {

template <int kCombine, class V>
CG_INLINE V combined(V a, V b) {
  return merged<V>(kCombine, {a, a, a}, {b, b, b}).value;
}

// Of term(x, centre) for `count` Packs x that are `step` apart, in several chains so that none waits for another.
template <int kCombine, class Term>
CG_INLINE Pack over_run(const Real* from, Index step, Index count, Pack centre, Term term, Index ahead = 0) {
  constexpr int kChains = 4, kPacks = kChains * kLanes / kBlock;
  const Wide none = no_terms<Wide>(kCombine).value, centres = cycled<kBlock>((const Real*)&centre, Lanes<Wide>{});
  Wide chains[kChains] = {none, none, none, none};
  Index p = 0;
  for (; step && p + kPacks <= count; p += kPacks) {
    CG_UNROLL for (int i = 0; i < kChains; ++i) {
      if (ahead) __builtin_prefetch(from + p * kBlock + i * kLanes + ahead, 0, 2);
      chains[i] = combined<kCombine>(chains[i], term(load<Wide>(from + p * kBlock + i * kLanes), centres));
    }
  }
  const Wide both =
      combined<kCombine>(combined<kCombine>(chains[0], chains[1]), combined<kCombine>(chains[2], chains[3]));
  Pack all = kLanes > kBlock ? combined<kCombine>(pack_of<0>(both), pack_of<1>(both)) : pack_of<0>(both);
  for (; p < count; ++p) all = combined<kCombine>(all, term(load<Pack>(from + p * step), centre));
  return all;
}

// Combines each run in Real, and the runs of some segments in double, into a tally for each block.
template <int kCombine>
struct FoldPositions : Stage {
  using Stage::Stage;
  Tally<PackSum>* tallies = arg("tallies");  // (segments / tally_segments, blocks)
  Index tally_segments = arg("tally_segments"), blocks = arg("blocks");

  void take(const Run& run) const override {
    const Real* const from = places->of(run);
    const Index step = places->position, count = run.count;
    const auto itself = [](auto x, auto) { return x; };
    Pack value = over_run<kCombine == kMax ? kMax : kSum>(from, step, count, Pack{}, itself, places->ahead);
    Pack offset = {}, squares = {};
    if (kCombine == kMoments) {  // about the mean as Real rounds it, which `offset` then corrects
      value /= Real(count);
      offset = over_run<kSum>(from, step, count, value, [](auto x, auto mean) { return x - mean; }) / Real(count);
      squares = over_run<kSum>(from, step, count, value, [](auto x, auto mean) { return (x - mean) * (x - mean); });
      squares = formula::relu(squares - offset * offset * Real(count), Pack{});
    }
    Tally<PackSum>& tally = tallies[run.segment / tally_segments * blocks + run.block];
    const Tally<PackSum> own = {widened(value) + widened(offset), PackSum{} + double(count), widened(squares)};
    tally = run.opens && run.segment % tally_segments == 0 ? own : merged(kCombine, tally, own);
  }
};

// Merges the tallies that belong to each element of a total. An item is a chunk of (kept samples, kept blocks).
struct Totals : Kernel {
  using Kernel::Kernel;
  struct Destination {
    Output output;
    const Tally<PackSum>* tallies;  // (kept samples, parts, blocks)
    Index variance;
  };
  const Destination* destinations = arg("destinations");
  Index destination_count = arg("destination_count"), count = arg("count"), chunk = arg("chunk"), parts = arg("parts");
  Index channels = arg("channels"), blocks = (channels + kBlock - 1) / kBlock;
  bool keeps_channels = arg("keeps_channels");
  int combine = arg("combine");

  void run(Index item) const override {
    for (const Destination* to = destinations; to != destinations + destination_count; ++to) {
      for (Index at = item * chunk; at < smaller(item * chunk + chunk, count); ++at) {
        keeps_channels ? put_block(*to, at / blocks, at % blocks) : put_sample(*to, at);
      }
    }
  }

 private:
  CG_METHOD Tally<PackSum> of_block(const Destination& to, Index sample, Index block) const {
    const Tally<PackSum>* const first = to.tallies + sample * parts * blocks + block;
    Tally<PackSum> all = *first;
    for (Index part = 1; part < parts; ++part) all = merged(combine, all, first[part * blocks]);
    return all;
  }

  void put_block(const Destination& to, Index sample, Index block) const {
    const PackSum totals = of_block(to, sample, block).total(to.variance);
    for (Index c = 0; c < smaller<Index>(kBlock, channels - block * kBlock); ++c)
      to.output.put(sample * channels + block * kBlock + c, totals[c]);
  }

  void put_sample(const Destination& to, Index sample) const {
    Tally<double> all = no_terms<double>(combine);
    for (Index block = 0; block < blocks; ++block) {
      const Tally<PackSum> own = of_block(to, sample, block);
      for (Index c = 0; c < smaller<Index>(kBlock, channels - block * kBlock); ++c)
        all = merged<double>(combine, all, {own.value[c], own.count[c], own.spread[c]});
    }
    to.output.put(sample, all.total(to.variance));
  }
};

// Combines the channels of each position. The places are the term's, and a buffer for the blocks so far.
template <int kCombine>
struct FoldChannels : Stage {
  using Stage::Stage;
  Real *total = arg("total"), alpha = arg("alpha"), beta = arg("beta");
  Index length = arg("length"), channels = arg("channels");

  void take(const Run& run) const override {
    const Real* const from = places[0].of(run);
    Real* const so_far = places[1].of(run);
    const Index step = places[0].position, count = run.count;
    const Pack none = no_terms<Pack>(kCombine).value;
    const MaskOf<Pack> used = first_lanes<Pack>(run.lanes);
    const auto with_this_block = [=, first = run.block == 0, ahead = places[0].ahead](Index p) {
      __builtin_prefetch(from + p * step + ahead, 0, 2);
      const Pack term = used ? load<Pack>(from + p * step) : none;
      return first ? term : combined<kCombine>(load<Pack>(so_far + p * kBlock), term);
    };
    if (run.block * kBlock + run.lanes < channels) {
      for (Index p = 0; p < count; ++p) store(so_far + p * kBlock, with_this_block(p));
      return;
    }
    Pack rows[kBlock];
    for (Index p = 0; p < count; p += kBlock) {
      CG_UNROLL for (int i = 0; i < kBlock; ++i) rows[i] = p + i < count ? with_this_block(p + i) : none;
      transpose(rows);
      CG_UNROLL for (int c = 1; c < kBlock; ++c) rows[0] = combined<kCombine>(rows[0], rows[c]);
      Real* const to = total + run.row * length + run.first + p;
      store_some(to, rows[0] * alpha + (beta == 0 ? Pack{} : load_some<Pack>(to, count - p) * beta), count - p);
    }
  }
};

}  // namespace
}  // namespace cg
