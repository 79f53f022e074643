"""Count a training step's launches, their longest chain and the bytes that they move, on a simulated H100.

The launches and the chain are those of the captured graph. For the bytes, a launch moves each array once for each
argument that names it, and cuDNN each operand once. Caches, workspaces and a window's overlap are left out.
"""

import argparse
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cudnngraph as cg
from cudnngraph.backends.cuda.actions import Convolve, Launch
from cudnngraph.backends.cuda.frame import Share
from cudnngraph.backends.cuda.schedule.placing import STREAMS
from cudnngraph.backends.cuda.schedule.virtual import RESULTS, Buffer, Node, VirtualFrame, addresses, buffer_of
from cudnngraph.graph.operands import Slot
from cudnngraph.graph.steps import Update
from cudnngraph.runtime.tuning.tuner import WHOLE
from tests.cuda.lowerings import backend_of, pins
from tests.simulated_gpu import can_compile_engines, simulate

from . import gpu_rows

PLAIN, PARALLEL = "layer by layer", f"{STREAMS} streams"


class Counts(NamedTuple):
    launches: int
    chain: int
    our_bytes: int
    cudnn_bytes: int


class LayerByLayer(VirtualFrame):
    """No step does work for another."""

    def shares(self, dy: Slot, ranges: Sequence[range]) -> Mapping[range, Share]:
        return {}


def moved(node: Node, buffers: Sequence[Buffer]) -> int:
    if isinstance(node, Convolve):
        problem, conv = node.problem, node.problem.convolution
        sizes = [math.prod(dims) * conv.dtype.itemsize for dims in (conv.x_dims, conv.w_dims, conv.y_dims)]
        reads = problem.fusion.addends + problem.fusion.gradient if problem.fusion else problem.accumulates
        return sum(sizes) + reads * sizes[RESULTS[problem.direction]]
    arguments = list(node.arguments)
    if node.kernel.startswith("filters."):  # weights may be packed twice, and a packed filter may hold several
        weights, packed, *_ = zip(*arguments[0].rows, strict=True)
        arguments = [*weights, packed]
    if node.kernel == "pieces.cut" and arguments[-1] and node.grid[1] > arguments[-1]:
        arguments.append(arguments[4])  # the pieces and the sums each read it
    return sum(buffers[number].nbytes for each in arguments for number in set(map(buffer_of, addresses(each))))


def count(network: cg.Network, gpu: Any, forms: Sequence[str], schedule: str) -> Counts:
    """Each pass takes the first of the `forms` that it can have, or else the heuristic choice. Nothing runs."""
    network.init_hidden_layers()
    network.init_workspace(search="heuristic", pin=pins(network, *forms) | {WHOLE: schedule})
    plan = network._plans.main
    steps = [task.step for task in plan.step_program(()).tasks]
    updates = [step for step in steps if isinstance(step, Update)]
    whole, frame = plan.tuner.whole(steps[: -len(updates)]), LayerByLayer()
    if schedule == PLAIN:
        nodes, buffers = frame.lower(whole.steps, [each and each.recipe for each in whole.algorithms]), frame.buffers
    else:
        (recipe,) = (each.recipe for each in backend_of(network).schedules(whole) if each.name == schedule)
        nodes, buffers = recipe.nodes, recipe.buffers
    ours = sum(moved(node, buffers) for node in nodes if isinstance(node, Launch))
    ours += sum(moved(node, frame.buffers) for node in frame.lower(updates, [None] * len(updates)))
    theirs = sum(moved(node, buffers) for node in nodes if isinstance(node, Convolve))
    return Counts(len(gpu.graphs[-1]), gpu.chains[-1], ours, theirs)


def main() -> None:
    names = [name for name in gpu_rows.NAMES if name != "region"]  # whose work depends on its mask
    parser = argparse.ArgumentParser(prog="python -m benchmarks.counts", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--forms", nargs="+", default=["search"], help="as `merged+fused merged fused`")
    options = parser.parse_args()
    if any("fused" in each for each in options.forms) and not can_compile_engines():
        parser.error("fused forms need a libcuda.so.1, such as cuda-compat's, on LD_LIBRARY_PATH")
    print(f"Each cell is {PLAIN}, then on {PARALLEL}.\n")
    print(f"| Workload | Launches | Longest chain | MB, our kernels | MB, with cuDNN |\n|---{'|--:' * 4}|")
    for name in options.only:
        columns = []
        for schedule in (PLAIN, PARALLEL):
            with simulate() as gpu:
                counts = count(gpu_rows.build(name, cg.Handle("cuda")), gpu, options.forms, schedule)
            sizes = counts.our_bytes, counts.our_bytes + counts.cudnn_bytes
            columns.append((counts.launches, counts.chain, *(round(each / 1e6) for each in sizes)))
        print(f"| `{name}` | {' | '.join(f'{a:,} → {b:,}' for a, b in zip(*columns, strict=True))} |", flush=True)


if __name__ == "__main__":
    main()
