"""A simulated GPU, over the real cuDNN and NVRTC, that replaces only what needs silicon.

It shows that we call NVIDIA's libraries as documented. It shows nothing about their numerics or speed.

    pytestmark = [pytest.mark.simulated_gpu, needs_simulator]

    with simulate(device="a100", fails=lambda algorithm: algorithm.fused) as gpu:
        ...                      # whatever gets its libraries from `loading` here is simulated
        gpu.reset_counts()
        step()
        assert (gpu.counts.graph_launches, gpu.counts.synchronizations) == (1, 0)

`state.SimulatedGpu` lists the knobs, counters and logs. Fault knobs may be changed at any time.

Mistakes
    A caller's mistake raises `Violation`, an AssertionError, and never gives a status code. It is raised
    again when `simulate` ends, in case something swallowed it. To expect one, use
    `with gpu.expect_violation("pattern"):`. Injected faults are status codes, as on a real GPU.

Objects
    A context, handle or plan belongs to the simulation that it was made in, and may outlive it. So do not
    cache one, or `loading.driver()`, across simulations. Cubins may be cached, but one that is to be loaded
    must have been compiled inside some simulation, which is how its source is known.

Memory
    It starts as NaN, and an address is never reused. Bounds are those of an allocation, so an overrun from
    one tensor of an arena into the next shows only as wrong numbers. Workspaces are overwritten with NaN.

Streams
    Nothing runs until a synchronisation needs it, and then in the least helpful order that events allow.
    An event that is polled has been reached if a graph was launched after it (see `keeps_up`).
    Pinned memory is read when the copy runs. Pageable memory is read at the call, and a copy into it
    synchronises. Freeing does not synchronise, and spoils pinned memory at once.
    The default streams take only events and waits, and wait for no other stream by themselves.
    Whatever a capture's mode, the caller may not allocate, free or wait in it; only a relaxed one survives
    cuDNN's first use.

Graphs
    A stream that waits for a captured event joins the capture, and must be joined to its origin again.
    Each launch runs the nodes in another order that the edges allow (see `seed`), so a missing edge gives
    wrong numbers. Two nodes that nothing orders may not share a cuDNN handle, a plan or a module, nor may
    one call to cuDNN write what another uses, workspaces included. A graph takes as long as its slowest
    chain, as if the GPU had room for all.

cuDNN
    The perf-search API's lists are scripted in `legacy.py`. As on a GPU, the backward algorithms that need
    no workspace are nondeterministic (in name: the simulator repeats exactly). float32 inputs are rounded to
    TF32 unless the math type is FMA or, for a plan, the engine lacks the tensor-core note. Heuristics and
    plans of the graph API are real. Engines compiled at run time need a libcuda.so.1 (see
    `can_compile_engines`) and take from half a second to ten to build, so build few. Each distinct one is
    built once, and what cuDNN said of it is kept under build/.

Kernels
    NVRTC compiles the source to prove that it builds, and g++ to run it; both are cached under build/.
    `shim/` is all of CUDA C++ that g++ knows: indices, maths, vector types, __half and __nv_bfloat16,
    atomics, static __shared__, __syncthreads and warp shuffles. Add to it what a new kernel needs. Dynamic
    shared memory and inline PTX are not simulated. __CUDACC_RTC__ and __CUDA_ARCH__ are defined, and no
    multiply-add is fused. Threads run one at a time, so a missing atomic or fence goes unnoticed. Blocks,
    warps and lanes take turns in orders that change (see `seed`), so a missing barrier gives wrong numbers.
    A wild or misaligned access is a `Violation`, not a crash.
"""

import dataclasses
import functools
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import pytest

from cudnngraph.backends.cuda.nvidia import loading
from cudnngraph.core.errors import DeviceError
from tests.simulated_gpu.compiler import CUBINS, Nvrtc
from tests.simulated_gpu.cudnn import Cudnn
from tests.simulated_gpu.driver import Driver
from tests.simulated_gpu.real_cudnn import can_compile_engines
from tests.simulated_gpu.state import Algorithm, SimulatedGpu, Violation

__all__ = [
    "Algorithm",
    "SimulatedGpu",
    "Violation",
    "available",
    "can_compile_engines",
    "needs_simulator",
    "simulate",
]

_load_real_nvrtc, _load_real_cudnn = loading.nvrtc, loading.cudnn


@functools.cache
def available() -> bool:
    """Whether this is Linux with g++ and one of the CUDA extras."""
    if sys.platform != "linux" or shutil.which("g++") is None:
        return False
    try:
        _load_real_cudnn()
        loading.runtime_headers()
    except DeviceError:
        return False
    return True


needs_simulator = pytest.mark.skipif(not available(), reason="needs Linux, g++ and a CUDA extra")


@contextmanager
def simulate(**knobs) -> Iterator[SimulatedGpu]:
    """Put a fresh simulated machine in place of NVIDIA's. The knobs are the fields of `SimulatedGpu`."""
    gpu = SimulatedGpu(**knobs)
    real_nvrtc, real_cudnn = _load_real_nvrtc(), _load_real_cudnn()
    machine = Driver(gpu)
    driver = loading.Library("CUDA driver", "simulated", (loading.bindings().version[0], 0), machine)
    nvrtc = dataclasses.replace(real_nvrtc, api=Nvrtc(real_nvrtc.api))
    cudnn = dataclasses.replace(real_cudnn, api=Cudnn(machine, real_cudnn.api, real_cudnn.path))
    with (
        mock.patch.multiple(loading, driver=lambda: driver, nvrtc=lambda: nvrtc, cudnn=lambda: cudnn),
        mock.patch("cudnngraph.backends.cuda.compiler.cubin_folder", lambda: CUBINS),
    ):
        yield gpu
        machine.finish()
    if gpu.violations:
        raise Violation(f"A violation was swallowed: {gpu.violations[0]}") from gpu.violations[0]
