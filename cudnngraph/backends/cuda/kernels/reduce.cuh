// Sums in a fixed order, so that their bits repeat. Every thread of a block must make each call.
#pragma once

#include "common.cuh"

constexpr int kMostSummingBlocks = 512;
constexpr int kLoadsInFlight = 8;  // for each thread

// Each goes back to 0 with the last arrival. A module serves one stream, so its kernels can share them.
__device__ unsigned arrivals[kMostJobs * kMostSummingBlocks];

// True in the last of `blocks` blocks to get here, which then sees all that the others wrote.
DEVICE bool arrives_last(int counter, unsigned blocks) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(&arrivals[counter], blocks - 1) == blocks - 1;
  __syncthreads();
  __threadfence();
  return last;
}

// Combines the values of a team, a power of two of neighbouring threads within a warp. All get the result.
template <class V, class Combine>
DEVICE V over_team(int team, V value, Combine combine) {
  for (int gap = team / 2; gap > 0; gap /= 2) value = combine(value, __shfl_xor_sync(~0u, value, gap));
  return value;
}

template <class V>
DEVICE V team_sum(int team, V value) {
  return over_team(team, value, [](V a, V b) { return a + b; });
}

// All threads get the result.
template <class V>
DEVICE V block_sum(V value) {
  __shared__ V of_warp[kThreads / kWarp];
  value = team_sum(kWarp, value);
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  V sum = 0;
  for (int warp = 0; warp < kThreads / kWarp; ++warp) sum += of_warp[warp];
  return sum;
}

template <class V>
DEVICE V block_sum(const volatile V* values, int count) {
  V sum = 0;
  for (int i = threadIdx.x; i < count; i += kThreads) sum += values[i];
  return block_sum(sum);
}

// Gives each row to a team, and calls body(row, the thread's place in its team). A team past the last row
// gets row -1, as it must still join in its warp's shuffles.
template <class Body>
DEVICE void for_each_row(int rows, int team, Body body) {
  const unsigned teams = kThreads / team;
  for (unsigned first = blockIdx.x * teams; first < unsigned(rows); first += gridDim.x * teams) {
    const unsigned row = first + threadIdx.x / team;
    body(row < unsigned(rows) ? int(row) : -1, int(threadIdx.x % team));
  }
}

// The largest of a row's `count` logits, and the log of the sum of their exponentials less that.
struct Normaliser {
  Real largest, log_sum;

  DEVICE Real log_probability(Real logit) const { return logit - largest - log_sum; }
};

template <class Logit>
DEVICE Normaliser normaliser(int count, int team, int place, Logit logit) {
  const auto larger = [](Real a, Real b) { return a > b ? a : b; };
  Real largest = count ? logit(0) : 0, sum = 0;
  for (int c = place; c < count; c += team) largest = larger(largest, logit(c));
  largest = over_team(team, largest, larger);
  for (int c = place; c < count; c += team) sum += cg::exp_of(logit(c) - largest);
  return {largest, cg::log_of(team_sum(team, sum))};
}

// Sums down the columns of a matrix. A block takes `lanes` columns and one of the `parts` of the rows, and
// the last block to finish those columns adds up their parts.
struct Columns {
  void* partials;  // (parts, N, count)
  int rows, count, parts, rows_per_part;
  Divisor lanes, tiles;

  DEVICE bool has_block() const { return blockIdx.x < unsigned(parts * tiles.value); }

  // This thread's. It may be past the last.
  DEVICE int column() const {
    int block = blockIdx.x, thread = threadIdx.x;
    return tiles.take(block) * lanes.value + lanes.take(thread);
  }

  // term(row, sums) adds to the N sums of this thread's column. finish(sums) is called once for each column.
  template <class V, int N, class Term, class Finish>
  DEVICE void sum(Term term, Finish finish) const {
    int part = blockIdx.x;
    const int tile = tiles.take(part), mine = column(), first = part * rows_per_part;
    const bool leads = int(threadIdx.x) < lanes.value && mine < count;
    V sums[N];
    sum_in_block(first, first + min(rows_per_part, rows - first), sums, term);
    if (parts > 1) {
      volatile V* partial = static_cast<V*>(partials) + mine;
#pragma unroll
      for (int n = 0; n < N; ++n) {
        if (leads) partial[(part * N + n) * count] = sums[n];
      }
      if (!arrives_last(blockIdx.y * kMostSummingBlocks + tile, parts)) return;
      sum_in_block(0, parts, sums, [&](int each, V* totals) {
#pragma unroll
        for (int n = 0; n < N; ++n) totals[n] += partial[(each * N + n) * count];
      });
    }
    if (leads) finish(sums);
  }

  // The first `lanes` threads get the results.
  template <class V, int N, class Term>
  DEVICE void sum_in_block(int first, int stop, V (&sums)[N], Term term) const {
    __shared__ V shared[N][kThreads];
    const int thread = threadIdx.x, depth = lanes.quotient(kThreads), level = lanes.quotient(thread);
#pragma unroll
    for (int n = 0; n < N; ++n) sums[n] = 0;
    if (level < depth && column() < count) {
      // Rows go in runs with no test between them, so that their loads wait for memory together.
      constexpr int kRun = N < kLoadsInFlight ? kLoadsInFlight / N : 1;
      unsigned row = unsigned(first) + level;
      for (; kRun > 1 && row + (kRun - 1) * depth < unsigned(stop); row += kRun * depth) {
#pragma unroll
        for (int k = 0; k < kRun; ++k) term(int(row) + k * depth, sums);
      }
      for (; row < unsigned(stop); row += depth) term(int(row), sums);
    }
    for (int left = depth; left > 1;) {
      const int half = (left + 1) / 2;
#pragma unroll
      for (int n = 0; n < N; ++n) {
        if (level >= half && level < left) shared[n][thread] = sums[n];
      }
      __syncthreads();  // one a round is enough: each level writes once, where none has read
#pragma unroll
      for (int n = 0; n < N; ++n) {
        if (level + half < left) sums[n] += shared[n][thread + half * lanes.value];
      }
      left = half;
    }
  }
};
