// The two inner loops of convolution. Both walk a list of pixels and a list of taps, so kernel size, stride,
// dilation, padding, groups and the number of axes change only the lists.
//
// A register holds kLanes / fold outputs, each as `fold` partial sums over neighbouring input channels. That is
// how 16 lanes stay busy on a branch of 8 channels, and 8 lanes on an output of 1. A tap covers `depth * fold`
// input channels at one offset, and a tile `vectors` registers of outputs. The weights of a tap are packed as
// (depth, outputs, fold). A pair of bfloat16 counts as one number here.
#pragma once

#include "bfloat16.h"

namespace cg {
namespace {

struct Tap {
  Index input, weights;  // offsets
};

constexpr int kAccumulators = kRegisters * 3 / 4;
constexpr int kMostStreams = 12;  // each pixel or tap of a tile needs an address register

CG_INLINE constexpr int tile_pixels(TileShape shape) { return smaller(kMostStreams, kAccumulators / shape.vectors); }
CG_INLINE constexpr int tile_taps(TileShape shape) {
  return larger(1, smaller(kMostStreams, kAccumulators / (shape.depth * shape.vectors)));
}

// Adds up each run of kFold lanes, and stores the sums end to end.
template <int kFold, int kCount>
CG_INLINE void store_folded(const Wide (&partial)[kCount], Real* sums) {
  if constexpr (kFold == 1) {
    CG_UNROLL for (int i = 0; i < kCount; ++i) store(sums + i * kLanes, partial[i]);
  } else {
    Wide halved[(kCount + 1) / 2];
    CG_UNROLL for (int i = 0; i < kCount; i += 2) {
      halved[i / 2] = pair_sums(partial[i], partial[smaller(i + 1, kCount - 1)], Lanes<Wide>{});
    }
    store_folded<kFold / 2>(halved, sums);
  }
}

// sums[pixel][output] = the sum over taps and their channels of x[pixel + tap] * weights.
template <Product kProduct, int kFold, int kDepth, int kVectors, int kPixels>
void gather_tile(const Real* x, const Index* pixels, const Tap* tap, const Tap* end, const Real* weights, Real* sums) {
  Wide partial[kPixels * kVectors];
  const Real* centres[kPixels];
  CG_UNROLL for (int i = 0; i < kPixels * kVectors; ++i) partial[i] = Wide{};
  CG_UNROLL for (int p = 0; p < kPixels; ++p) centres[p] = x + pixels[p];
  for (; tap != end; ++tap) {
    const Index offset = tap->input;
    const Real* packed = weights + tap->weights;
    CG_UNROLL for (int d = 0; d < kDepth; ++d) {
      Wide w[kVectors];
      CG_UNROLL for (int v = 0; v < kVectors; ++v) w[v] = load<Wide>(packed + (d * kVectors + v) * kLanes);
      CG_UNROLL for (int p = 0; p < kPixels; ++p) {
        const Wide inputs = cycled<kFold>(centres[p] + offset + d * kFold, Lanes<Wide>{});
        CG_UNROLL for (int v = 0; v < kVectors; ++v) multiply_add<kProduct>(partial[p * kVectors + v], inputs, w[v]);
      }
    }
  }
  store_folded<kFold>(partial, sums);
}

// Where the pixels of a list lie in x and in y.
struct PixelSpan {
  const Index *inputs, *outputs;
  Index count;
};

// The transpose of gather_tile: dw[tap] += the sum over pixels of x[pixel + tap] * dy[pixel], for `count` taps.
template <Product kProduct, int kFold, int kDepth, int kVectors, int kTaps>
void correlate_tile(const Real* x, const Real* dy, Index dy_plane, const PixelSpan& pixels, const Tap* taps, int count,
                    Real* dw) {
  constexpr int kPerTap = kDepth * kVectors, kOutputs = kLanes / kFold;
  Wide sums[kTaps][kPerTap];
  const Real* shifted[kTaps];
  CG_UNROLL for (int t = 0; t < kTaps; ++t) {
    shifted[t] = x + taps[smaller(t, count - 1)].input;
    CG_UNROLL for (int i = 0; i < kPerTap; ++i) sums[t][i] = Wide{};
  }
  for (Index p = 0; p < pixels.count; ++p) {
    const Index offset = pixels.inputs[p];
    Wide gradients[kVectors];
    CG_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Real* block = dy + pixels.outputs[p] + v * kOutputs / kBlock * dy_plane;
      gradients[v] = stretched<kFold>(block + v * kOutputs % kBlock, Lanes<Wide>{});
    }
    CG_UNROLL for (int t = 0; t < kTaps; ++t) {
      CG_UNROLL for (int d = 0; d < kDepth; ++d) {
        const Wide inputs = cycled<kFold>(shifted[t] + offset + d * kFold, Lanes<Wide>{});
        CG_UNROLL for (int v = 0; v < kVectors; ++v) {
          multiply_add<kProduct>(sums[t][d * kVectors + v], inputs, gradients[v]);
        }
      }
    }
  }
  CG_UNROLL for (int t = 0; t < kTaps; ++t) {
    if (t >= count) break;
    Real* packed = dw + taps[t].weights;
    CG_UNROLL for (int i = 0; i < kPerTap; ++i)
        store(packed + i * kLanes, load<Wide>(packed + i * kLanes) + sums[t][i]);
  }
}

// A depthwise convolution has a fold of 0: each lane of a block is a channel of its own, with one weight a tap.
constexpr TileShape kDepthwise = {0, 1, 1};

template <int kPixels>
void gather_depthwise(const Real* x, const Index* pixels, const Tap* tap, const Tap* end, const Real* weights,
                      Real* sums) {
  Pack partial[kPixels];
  const Real* centres[kPixels];
  CG_UNROLL for (int p = 0; p < kPixels; ++p) partial[p] = Pack{}, centres[p] = x + pixels[p];
  for (; tap != end; ++tap) {
    const Pack w = load<Pack>(weights + tap->weights);
    CG_UNROLL for (int p = 0; p < kPixels; ++p) partial[p] += load<Pack>(centres[p] + tap->input) * w;
  }
  CG_UNROLL for (int p = 0; p < kPixels; ++p) store(sums + p * kBlock, partial[p]);
}

template <int kTaps>
void correlate_depthwise(const Real* x, const Real* dy, Index, const PixelSpan& pixels, const Tap* taps, int count,
                         Real* dw) {
  Pack sums[kTaps];
  const Real* shifted[kTaps];
  CG_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] = Pack{}, shifted[t] = x + taps[smaller(t, count - 1)].input;
  for (Index p = 0; p < pixels.count; ++p) {
    const Pack gradient = load<Pack>(dy + pixels.outputs[p]);
    CG_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] += load<Pack>(shifted[t] + pixels.inputs[p]) * gradient;
  }
  CG_UNROLL for (int t = 0; t < kTaps; ++t) {
    if (t < count) store(dw + taps[t].weights, load<Pack>(dw + taps[t].weights) + sums[t]);
  }
}

