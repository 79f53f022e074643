// Products of bfloat16 numbers, summed in float32. A lane holds a pair of them, so a tile does twice the work.
#pragma once

#include "simd.h"

namespace cg {
namespace {

typedef float Floats __attribute__((vector_size(kVectorBytes)));
typedef std::uint32_t Words __attribute__((vector_size(kVectorBytes)));

constexpr std::uint32_t kUpperHalf = 0xffff0000;

// The nearest bfloat16, ties to even, in the upper half of a word. The lower half is left over.
template <class Bits, class V>
CG_INLINE Bits rounded(V v) {
  Bits bits;
  __builtin_memcpy(&bits, &v, sizeof(bits));
  return v == v ? bits + 0x7fff + (bits >> 16 & 1) : Bits{} + 0x7fc00000;
}

CG_INLINE float flushed(float x) { return __builtin_fabsf(x) < __FLT_MIN__ ? __builtin_copysignf(0, x) : x; }

// VDPBF16PS as Intel's manual defines it: a fused multiply-add of the upper halves, then one of the lower halves.
// Each rounds to nearest, and takes denormals for zero on the way in and out.
[[maybe_unused]] __attribute__((noinline)) Wide emulated_pair_products(Wide sums, Wide a, Wide b) {
  const Floats factors[2][2] = {{(Floats)((Words)a & kUpperHalf), (Floats)((Words)b & kUpperHalf)},
                                {(Floats)((Words)a << 16), (Floats)((Words)b << 16)}};
  for (const auto& [x, y] : factors) {
    for (int lane = 0; lane < kLanes; ++lane) {
      sums[lane] = flushed(__builtin_fmaf(flushed(x[lane]), flushed(y[lane]), flushed(sums[lane])));
    }
  }
  return sums;
}

#if defined(__AVX512F__) && !defined(CG_VECTOR_BYTES)
constexpr bool kHasPairInstruction = true;  // in this build; the processor may still lack it
#else
constexpr bool kHasPairInstruction = false;
#endif

template <Product kProduct>
CG_INLINE void multiply_add(Wide& sums, Wide a, Wide b) {
  if constexpr (kProduct == Product::kPlain) {
#if defined(__FMA__)  // left to choose the form, GCC moves the sums around, and spills some of 16 registers
    if constexpr (kIsFloat && kRegisters == 16) {
      asm("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
      return;
    }
#endif
    sums += a * b;
  } else if constexpr (kProduct == Product::kEmulatedPairs) {
    sums = emulated_pair_products(sums, a, b);
  } else {
#if defined(__AVX512F__)  // not the intrinsic, which would need a build of its own
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#endif
  }
}

// The sums of the pairs in a Pack.
CG_INLINE Pack unpaired(Pack pairs) {
  typedef std::uint32_t Bits __attribute__((vector_size(sizeof(Pack))));
  return (Pack)((Bits)pairs & kUpperHalf) + (Pack)((Bits)pairs << 16);
}

// A slot in bfloat16, laid out as before, so that neighbouring channels make pairs. An item is a chunk.
struct PairChannels : Kernel {
  using Kernel::Kernel;
  const Real* from = arg("slot");
  std::uint16_t* to = arg("pairs");
  Index size = arg("size");  // whole registers
  Index chunk = arg("chunk");

  void run(Index item) const override {
    typedef std::uint16_t Halves __attribute__((vector_size(kVectorBytes / 2)));
    const Real* const in = from;
    std::uint16_t* const out = to;
    for (Index i = item * chunk, end = smaller(i + chunk, size); i < end; i += kLanes) {
      const Halves halves = __builtin_convertvector(rounded<Words>((Floats)load<Wide>(in + i)) >> 16, Halves);
      __builtin_memcpy(out + i, &halves, sizeof(halves));
    }
  }
};

// A slot of half the samples, each paired with one from the other half, or with zeros. An item is a chunk of a block.
struct PairSamples : Kernel {
  using Kernel::Kernel;
  const Real* from = arg("slot");
  Real* to = arg("pairs");
  Index from_plane = arg("slot_plane"), to_plane = arg("pairs_plane");
  Index size = arg("size"), half = arg("half");  // elements of a block in use, before and after
  Index chunk = arg("chunk"), chunks = arg("chunks");

  void run(Index item) const override {
    const Real* const in = from + item / chunks * from_plane;
    Real* const out = to + item / chunks * to_plane;
    const Index apart = half, partners = size - half;
    for (Index i = item % chunks * chunk, end = smaller(i + chunk, apart); i < end; i += kLanes) {
      const Words lower = rounded<Words>((Floats)load_some<Wide>(in + i, apart - i));
      const Words upper = rounded<Words>((Floats)load_some<Wide>(in + apart + i, partners - i));
      store(out + i, (Wide)(lower >> 16 | (upper & kUpperHalf)));
    }
  }
};

}  // namespace
}  // namespace cg
