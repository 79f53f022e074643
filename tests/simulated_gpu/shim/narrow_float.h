// A 16-bit IEEE-style float. Arithmetic goes through float.
#pragma once

namespace sim {

template <int kFractionBits>
struct NarrowFloat {
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr unsigned kOne = 1u << kFractionBits;
  static constexpr unsigned kInfinity = 0x8000 - kOne;

  unsigned short bits;

  NarrowFloat() = default;

  // Rounds to nearest, ties to even.
  NarrowFloat(double value) {
    const double size = __builtin_fabs(value);
    int exponent = static_cast<int>(__builtin_bit_cast(unsigned long long, size) >> 52) - 1023;
    if (exponent < 1 - kBias) exponent = 1 - kBias;
    unsigned magnitude = size != size ? 0x7fff : kInfinity;
    if (exponent <= kBias) {
      // A significand that rounds up to two carries into the exponent, as it should.
      const unsigned significand = __builtin_rint(size * power_of_two(kFractionBits - exponent));
      magnitude = (exponent + kBias - 1) * kOne + significand;
    }
    bits = (__builtin_signbit(value) ? 0x8000 : 0) | magnitude;
  }

  operator float() const {
    const unsigned magnitude = bits & 0x7fff;
    const int field = magnitude < kOne ? 1 : magnitude / kOne;
    float size = (magnitude - (field - 1) * kOne) * power_of_two(field - kBias - kFractionBits);
    if (magnitude >= kInfinity) size = magnitude == kInfinity ? __builtin_inff() : __builtin_nanf("");
    return bits & 0x8000 ? -size : size;
  }

  NarrowFloat& operator+=(float other) { return *this = *this + other; }
  NarrowFloat& operator-=(float other) { return *this = *this - other; }
  NarrowFloat& operator*=(float other) { return *this = *this * other; }
  NarrowFloat& operator/=(float other) { return *this = *this / other; }

 private:
  static double power_of_two(int exponent) {
    return __builtin_bit_cast(double, static_cast<unsigned long long>(exponent + 1023) << 52);
  }
};

}  // namespace sim
