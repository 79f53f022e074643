// Vectors as wide as the instruction set that this is compiled for, through the GCC and Clang extensions.
#pragma once

#include <utility>

#if defined(__AVX__)
#include <immintrin.h>
#endif

#include "../../../kernels/scalar.h"
#include "../kernel.h"

#define CG_UNROLL _Pragma("GCC unroll 32")
#define CG_UNROLL_4 _Pragma("GCC unroll 4")

// A compact build has every kernel, but not the variants and the unrolling that only add speed.
#if defined(CG_COMPACT)
#define CG_UNROLL_OUTER _Pragma("GCC unroll 1")
#else
#define CG_COMPACT false
#define CG_UNROLL_OUTER CG_UNROLL
#endif

namespace cg {
namespace {

using Real = CG_REAL;
constexpr bool kIsFloat = sizeof(Real) == 4, kCompact = CG_COMPACT;

#if defined(CG_VECTOR_BYTES)  // to check the widest kernels on a processor that lacks them
constexpr int kVectorBytes = CG_VECTOR_BYTES, kRegisters = 32;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

constexpr int kLanes = kVectorBytes / sizeof(Real);

// A slot is stored as (channels / kBlock, batch * pixels, kBlock): a plane of positions for each block. Spare lanes
// of the last block hold finite values. Blocks stop at 8, the width of a narrow branch.
constexpr int kBlock = kLanes < 8 ? kLanes : 8;

typedef Real Wide __attribute__((vector_size(kVectorBytes)));
typedef Real Pack __attribute__((vector_size(kBlock * sizeof(Real))));  // the channels of one block at one position
typedef double PackSum __attribute__((vector_size(kBlock * sizeof(double))));

template <class V>
constexpr int kWidth = sizeof(V) / sizeof(Real);
template <class V>
using Lanes = std::make_integer_sequence<int, kWidth<V>>;
template <class V>
using MaskOf = decltype(V{} < V{});

template <class T>
CG_INLINE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}
template <class T>
CG_INLINE constexpr T larger(T a, T b) {
  return a > b ? a : b;
}

template <class V>
CG_INLINE V load(const Real* from) {
  typedef V Unaligned __attribute__((aligned(sizeof(Real)), may_alias));
  return *reinterpret_cast<const Unaligned*>(from);
}

template <class V>
CG_INLINE void store(Real* to, V v) {
  typedef V Unaligned __attribute__((aligned(sizeof(Real))));
  *reinterpret_cast<Unaligned*>(to) = v;
}

// A bit for each four bytes of `count` elements.
CG_INLINE unsigned first_words(Index count) { return (1u << larger<Index>(count, 0) * sizeof(Real) / 4) - 1; }

// The first `count` lanes, and zeros. Touches no other memory.
template <class V>
CG_INLINE V load_some(const Real* from, Index count) {
  if (count >= kWidth<V>) return load<V>(from);
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64) return (V)_mm512_maskz_loadu_ps(first_words(count), from);
#endif
  V v = {};
  for (int lane = 0; lane < count; ++lane) v[lane] = from[lane];
  return v;
}

template <class V>
CG_INLINE void store_some(Real* to, V v, Index count) {
  if (count >= kWidth<V>) return store(to, v);
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64) return _mm512_mask_storeu_ps(to, first_words(count), (__m512)v);
#endif
  for (int lane = 0; lane < count; ++lane) to[lane] = v[lane];
}

// As store_some, for memory that will not be read soon: where it can, it goes past the caches, which saves reading
// the line first. Call finish_streaming before the item ends.
CG_INLINE void stream_some(Real* to, Wide v, Index count) {
#if defined(__AVX__) && !defined(CG_VECTOR_BYTES)
  if (count >= kLanes && reinterpret_cast<std::uintptr_t>(to) % kVectorBytes == 0) {
#if defined(__AVX512F__)
    return _mm512_stream_ps((float*)to, (__m512)v);
#else
    return _mm256_stream_ps((float*)to, (__m256)v);
#endif
  }
#endif
  store_some(to, v, count);
}

CG_INLINE void finish_streaming() {
#if defined(__AVX__)
  _mm_sfence();
#endif
}

template <class V>
CG_INLINE V splat(Real x) {
  return x - V{};
}

// Of every `kPeriod`.
template <class V, int kPeriod = kWidth<V>>
CG_INLINE MaskOf<V> first_lanes(Index count) {
  V numbers;
  CG_UNROLL for (int lane = 0; lane < kWidth<V>; ++lane) numbers[lane] = lane % kPeriod;
  return numbers < Real(count);
}

// start, start + step, ...: a register at a time, so it runs over by less than kRampSpare.
constexpr int kRampSpare = kVectorBytes / sizeof(Index);
CG_INLINE void ramp(Index* to, Index start, Index step, Index count) {
  typedef Index Several __attribute__((vector_size(kVectorBytes), aligned(sizeof(Index))));
  Several values;
  CG_UNROLL for (int i = 0; i < kRampSpare; ++i) values[i] = i;
  values = values * step + start;
  for (Index i = 0; i < count; i += kRampSpare, values += kRampSpare * step)
    *reinterpret_cast<Several*>(to + i) = values;
}