// The shapes that are compiled. Python chooses among them.
struct TileShapes {
  TileShape shapes[64] = {};
  int count = 0;

  constexpr void add(int fold, int depth, int most_vectors, Product product = Product::kPlain) {
    for (int vectors = 1; vectors <= most_vectors && depth * fold <= kBlock; ++vectors) {
      shapes[count++] = {fold, depth, vectors, product};
    }
  }
  constexpr TileShapes() {
    constexpr int kLeastFold = kLanes / kBlock, kMostVectors = kRegisters == 32 ? 4 : 3;
    shapes[count++] = kDepthwise;
    if (!kIsFloat) {
      add(kLeastFold, 2, kMostVectors);
      return;
    }
    for (int depth = 1; depth <= 4; depth *= 2) add(kLeastFold, depth, kMostVectors);
    for (int fold = 2 * kLeastFold; fold <= kBlock; fold *= 2) add(fold, kBlock / fold, kMostVectors);
    for (int depth = larger(1, kBlock / 4 / kLeastFold); 2 * depth * kLeastFold <= kBlock; depth *= 2) {
      add(kLeastFold, depth, kMostVectors, Product::kEmulatedPairs);
      if (kHasPairInstruction) add(kLeastFold, depth, kMostVectors, Product::kPairs);
    }
  }
};
constexpr TileShapes kTileShapes;

// Each tile comes in a few sizes, so that the end of a list wastes little.
constexpr int kSizes = 4;
CG_INLINE constexpr int part_of(int most, int size) { return (most * (size + 1) + kSizes - 1) / kSizes; }
CG_INLINE int size_for(Index count, int most) {
  int size = kSizes - 1;
  while (size > 0 && part_of(most, size - 1) >= count) --size;
  return size;
}

struct Tiles {
  int pixels, taps, outputs;
  decltype(&gather_tile<Product::kPlain, 1, 1, 1, 1>) gather[kSizes];
  decltype(&correlate_tile<Product::kPlain, 1, 1, 1, 1>) correlate[kSizes];
};

template <int kShape, int... kSize>
constexpr Tiles tiles_of(std::integer_sequence<int, kSize...>) {
  constexpr TileShape s = kTileShapes.shapes[kShape];
  constexpr int kPixels = tile_pixels(s), kTaps = tile_taps(s);
  if constexpr (s.fold == kDepthwise.fold) {
    return {kPixels,
            kTaps,
            kBlock,
            {gather_depthwise<part_of(kPixels, kSize)>...},
            {correlate_depthwise<part_of(kTaps, kSize)>...}};
  } else {
    // One size is enough where speed hardly counts. Emulation is only for checks.
    constexpr int kLeast = kCompact || s.product == Product::kEmulatedPairs ? kSizes - 1 : 0;
    return {kPixels,
            kTaps,
            s.vectors * kLanes / s.fold,
            {gather_tile<s.product, s.fold, s.depth, s.vectors, part_of(kPixels, larger(kLeast, kSize))>...},
            {correlate_tile<s.product, s.fold, s.depth, s.vectors, part_of(kTaps, larger(kLeast, kSize))>...}};
  }
}

template <int... kShape>
const Tiles& tiles_for(Index shape, std::integer_sequence<int, kShape...>) {
  static constexpr Tiles kAll[] = {tiles_of<kShape>(std::make_integer_sequence<int, kSizes>{})...};
  return kAll[shape];
}

CG_INLINE const Tiles& tiles_for(Index shape) {
  return tiles_for(shape, std::make_integer_sequence<int, kTileShapes.count>{});
}

// correlate_tile, for any number of taps.
CG_INLINE void correlate(const Tiles& tiles, const Real* x, const Real* dy, Index dy_plane, const PixelSpan& pixels,
                         const Tap* taps, Index count, Real* dw) {
  for (Index first = 0; first < count; first += tiles.taps) {
    const int some = smaller<Index>(tiles.taps, count - first);
    tiles.correlate[size_for(some, tiles.taps)](x, dy, dy_plane, pixels, taps + first, some, dw);
  }
}

}  // namespace
}  // namespace cg
