"""Compiling and launching kernels on the simulated GPU, and the mistakes that it catches in them."""

import ctypes
from ctypes import c_double, c_float, c_int, c_int64, c_void_p

import numpy as np
import pytest

from cudnngraph.backends.cuda.nvidia import nvrtc
from cudnngraph.backends.cuda.nvidia.driver import DeviceMemory, Module
from tests.cuda.rig import Rig
from tests.simulated_gpu import needs_simulator, numerics, simulate

pytestmark = [pytest.mark.simulated_gpu, needs_simulator]

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>

struct Affine { float* data; int count; double shift; };

extern "C" __global__ void scale(float* __restrict__ data, float factor, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) data[i] *= factor;
}
extern "C" __global__ void shift(const Affine affine) {
  if (threadIdx.x < affine.count) affine.data[threadIdx.x] += affine.shift;
}
extern "C" __global__ void number(int* out) {
  const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const int rank = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[rank] = rank;
}
extern "C" __global__ void total(const float* data, float* sum) {
  __shared__ float partial[128];
  partial[threadIdx.x] = data[blockIdx.x * 128 + threadIdx.x];
  for (int half = 64; half >= 32; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x >= 32) return;
  float value = partial[threadIdx.x];
  for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
  __threadfence();
  if (threadIdx.x == 0) atomicAdd(sum, value);
}
extern "C" __global__ void narrow(const float* in, __half* half, __nv_bfloat16* brain, float* back,
                                  int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    half[i] = __float2half(in[i]);
    brain[i] = __nv_bfloat16(in[i]);
    back[i] = float(half[i]);
    back[count + i] = __bfloat162float(brain[i]);
  }
}
extern "C" __global__ void poke(float* data, long long index) { data[index] = 1; }
extern "C" __global__ void follow(float** table) { *table[0] = 1; }
extern "C" __global__ void wide(float* data) { *reinterpret_cast<float4*>(data) = make_float4(1, 2, 3, 4); }
"""


class Affine(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("count", c_int), ("shift", c_double))


@pytest.fixture
def rig():
    with simulate() as gpu:
        rig = Rig(gpu)
        rig.module = rig.load(SOURCE)
        yield rig


def launch(rig, name, *arguments, grid=1, block=1):
    rig.module.kernel(name).launch(rig.stream, grid, block, arguments)


def test_a_compile_error_carries_the_log():
    with pytest.raises(nvrtc.CompileError, match=r'(?s)bad\.cu for sm_90.*"nonsense" is undefined'):
        nvrtc.compile_cubin("__global__ void k() { nonsense(); }", 90, name="bad.cu")


def test_headers_and_defines_are_part_of_the_cache_key(rig, tmp_path):
    source = '#include "value.h"\nextern "C" __global__ void k(REAL* out) { *out = sqrt(REAL(VALUE)); }'
    for value, c_type, dtype in [
        (4, "float", np.float32),
        (9, "float", np.float32),
        (9, "double", np.float64),
    ]:
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        out = rig.allocate(8)
        kernel = rig.load(source, include=[tmp_path], defines={"REAL": c_type}).kernel("k")
        kernel.launch(rig.stream, 1, 1, [c_void_p(out)])
        assert rig.get(out, 1, dtype)[0] ** 2 == value


def test_every_thread_runs(rig):
    out = c_void_p(rig.allocate(4 * 720))
    launch(rig, "number", out, grid=(2, 3, 4), block=(5, 3, 2))
    assert rig.get(out, 720, np.int32).tolist() == list(range(720))


def test_barriers_shuffles_and_atomics(rig):
    data, total = np.arange(384, dtype=np.float32), rig.pointer_to(np.zeros(1, np.float32))
    launch(rig, "total", rig.pointer_to(data), total, grid=3, block=128)
    assert rig.get(total, 1)[0] == data.sum()


@np.errstate(all="ignore")
def test_narrow_floats_round_as_numpy_does(rig):
    every_half = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (every_half[:-1] + every_half[1:]) / 2
    anything = np.random.default_rng(0).integers(0, 1 << 32, 1 << 16, np.uint32).view(np.float32)
    data = np.concatenate([every_half, ties, anything])
    half, brain, back = (c_void_p(rig.allocate(8 * data.size)) for _ in range(3))
    launch(rig, "narrow", rig.pointer_to(data), half, brain, back, c_int(data.size), block=4)
    from_half, from_brain = rig.get(back, (2, data.size))
    np.testing.assert_array_equal(rig.get(half, data.size, np.float16), data.astype(np.float16))
    np.testing.assert_array_equal(from_half, data.astype(np.float16))
    np.testing.assert_array_equal(from_brain, numerics.round_to(data, "BFLOAT16"))
    np.testing.assert_array_equal(numerics.decode(rig.get(brain, data.size, np.uint16), "BFLOAT16"), from_brain)


def test_capture_freezes_arguments_and_keeps_the_module(rig):
    data = rig.pointer_to(np.ones(3, np.float32))
    affine, factor = Affine(data, 2, 1.0), c_float(2)

    def step():
        launch(rig, "shift", affine, block=32)
        launch(rig, "scale", data, factor, c_int(3), block=32)

    graph = rig.stream.capture(step)
    affine.shift = factor.value = 100
    del rig.module
    graph.launch(rig.stream)
    graph.launch(rig.stream)
    assert rig.get(data, 3).tolist() == [10, 10, 4]


def test_a_graph_whose_module_was_unloaded(rig):
    data = c_void_p(rig.allocate(16))
    graph = rig.stream.capture(lambda: launch(rig, "wide", data))
    graph._used.clear()
    del rig.module
    with rig.gpu.expect_violation("a module, which was freed"):
        graph.launch(rig.stream)


def test_bad_launches(rig):
    data = rig.pointer_to(np.ones(4, np.float32))
    for pattern, arguments, shape in [
        ("takes 3 arguments", (data, c_float(2)), {}),
        ("float of 8 bytes, but should be a float of 4", (data, c_double(2), c_int(4)), {}),
        ("integer of 4 bytes, but should be a float", (data, c_int(2), c_int(4)), {}),
        ("not aligned to 4", (c_void_p(data.value + 2), c_float(2), c_int(1)), {}),
        ("not within", (data, c_float(2), c_int(4)), {"grid": 0}),
        ("not within", (data, c_float(2), c_int(4)), {"grid": (1, 65536)}),
        ("too large", (data, c_float(2), c_int(4)), {"block": (64, 32)}),
    ]:
        with rig.gpu.expect_violation(pattern):
            launch(rig, "scale", *arguments, **shape)
    with rig.gpu.expect_violation("no kernel absent"):
        rig.module.kernel("absent")
    with rig.gpu.expect_violation("sm_80 is not for this device"):
        Module(rig.context, nvrtc.compile_cubin(SOURCE, 80))


def test_bad_accesses(rig):
    data, freed = rig.pointer_to(np.ones(8, np.float32)), DeviceMemory(rig.context, 4)
    stale = freed.address
    freed.free()
    rig.stream.synchronize()
    for pattern, name, arguments in [
        ("kernel poke wrote outside", "poke", (data, c_int64(8))),
        ("kernel poke wrote outside", "poke", (data, c_int64(-1))),
        ("kernel scale wrote outside", "scale", (data, c_float(1), c_int(9))),
        ("never allocated", "poke", (data, c_int64(10_000))),
        ("misaligned", "wide", (c_void_p(data.value + 4),)),
        ("was freed", "shift", (Affine(stale, 1, 0),)),
        ("is freed", "follow", (rig.pointer_to(np.array([stale], np.uint64)),)),
    ]:
        with rig.gpu.expect_violation(pattern):
            launch(rig, name, *arguments, block=32)
            rig.stream.synchronize()
    launch(rig, "wide", data)
    assert rig.get(data, 4).tolist() == [1, 2, 3, 4]
