// From another library's array, of any real type and strides, to a dense one.
#include <cuda_fp16.h>

#include "common.cuh"

constexpr int kAxes = 5;

// As ITEMS in borrowing.py lists them.
enum Item { kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kF32, kF64, kBF16 };

struct Strided {
  long long size[kAxes], stride[kAxes];  // a stride is in bytes, and may be zero or negative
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

// A Tensor, unlike a slot, may have 2^31 elements or more.
KERNEL convert(const char* source, int item, Strided layout, T* dense, long long count) {
  for (long long i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    long long rest = i, offset = 0;
#pragma unroll
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      offset += rest % layout.size[axis] * layout.stride[axis];
      rest /= layout.size[axis];
    }
    dense[i] = T(read_item(source + offset, item));
  }
}
