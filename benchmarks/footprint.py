"""What only a fresh process can show. `python -m benchmarks.footprint NAME ARGUMENT...` prints one number."""

import re
import sys
import time
from pathlib import Path

import cudnngraph as cg

from . import workloads

STEPS = 3


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _builder(threads: str) -> cg.Builder:
    return cg.Builder(cg.Handle("cpu", threads=int(threads)), seed=0)


def our_memory(threads: str, *dims: str) -> float:
    """Peak bytes above the idle process, while tuning and training `photo`. The batch itself counts."""
    idle = _resident("VmRSS")
    network = workloads.photo(_builder(threads), tuple(map(int, dims)))
    x, target = workloads.batch(network)
    for _ in range(STEPS):
        network.train_step(x, target)
    return _resident("VmHWM") - idle


def torch_memory(threads: str, channels_last: str) -> float:
    """As `our_memory`, for eager PyTorch. Importing it does not count."""
    import torch

    from . import peer

    torch.set_num_threads(int(threads))
    idle = _resident("VmRSS")
    network = workloads.photo(_builder(threads))
    step = peer.training_step(network, peer.Variant(channels_last == "True", False), *workloads.batch(network))
    for _ in range(STEPS):
        step()
    return _resident("VmHWM") - idle


def tuning_seconds(threads: str, name: str) -> float:
    network = workloads.build(name, _builder(threads))
    network.init_hidden_layers()
    start = time.perf_counter()
    network.init_workspace()
    return time.perf_counter() - start


if __name__ == "__main__":
    probes = {each.__name__: each for each in (our_memory, torch_memory, tuning_seconds)}
    print(probes[sys.argv[1]](*sys.argv[2:]))
