#pragma once

#include "narrow_float.h"

using __half = sim::NarrowFloat<10>;
using half = __half;

inline __half __float2half(float x) { return x; }
inline __half __float2half_rn(float x) { return x; }
inline __half __double2half(double x) { return x; }
inline float __half2float(__half x) { return x; }
inline unsigned short __half_as_ushort(__half x) { return x.bits; }
inline __half __ushort_as_half(unsigned short x) { return __builtin_bit_cast(__half, x); }
