// Enough of CUDA C++ for g++ to compile our kernels. Like NVRTC, it brings in no system header.
#pragma once

#include "cuda_math.h"
#include "launch.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ SIM_ARCH

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // blocks run one after another

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;

#define SIM_VECTORS(name, T)                                                         \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                 \
  struct alignas(4 * sizeof(T) < 16 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(float, float)
SIM_VECTORS(double, double)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)
SIM_VECTORS(ushort, unsigned short)
SIM_VECTORS(uchar, unsigned char)

static uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace sim {

static Launch* launch;

inline unsigned thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

inline void wait(Scope scope) {
  const uint3 self = threadIdx;
  launch->wait(scope);
  threadIdx = self;
}

// The value offered by a lane of this thread's group of `width`, or its own if there is no such lane.
template <class T>
T shuffle(T value, int lane, int width) {
  const unsigned rank = thread_rank();
  __builtin_memcpy(&launch->mailboxes[rank], &value, sizeof value);
  wait(Scope::kWarp);
  if (0 <= lane && lane < width) {
    __builtin_memcpy(&value, &launch->mailboxes[rank - rank % width + lane], sizeof value);
  }
  wait(Scope::kWarp);
  return value;
}

template <class T>
struct Exactly {
  using Type = T;
};

template <class T>
T exchange(T* address, typename Exactly<T>::Type value) {
  const T old = *address;
  *address = value;
  return old;
}

}  // namespace sim

inline void __syncthreads() { sim::wait(sim::Scope::kBlock); }
inline void __syncwarp(unsigned = ~0u) { sim::wait(sim::Scope::kWarp); }
inline void __threadfence() {}  // one thread runs at a time, so every write is seen at once
inline void __threadfence_block() {}
inline long long clock64() {
  static long long cycles;
  return cycles += 100000;
}
inline void __trap() { __builtin_trap(); }

inline int __syncthreads_count(int predicate) {
  static int count;
  count += predicate != 0;
  __syncthreads();
  const int total = count;
  __syncthreads();
  count = 0;
  __syncthreads();
  return total;
}
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }

// clang-format off
template <class T> T __shfl_sync(unsigned, T value, int lane, int width = 32) {
  return sim::shuffle(value, lane % width, width);
}
template <class T> T __shfl_down_sync(unsigned, T value, unsigned delta, int width = 32) {
  return sim::shuffle(value, sim::thread_rank() % width + delta, width);
}
template <class T> T __shfl_up_sync(unsigned, T value, unsigned delta, int width = 32) {
  return sim::shuffle(value, sim::thread_rank() % width - delta, width);
}
template <class T> T __shfl_xor_sync(unsigned, T value, int mask, int width = 32) {
  return sim::shuffle(value, sim::thread_rank() % width ^ mask, width);
}

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }

template <class T, class U> T atomicAdd(T* at, U value) { return sim::exchange(at, *at + T(value)); }
template <class T, class U> T atomicSub(T* at, U value) { return sim::exchange(at, *at - T(value)); }
template <class T, class U> T atomicMin(T* at, U value) { return sim::exchange(at, min(*at, T(value))); }
template <class T, class U> T atomicMax(T* at, U value) { return sim::exchange(at, max(*at, T(value))); }
template <class T, class U> T atomicOr(T* at, U value) { return sim::exchange(at, *at | T(value)); }
template <class T, class U> T atomicAnd(T* at, U value) { return sim::exchange(at, *at & T(value)); }
template <class T, class U> T atomicExch(T* at, U value) { return sim::exchange(at, T(value)); }
template <class T, class U, class V> T atomicCAS(T* at, U expected, V value) {
  return sim::exchange(at, *at == T(expected) ? T(value) : *at);
}
inline unsigned atomicInc(unsigned* at, unsigned last) { return sim::exchange(at, *at >= last ? 0 : *at + 1); }
// clang-format on

namespace sim {

// A kernel's parameter as kernels.py reads it. For a pointer, `alignment` is that of what it points to.
struct Parameter {
  enum { kInteger, kFloat, kPointer, kStruct } kind;
  int size, alignment;
};

template <class T>
constexpr Parameter parameter = {__is_class(T) || __is_union(T) ? Parameter::kStruct : Parameter::kInteger, sizeof(T),
                                 1};
template <class T>
constexpr Parameter parameter<T*> = {Parameter::kPointer, sizeof(T*), __alignof__(T)};
template <>
constexpr Parameter parameter<float> = {Parameter::kFloat, sizeof(float), 1};
template <>
constexpr Parameter parameter<double> = {Parameter::kFloat, sizeof(double), 1};

template <class... Parameters>
int describe(void (*)(Parameters...), Parameter* table) {
  ((*table++ = parameter<Parameters>), ...);
  return sizeof...(Parameters);
}

template <auto kernel, class... Arguments>
void run_threads(const Arguments&... arguments) {
  while (launch->next_thread < launch->thread_count) {
    threadIdx = launch->thread_indices[launch->next_thread++];
    kernel(arguments...);
  }
}

template <class T>
T load(const void* address) {
  alignas(T) char bytes[sizeof(T)];
  __builtin_memcpy(bytes, address, sizeof(T));
  return *reinterpret_cast<T*>(bytes);
}

template <auto kernel>
struct Call {
  template <class... Arguments>
  Call(const Arguments&... arguments) {
    run_threads<kernel>(arguments...);
  }
};

template <auto kernel, class... Parameters>
void run(void (*)(Parameters...), Launch* current) {
  launch = current;
  gridDim = launch->grid;
  blockDim = launch->block;
  blockIdx = launch->block_index;
  void** argument = launch->arguments;
  Call<kernel>{load<Parameters>(*argument++)...};  // braces evaluate from left to right
}

}  // namespace sim

#define SIM_PUBLIC extern "C" __attribute__((visibility("default")))
#define SIM_EXPORT(kernel)                                                                          \
  SIM_PUBLIC void sim_run_##kernel(sim::Launch* launch) { sim::run<&::kernel>(&::kernel, launch); } \
  SIM_PUBLIC int sim_describe_##kernel(sim::Parameter* table) { return sim::describe(&::kernel, table); }
