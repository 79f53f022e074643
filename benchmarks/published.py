"""Training published networks through `cg.from_torch`, beside PyTorch. Their packages are not ours: see INSTALL."""

import os
import statistics
import tempfile
import timeit
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

import cudnngraph as cg
from cudnngraph.runtime.lifecycle import model_of

from .peer import Variant
from .sections import OURS, Bench, Rows, mib, ms, times
from .timing import race
from .zoo import MODELS

INSTALL = "pip install torchvision monai einops segmentation-models-pytorch spandrel diffusers demucs"
LEFT_OUT = Variant(channels_last=False, compiled=True)  # it would double the time spent compiling
MOST_ROUNDS = 3
HOPELESS = 1.5  # a variant whose second step is so much slower than the best is not raced


class Outcome(NamedTuple):
    ours: float
    theirs: float
    cells: tuple[str, ...]


def rows(bench: Bench, converted: Path | None) -> Rows:
    yield (
        *("published network", "ours, ms", "PyTorch, ms", "ratio", "share of FMA peak"),
        *("peak, MiB", "eager PyTorch's, MiB", "PyTorch's best variant", "notes"),
    )
    names = bench.chosen(MODELS)
    try:
        for name in names:
            MODELS[name].factory()
    except ImportError as error:
        print(f"\nThe published networks are left out: {error}. To have them, run: {INSTALL}")
        return
    if names:
        print(f"\nPyTorch is not tried as: {LEFT_OUT}. Under dropout, only the losses of inference are compared.")
    ratios = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            ours, theirs, cells = _measure(bench, name, (converted or Path(folder)) / f"{name}.safetensors", folder)
        ratios.append(theirs / ours)
        yield name, ms(ours), ms(theirs), times(theirs / ours), *cells
    if ratios:
        yield "geometric mean", "", "", times(statistics.geometric_mean(ratios)), *[""] * 5


def torch_step(module: Any, variant: Variant, xs: list[np.ndarray], target: np.ndarray) -> Callable[[], float]:
    """From NumPy arrays to updated weights, with fused Adam."""
    for each in module.parameters():
        each.data = each.data.contiguous(memory_format=variant.memory_format(each.ndim))
    optimizer = torch.optim.Adam(module.parameters(), 1e-3, fused=True)

    def loss_of(target: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        return F.mse_loss(module(*inputs), target)

    forward = torch.compile(loss_of, dynamic=False) if variant.compiled else loss_of

    def step() -> float:
        optimizer.zero_grad()
        loss = forward(variant.tensor(target), *(variant.tensor(x).clone() for x in xs))  # RCAN scales x in place
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _measure(bench: Bench, name: str, path: Path, cache: str) -> Outcome:
    model, handle = MODELS[name], cg.Handle("cpu", threads=bench.threads)
    examples = tuple(map(torch.from_numpy, model.inputs()))
    with torch.no_grad():
        inferred = model.build().eval()(*examples).numpy()
    xs, target = model.batch(inferred.shape)
    with ThreadPoolExecutor() as meanwhile:  # nothing is timed yet
        their_peak = meanwhile.submit(bench.probe, "torch_published", name, *target.shape)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            cg.from_torch(model.build(), examples, handle, loss="mse").save(path)
        steps, losses, failures = _rivals(bench, name, xs, target)
    our_peak = bench.probe("ours_published", path, name, cache=cache)  # which tunes it

    network, x = cg.load(path, handle), xs if len(xs) > 1 else xs[0]
    network.load_state_dict({key: each.numpy() for key, each in model.build().state_dict().items()})
    network.init_hidden_layers()
    with mock.patch.dict(os.environ, CUDNNGRAPH_CACHE_DIR=cache):
        network.init_workspace()
        is_random = any(node.op.is_random for node in model_of(network).lowering.graph.live_nodes)
        if is_random:
            _require_agreement([np.square(y - target).mean() for y in (inferred, network.predict(x))], 1e-3)
        steps[OURS] = lambda: float(network.train_step(x, target))
        first, second, seconds = [*losses, steps[OURS]()], [], {}
    for each, step in steps.items():
        seconds[each] = timeit.timeit(lambda step=step: second.append(step()), number=1)
    if not is_random:
        _require_agreement(first, 1e-3)
        _require_agreement(second, 1e-2)  # Adam's first step magnifies the rounding errors of gradients near 0

    rivals = [each for each in steps if each != OURS]
    rivals = [each for each in rivals if seconds[each] <= HOPELESS * min(map(seconds.__getitem__, rivals))]
    best = race({each: steps[each] for each in (*rivals, OURS)}, min(bench.rounds, MOST_ROUNDS))
    rival, notes = min(rivals, key=best.__getitem__), "; ".join(filter(None, [model.note, *failures]))
    cells = bench.share_of_peak(network, best[OURS]), mib(our_peak), mib(their_peak.result()), str(rival), notes
    return Outcome(best[OURS], best[rival], cells)


def _rivals(
    bench: Bench, name: str, xs: list[np.ndarray], target: np.ndarray
) -> tuple[dict[Any, Callable[[], float]], list[float], list[str]]:
    """The variants that work, each after a first step, and its loss; and a note on any that does not."""
    torch.compiler.reset()
    steps, losses, failures = {}, [], []
    for variant in (each for each in bench.variants if each != LEFT_OUT):
        step = torch_step(MODELS[name].build(), variant, xs, target)
        try:
            losses.append(step())
            steps[variant] = step
        except (AssertionError, RuntimeError) as error:
            failures.append(f"PyTorch raises {type(error).__name__} when {variant}")
    return steps, losses, failures


def _require_agreement(losses: list[float], tolerance: float) -> None:
    np.testing.assert_allclose(losses, losses[-1], rtol=tolerance, err_msg="the contenders disagree")
