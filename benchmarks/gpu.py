"""Time a training step of each workload on a GPU beside PyTorch, and print a Markdown table."""

import argparse
import copy
import itertools
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, SupportsFloat

import numpy as np
import torch

import cudnngraph as cg
from cudnngraph.runtime.tuning.trial import TOLERANCES

from . import gpu_rows, peer, workloads
from .peer import Variant
from .timing import race
from .zoo import MODELS

Step = Callable[[], SupportsFloat]  # it returns the loss without waiting for the device

TORCH_DEVICE = "cuda"
BURST = 20  # steps between two waits, so that the host can run ahead as it does in training
ROUNDS = 3
WARM_UP = 3
OURS = "cudnngraph"
RIVALS = ("eager", "compiled", "CUDA graph")
PUBLISHED_TOLERANCE = 1e-2  # Adam's first step magnifies the rounding of gradients near 0, as of a bias before a norm


def captured(step: Step) -> Step:
    """The step as one CUDA graph. It is run a few times first, so that cuDNN and the allocator have settled."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay(kept_alive: Step = step) -> SupportsFloat:  # the graph has only the addresses of its tensors
        graph.replay()
        return loss

    return replay


def torch_model(name: str, network: cg.Network) -> tuple[torch.nn.Module, Callable[..., torch.Tensor]]:
    """A module with the weights that the network starts from, and its loss for lists of inputs and targets."""
    if name in gpu_rows.PUBLISHED:
        module = MODELS[name].build()
        return module, lambda inputs, targets: torch.nn.functional.mse_loss(module(*inputs), *targets)
    twin = peer.Twin(network)
    return twin, peer.loss_function(network, twin)


def torch_step(name: str, network: cg.Network, x: Any, target: Any, variant: Variant, graphed: bool) -> Step:
    """From NumPy arrays to updated weights."""
    module, loss_of = torch_model(name, network)
    start = copy.deepcopy(module.state_dict())
    module.to(TORCH_DEVICE, memory_format=variant.memory_format(peer.as_list(x)[0].ndim))
    optimizer = torch.optim.Adam(module.parameters(), 1e-3, fused=True, capturable=graphed)
    loss_of = torch.compile(loss_of, dynamic=False) if variant.compiled else loss_of
    inputs, targets = ([variant.tensor(each.copy(), TORCH_DEVICE) for each in peer.as_list(end)] for end in (x, target))
    for tensor, dx in zip(inputs, peer.as_list(network.dx), strict=True):
        tensor.requires_grad_(dx is not None)
    copies = [
        (tensor.detach(), torch.from_numpy(array).to(tensor.dtype))
        for tensor, array in zip(inputs + targets, peer.as_list(x) + peer.as_list(target), strict=True)
    ]

    def on_device() -> SupportsFloat:
        optimizer.zero_grad()
        for tensor in inputs:
            tensor.grad = None
        # A graph cannot be captured with autocast's cache on.
        with torch.autocast(TORCH_DEVICE, torch.bfloat16, enabled=variant.autocast, cache_enabled=not graphed):
            loss = loss_of(inputs, targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run = captured(on_device) if graphed else on_device
    module.load_state_dict(start)  # undo the warm-up, in the memory that the graph uses
    for state in optimizer.state.values():
        for tensor in state.values():
            tensor.zero_()

    def step() -> SupportsFloat:
        for tensor, host in copies:
            tensor.copy_(host.pin_memory() if tensor.is_cuda else host, non_blocking=True)
        return run()

    return step


def burst(step: Step) -> float:
    for _ in range(BURST - 1):
        step()
    return float(step())


def row(name: str, handle: cg.Handle, dtype: str = "float32") -> tuple[str, ...]:
    network = gpu_rows.build(name, handle, dtype)
    x, target = workloads.batch(network)
    network.init_hidden_layers(cg.Adam(1e-3))
    while "Tuning stopped" in str(report := network.init_workspace()):  # it goes on from the cache
        print(f"({name} takes more than one search to tune)", file=sys.stderr)
    steps: dict[Any, Step] = {}

    def enter(channels_last: bool, compiled: bool) -> None:
        variant = Variant(channels_last, compiled, autocast=dtype == "bfloat16")
        for graphed in (False, True):
            steps[variant, graphed] = torch_step(name, network, x, target, variant, graphed)
            losses.append([float(steps[variant, graphed]()) for _ in range(2)])

    def timed() -> dict[Any, float]:
        return race({each: partial(burst, step) for each, step in steps.items()}, ROUNDS)

    losses: list[list[float]] = []  # the second of each has been through the gradients and the update
    for channels_last in (False, True):
        enter(channels_last, compiled=False)
    heats = timed()
    torch.compiler.reset()
    enter(min(heats, key=heats.__getitem__)[0].channels_last, compiled=True)  # compiling is slow, so in one layout
    steps[OURS] = partial(network.train_step, x, target)
    ours = [float(steps[OURS]()) for _ in range(2)]
    bound = max(TOLERANCES["tf32"], TOLERANCES[dtype], PUBLISHED_TOLERANCE * (name in gpu_rows.PUBLISHED))
    np.testing.assert_allclose(losses, [ours] * len(losses), bound, equal_nan=False, err_msg="the contenders disagree")

    best, theirs = timed(), dict.fromkeys(RIVALS, float("inf"))
    our_seconds = best.pop(OURS)
    for (variant, graphed), seconds in best.items():
        rival = RIVALS[2 if graphed else variant.compiled]
        theirs[rival] = min(theirs[rival], seconds)
    return (
        *(f"{seconds / BURST * 1e3:.3f} ms" for seconds in (our_seconds, *theirs.values())),
        *(f"{seconds / our_seconds:.2f}x" for seconds in theirs.values()),
        next((each.algorithm for each in report.choices if each.direction == "train_step"), ""),
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--dtypes", nargs="+", choices=gpu_rows.DTYPES, default=gpu_rows.DTYPES)
    parser.add_argument("--only", nargs="+", choices=gpu_rows.NAMES, default=gpu_rows.NAMES)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True

    handle, failures = cg.Handle("cuda"), []
    print(f"{handle!r}; PyTorch {torch.__version__} on {TORCH_DEVICE}, in the better of its two layouts")
    print("float32 allows TF32. PyTorch's bfloat16 is autocast, and its CUDA graph the better of eager and compiled.\n")
    headings = ("ours", *(f"PyTorch, {each}" for each in RIVALS), *(f"over {each}" for each in RIVALS), "schedule")
    print(f"| workload | dtype | {' | '.join(headings)} |\n|---|---{'|--:' * len(headings)}|", flush=True)
    for name, dtype in itertools.product(options.only, options.dtypes):
        try:
            cells = row(name, handle, dtype)
        except (cg.Error, RuntimeError, AssertionError, ImportError):  # time on a GPU is dear, so the others still run
            traceback.print_exc()
            failures.append(name)
            cells = ("failed", *[""] * (len(headings) - 1))
        print(f"| {name} | {dtype} | {' | '.join(cells)} |", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
