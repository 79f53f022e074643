// The maths that NVRTC declares without being asked.
#pragma once

// clang-format off
#define SIM_UNARY(name)                                                 \
  extern "C" { double name(double) noexcept; float name##f(float) noexcept; } \
  inline float name(float x) { return name##f(x); }
#define SIM_BINARY(name)                                                \
  extern "C" { double name(double, double) noexcept; float name##f(float, float) noexcept; } \
  inline float name(float x, float y) { return name##f(x, y); }

SIM_UNARY(exp) SIM_UNARY(exp2) SIM_UNARY(expm1) SIM_UNARY(log) SIM_UNARY(log2) SIM_UNARY(log10)
SIM_UNARY(log1p) SIM_UNARY(sqrt) SIM_UNARY(sin) SIM_UNARY(cos) SIM_UNARY(tan) SIM_UNARY(tanh) SIM_UNARY(erf)
SIM_UNARY(fabs) SIM_UNARY(floor) SIM_UNARY(ceil) SIM_UNARY(trunc) SIM_UNARY(round) SIM_UNARY(rint)
SIM_BINARY(pow) SIM_BINARY(fmin) SIM_BINARY(fmax) SIM_BINARY(fmod) SIM_BINARY(copysign) SIM_BINARY(atan2)

inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> T abs(T x) { return x < 0 ? -x : x; }
// As on a GPU, a NaN loses to a number.
template <class T, class U> auto min(T x, U y) { return y < x || x != x ? y : x; }
template <class T, class U> auto max(T x, U y) { return y > x || x != x ? y : x; }

inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __umulhi(unsigned x, unsigned y) { return static_cast<unsigned long long>(x) * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return static_cast<unsigned __int128>(x) * y >> 64;
}
// clang-format on
