"""What only a fresh process can show. `python -m benchmarks.footprint NAME ARGUMENT...` prints it as JSON."""

import json
import re
import sys
import timeit
from pathlib import Path

import cudnngraph as cg

from . import workloads
from .rows import TRAINING
from .zoo import MODELS

STEPS = 3


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _builder(threads: str) -> cg.Builder:
    return cg.Builder(cg.Handle("cpu", threads=int(threads)), seed=0)


def ours(threads: str, name: str, *dims: str) -> dict[str, float]:
    """The seconds of tuning and of a step, and the peak bytes above the idle process. The batch itself counts."""
    idle = _resident("VmRSS")
    network = TRAINING[name](_builder(threads), **({"dims": tuple(map(int, dims))} if dims else {}))
    x, target = workloads.batch(network)
    network.init_hidden_layers()
    tuning = timeit.timeit(network.init_workspace, "gc.enable()", number=1)
    step = min(timeit.repeat(lambda: float(network.train_step(x, target)), number=1, repeat=STEPS))
    return {"tuning": tuning, "step": step, "peak": _resident("VmHWM") - idle}


def torch_peak(threads: str, name: str, channels_last: str) -> float:
    """As in `ours`, for eager PyTorch. Neither importing it counts, nor our copy of the weights."""
    import torch

    from . import peer

    torch.set_num_threads(int(threads))
    network = TRAINING[name](_builder(threads))
    network.parameters()
    idle = _resident("VmRSS")
    step = peer.training_step(network, peer.Variant(channels_last == "True", False), *workloads.batch(network))
    for _ in range(STEPS):
        step()
    return _resident("VmHWM") - idle


def ours_published(threads: str, path: str, name: str) -> float:
    """The peak, as in `ours`. The file is that of the converted network."""
    idle = _resident("VmRSS")
    network = cg.load(path, cg.Handle("cpu", threads=int(threads)))
    xs, target = MODELS[name].batch(network.y.shape)
    for _ in range(2):
        float(network.train_step(xs if len(xs) > 1 else xs[0], target))
    return _resident("VmHWM") - idle


def torch_published(threads: str, name: str, *target_dims: str) -> float:
    """As `torch_peak`, in the package's own layout."""
    import torch

    from . import peer, published

    torch.set_num_threads(int(threads))
    model = MODELS[name]
    model.factory()
    idle = _resident("VmRSS")
    step = published.torch_step(model.build(), peer.Variant(False, False), *model.batch(tuple(map(int, target_dims))))
    for _ in range(2):  # the second holds the optimizer's state throughout
        step()
    return _resident("VmHWM") - idle


if __name__ == "__main__":
    probes = {each.__name__: each for each in (ours, torch_peak, ours_published, torch_published)}
    print(json.dumps(probes[sys.argv[1]](*sys.argv[2:])))