template <class V>
CG_INLINE double lane_sum(V v) {
  double sum = 0;
  CG_UNROLL for (unsigned lane = 0; lane < sizeof(v) / sizeof(v[0]); ++lane) sum += v[lane];
  return sum;
}

CG_INLINE PackSum widened(Pack v) { return __builtin_convertvector(v, PackSum); }
CG_INLINE Pack narrowed(PackSum v) { return __builtin_convertvector(v, Pack); }

// Lane i of the result is lane kFrom[i] of a and b laid end to end.
template <int... kFrom, class V>
CG_INLINE V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kFrom...);
#else
  return __builtin_shuffle(a, b, MaskOf<V>{kFrom...});
#endif
}

// The sums of neighbouring lanes: those of a, then those of b.
template <class V, int... kLane>
CG_INLINE V pair_sums(V a, V b, std::integer_sequence<int, kLane...>) {
  if constexpr (kIsFloat && kVectorBytes == 32) {  // AVX2 is slow to cross between halves, so that is done once
    const V sums = shuffle<0, 2, 8, 10, 4, 6, 12, 14>(a, b) + shuffle<1, 3, 9, 11, 5, 7, 13, 15>(a, b);
    return shuffle<0, 1, 4, 5, 2, 3, 6, 7>(sums, sums);
  } else {
    return shuffle<2 * kLane...>(a, b) + shuffle<2 * kLane + 1 ...>(a, b);
  }
}

// The lanes of a and b in turn, from their first or second halves.
template <int kHalf, class V, int... kLane>
CG_INLINE V interleaved(V a, V b, std::integer_sequence<int, kLane...>) {
  return shuffle<kHalf * kWidth<V> / 2 + kLane / 2 + kLane % 2 * kWidth<V>...>(a, b);
}

template <class V, int kSide>
CG_INLINE void transpose(V (&rows)[kSide]) {
  CG_UNROLL for (int round = 1; round < kSide; round *= 2) {
    V mixed[kSide];
    CG_UNROLL for (int row = 0; row < kSide / 2; ++row) {
      mixed[2 * row] = interleaved<0>(rows[row], rows[row + kSide / 2], Lanes<V>{});
      mixed[2 * row + 1] = interleaved<1>(rows[row], rows[row + kSide / 2], Lanes<V>{});
    }
    CG_UNROLL for (int row = 0; row < kSide; ++row) rows[row] = mixed[row];
  }
}

// a b a b a b ...: `kCount` values over and over. Compilers do not find the one-load forms by themselves.
template <int kCount, int... kLane>
CG_INLINE Wide cycled(const Real* from, std::integer_sequence<int, kLane...>) {
  constexpr int kBytes = kCount * sizeof(Real);
  if constexpr (kCount == kLanes) {
    return load<Wide>(from);
  } else if constexpr (kCount == 2 && kIsFloat) {
    typedef std::int64_t Pairs __attribute__((vector_size(kVectorBytes)));
    std::int64_t pair;
    __builtin_memcpy(&pair, from, sizeof(pair));
    return (Wide)(Pairs{} + pair);
#if defined(__AVX512F__)
  } else if constexpr (kBytes == 16) {
    return (Wide)_mm512_maskz_broadcast_f32x4(-1, _mm_loadu_ps((const float*)from));
  } else if constexpr (kBytes == 32) {
    return (Wide)_mm512_maskz_broadcast_f32x8(-1, _mm256_loadu_ps((const float*)from));
#elif defined(__AVX__) && !defined(CG_VECTOR_BYTES)
  } else if constexpr (kBytes == 16) {
    return (Wide)_mm256_broadcast_ps((const __m128*)from);
#endif
  } else {
    static_cast<void>(kBytes);
    return Wide{from[kLane % kCount]...};
  }
}

// A register of channels: one Pack, and a second if it holds two.
template <int... kLane>
CG_INLINE Wide across_blocks(const Real* first, const Real* second, std::integer_sequence<int, kLane...> lanes) {
  if constexpr (kLanes == kBlock) {
    return load<Wide>(first);
  } else {
#if defined(__AVX512F__)
    const __m256 upper = _mm256_loadu_ps((const float*)second);
    return (Wide)_mm512_mask_broadcast_f32x8((__m512)cycled<kBlock>(first, lanes), 0xff00, upper);
#else
    return shuffle<kLane + kLane / kBlock * kLanes...>(cycled<kBlock>(first, lanes), cycled<kBlock>(second, lanes));
#endif
  }
}

// The first Pack of a register, or its last.
template <int kWhich>
CG_INLINE Pack pack_of(Wide v) {
  Pack part;
  __builtin_memcpy(&part, reinterpret_cast<const char*>(&v) + kWhich * (sizeof(v) - sizeof(part)), sizeof(part));
  return part;
}

// a a b b c c ...: each of kLanes / kTimes values `kTimes` over.
template <int kTimes, int... kLane>
CG_INLINE Wide stretched(const Real* from, std::integer_sequence<int, kLane...> lanes) {
  const Wide values = cycled<kLanes / kTimes>(from, lanes);
  return shuffle<kLane / kTimes...>(values, values);
}

}  // namespace
}  // namespace cg
