// Random numbers as a pure function of where and when they are needed, so that there is no state to save.
#pragma once

#include "scalar.h"

namespace cg {

// The finaliser of SplitMix64.
CG_INLINE unsigned long long scramble(unsigned long long z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return z ^ (z >> 31);
}

constexpr unsigned long long kGolden = 0x9E3779B97F4A7C15ull;

CG_INLINE unsigned long long stream_of(unsigned long long key, unsigned long long draw) {
  return scramble(key + draw * kGolden);
}

CG_INLINE unsigned long long random_bits(unsigned long long stream, unsigned long long index) {
  return scramble(stream + index * kGolden);
}

// In [0, 1), with 24 bits.
CG_INLINE float uniform(unsigned long long key, unsigned long long draw, unsigned long long index) {
  return float(int(random_bits(stream_of(key, draw), index) >> 40)) / (1 << 24);
}

}  // namespace cg
