"""Time a training step of each workload on a GPU beside PyTorch, and print a Markdown table."""

import argparse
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

from . import peer, workloads
from .timing import race

Step = Callable[[], SupportsFloat]  # it returns the loss without waiting for the device

TORCH_DEVICE = "cuda"
BURST = 20  # steps between two waits, so that the host can run ahead as it does in training
ROUNDS = 3
WARM_UP = 3
OURS = "cudnngraph"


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


def torch_step(network: cg.Network, x: Any, target: Any, graphed: bool, channels_last: bool) -> Step:
    """From NumPy arrays to updated weights, starting from the network's."""
    variant = peer.Variant(channels_last, compiled=False)
    twin = peer.Twin(network).to(TORCH_DEVICE, memory_format=variant.memory_format(peer.as_list(x)[0].ndim))
    optimizer = torch.optim.Adam(twin.parameters(), 1e-3, fused=True, capturable=graphed)
    loss_of = peer.loss_function(network, twin)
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
        loss = loss_of(inputs, targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run = captured(on_device) if graphed else on_device
    twin.load_state_dict(peer.Twin(network).state_dict())  # undo the warm-up, in the memory that the graph uses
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


def row(name: str, handle: cg.Handle) -> tuple[str, ...]:
    network = workloads.build(name, cg.Builder(handle, seed=0))
    x, target = workloads.batch(network)
    steps: dict[Any, Step] = {
        variant: torch_step(network, x, target, *variant) for variant in itertools.product((False, True), repeat=2)
    }
    network.init_hidden_layers(cg.Adam(1e-3))
    while "Tuning stopped" in str(network.init_workspace()):  # it goes on from the cache
        print(f"({name} takes more than one search to tune)", file=sys.stderr)
    steps[OURS] = partial(network.train_step, x, target)
    for _ in range(2):  # the second loss has been through the gradients and the update
        losses = [float(step()) for step in steps.values()]
        np.testing.assert_allclose(
            losses, losses[-1], rtol=TOLERANCES["tf32"], equal_nan=False, err_msg="the contenders disagree"
        )
    best = race({each: partial(burst, step) for each, step in steps.items()}, ROUNDS)
    eager, graphed = (min(best[graphed, last] for last in (False, True)) for graphed in (False, True))
    return (
        *(f"{seconds / BURST * 1e3:.3f} ms" for seconds in (best[OURS], eager, graphed)),
        *(f"{seconds / best[OURS]:.2f}x" for seconds in (eager, graphed)),
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=workloads.WORKLOADS, default=workloads.WORKLOADS)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True

    handle, failures = cg.Handle("cuda"), []
    print(f"{handle!r}; PyTorch {torch.__version__} on {TORCH_DEVICE}, in the better of its two layouts")
    print("Both are in float32 with TF32 allowed.\n")
    print("| workload | ours | PyTorch eager | PyTorch, CUDA graph | over eager | over CUDA graph |")
    print(f"|---{'|--:' * 5}|", flush=True)
    for name in options.only:
        try:
            cells = row(name, handle)
        except (cg.Error, RuntimeError, AssertionError):  # time on a GPU is dear, so the others are still measured
            traceback.print_exc()
            failures.append(name)
            cells = ("failed", "", "", "", "")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
