"""The cost of sharing a step: `mpiexec -n 2 python -m benchmarks.reduction [--device cpu]`. Prints Markdown tables."""

import argparse
import math
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

import cudnngraph as cg
from cudnngraph.core.wording import show_bytes, show_seconds
from cudnngraph.runtime.batch import Batch, StepLoss
from cudnngraph.runtime.lifecycle import plans_of
from cudnngraph.training.batches import as_batch
from cudnngraph.training.loop import Loop
from cudnngraph.training.parallel import Reduction, step_in_parts
from cudnngraph.training.ranks import Ranks, world

from . import workloads

ROUNDS, STEPS_PER_TURN, REDUCTIONS = 4, 8, 30
WIDTHS = (128, 512, 2048)  # of a square dense layer, for buffers of 64 KiB to 16 MiB
PROJECTED_RANKS = (8, 64)
# Assumed, not measured: seconds a message, and bytes a second for each rank.
LINKS = {"10 Gb/s, 30 µs": (30e-6, 1.25e9), "100 Gb/s, 2 µs": (2e-6, 12.5e9)}


def timings(ranks: Ranks, run: Callable[[], object], count: int) -> list[float]:
    """All ranks start together. The first run, which may compile, is left out."""
    run()
    ranks.gather(None)
    found = []
    for _ in range(count):
        start = time.perf_counter()
        run()
        found.append(time.perf_counter() - start)
    return found


def reduction_cost(ranks: Ranks, network: cg.Network) -> tuple[int, float, float]:
    """The buffer's bytes, and the median seconds of the whole reduction and of MPI's sum within it."""
    plans = plans_of(network)
    reduction = Reduction(plans, ranks)
    own, total = np.ones((2, reduction.nbytes // 4), np.float32)

    def whole() -> None:
        reduction.run(plans.main.results.numpy(), 1, 0)
        network.builder.handle.synchronize()

    medians = (np.median(timings(ranks, run, REDUCTIONS)) for run in (whole, lambda: ranks.add(own, total)))
    return reduction.nbytes, *medians


def dense_layer(handle: cg.Handle, width: int) -> cg.Network:
    b = cg.Builder(handle, seed=0)
    x = b.input((1, width))
    network = cg.Network(x, b.dense(width)(x), loss="mse")
    network.init_hidden_layers(cg.SGD(0))
    network.init_workspace(search="heuristic")
    return network


def slowest_of(count: int, steps: Sequence[float]) -> float:
    """The expected longest of `count` independent draws from `steps`."""
    return float(np.sort(steps) @ np.diff(np.linspace(0, 1, len(steps) + 1) ** count))


def network_seconds(count: int, nbytes: int, latency: float, bandwidth: float) -> float:
    """A reduce-scatter by halving, then an all-gather by doubling."""
    return 2 * math.log2(count) * latency + 2 * (count - 1) / count * nbytes / bandwidth


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join(["", first, f"|---{'|--:' * (len(headings) - 1)}|", *rest])


def measure(ranks: Ranks, device: str) -> str:
    handle = ranks.handle(device)
    network = workloads.photo(cg.Builder(handle, seed=0))
    plans = Loop(network, ranks).plans  # tuned, and with rank 0's weights
    batch = as_batch(plans.lowering, plans.source, *workloads.batch(network, seed=ranks.rank))
    reduction = Reduction(plans, ranks)

    def shared_step(batch: Batch) -> StepLoss:
        return step_in_parts(plans, [batch], ranks, reduction)

    apart, together = [], []
    for _ in range(ROUNDS):  # in turns, so that a busy spell hits both alike
        for train, found in ((plans.main.step, apart), (shared_step, together)):
            found += timings(ranks, lambda train=train: float(train(batch)), STEPS_PER_TURN)
    apart = np.concatenate(ranks.gather(apart))
    costs = {"photo": reduction_cost(ranks, network)}
    costs |= {f"dense {width}": reduction_cost(ranks, dense_layer(handle, width)) for width in WIDTHS}
    step, shared, (nbytes, whole, _) = np.mean(apart), np.mean(together), costs["photo"]

    def efficiency(count: int, link: tuple[float, float], waits: bool) -> str:
        compute = slowest_of(count, apart) if waits else step
        return f"{step / (compute + whole + network_seconds(count, nbytes, *link)):.0%}"

    return "\n".join(
        [
            f"{ranks.size} ranks, each on {handle._backend.description}",
            table(
                ("photo, 8 samples a rank", "Mean step", "Efficiency"),
                [
                    ("Each rank by itself, all at once", show_seconds(step), ""),
                    ("Together", show_seconds(shared), f"{step / shared:.0%}"),
                ],
            ),
            table(
                ("Network", "Buffer", "Reduction", "MPI's part"),
                [(name, show_bytes(size), *map(show_seconds, seconds)) for name, (size, *seconds) in costs.items()],
            ),
            table(
                ("Projected for photo, on a link of", "Ranks", "With even steps", "Waiting for the slowest"),
                [
                    (name, str(count), efficiency(count, link, False), efficiency(count, link, True))
                    for name, link in LINKS.items()
                    for count in PROJECTED_RANKS
                ],
            ),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="mpiexec -n 2 python -m benchmarks.reduction", description=__doc__)
    parser.add_argument("--device", default="auto")
    options, ranks = parser.parse_args(), world()
    if ranks.size == 1:
        parser.error("start it under mpiexec, with 2 ranks or more")
    with ranks.failing_together():
        report = measure(ranks, options.device)
    if ranks.rank == 0:
        print(report)


if __name__ == "__main__":
    main()
