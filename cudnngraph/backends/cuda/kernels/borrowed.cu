// From another library's array, of any real type and strides, to a dense one.
#include <cuda_fp16.h>

#include "common.cuh"

constexpr int kAxes = 5;

// As ITEMS in borrowing.py lists them.
enum Item { kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kF32, kF64, kBF16 };

struct Strided {
  const char* start;
  const long long* picks;                       // the indices along one axis, or null
  long long count, size[kAxes], stride[kAxes];  // from the last axis. A stride is in bytes, and may be zero or negative
  int axes, picked_axis, item;
};

template <class Stored>
DEVICE Real read_as(const char* at) {
  return Real(*reinterpret_cast<const Stored*>(at));
}

DEVICE Real read_item(const char* at, int item) {
  switch (item) {
    case kBool:
      return Real(*at != 0);
    case kI8:
      return read_as<signed char>(at);
    case kI16:
      return read_as<short>(at);
    case kI32:
      return read_as<int>(at);
    case kI64:
      return read_as<long long>(at);
    case kU8:
      return read_as<unsigned char>(at);
    case kU16:
      return read_as<unsigned short>(at);
    case kU32:
      return read_as<unsigned>(at);
    case kU64:
      return read_as<unsigned long long>(at);
    case kF16:
      return Real(__half2float(*reinterpret_cast<const __half*>(at)));
    case kF32:
      return read_as<float>(at);
    case kF64:
      return read_as<double>(at);
    default:
      return Real(__uint_as_float(unsigned(*reinterpret_cast<const unsigned short*>(at)) << 16));
  }
}

// Calls body(index, value) for each element. A Tensor, unlike a slot, may have 2^31 of them or more.
template <class Body>
DEVICE void for_values(const Strided& array, Body body) {
  for (long long i = blockIdx.x * kThreads + threadIdx.x; i < array.count; i += gridDim.x * kThreads) {
    long long rest = i, offset = 0;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      if (axis >= array.axes) break;
      const long long further = axis + 1 < array.axes ? rest / array.size[axis] : 0;
      const long long at = rest - further * array.size[axis];
      offset += (axis == array.picked_axis ? array.picks[at] : at) * array.stride[axis];
      rest = further;
    }
    body(i, read_item(array.start + offset, array.item));
  }
}

KERNEL convert(Strided array, T* dense) {
  for_values(array, [&](long long i, Real value) { dense[i] = T(value); });
}

// These two are compiled for float64, which holds every label exactly.
KERNEL convert_labels(Strided array, int* dense) {
  for_values(array, [&](long long i, Real value) { dense[i] = int(value); });
}

KERNEL check(Strided array, double low, double high, double ignore, int whole, int* strayed) {
  for_values(array, [&](long long, Real value) {
    const bool fits = value >= low && value <= high && (!whole || value == cg::floor_of(value));
    if (!fits && value != ignore) *strayed = 1;
  });
}
