"""The measurements. Each yields the rows of a table, headings first."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

import cudnngraph as cg
from cudnngraph.backends.cpu import CpuBackend
from cudnngraph.graph.steps import ConvForward, ConvPass
from cudnngraph.runtime.lifecycle import model_of

from . import engines, peer, workloads
from .rows import INFERENCE, TRAINING, Build
from .shapes import SHAPES
from .timing import finalists, fma_peak, laps, race

Rows = Iterator[tuple[str, ...]]

MAIN_WORKLOADS = ("digits", "photo", "dense", "classifier", "roman")
BFLOAT16_WORKLOADS = ("photo", "unet", "unet-wide", "unet-3d", "dncnn")
OURS = "cudnngraph"


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:.1f}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def mib(count: float) -> str:
    return f"{count / 2**20:.0f}"


@dataclass
class Bench:
    threads: int
    variants: list[peer.Variant]
    rows: Collection[str]
    rounds: int
    results: dict[str, tuple[float, float]] = field(default_factory=dict)  # our seconds and PyTorch's, for the chart
    footprints: dict[str, dict[str, float]] = field(default_factory=dict)

    @cached_property
    def peak(self) -> float:
        return fma_peak(self.threads)

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.rows]

    def share_of_peak(self, network: cg.Network, seconds: float, passes: Any = ConvPass) -> str:
        """By the FLOPs of convolutions done the plain way, taps on padding included."""
        model = model_of(network)
        steps = model.lowering.gradients(model.input_gradients, weighted=())
        flops = sum(branch.flops for step in steps if isinstance(step, passes) for branch in step.group.branches)
        return f"{flops / seconds / self.peak:.0%}"

    def network(self, build: Build, threads: int | None = None, math: str = "default") -> cg.Network:
        return build(cg.Builder(cg.Handle("cpu", threads=threads or self.threads), seed=0, math=math))

    def own_step(self, network: cg.Network, **data: Any) -> Callable[[], float]:
        x, target = workloads.batch(network, **data)
        network.init_hidden_layers()
        network.init_workspace(cache=False)
        return lambda: float(network.train_step(x, target))

    def duel(
        self, network: cg.Network, autocast: bool = False, **extras: Callable[[], object]
    ) -> tuple[dict[Any, float], peer.Variant]:
        """Everyone's time for a training step from the same weights, and PyTorch's best variant."""
        torch.compiler.reset()
        variants = self.variants + [replace(each, autocast=True) for each in self.variants if autocast]
        steps: dict[Any, Any] = {
            each: peer.training_step(network, each, *workloads.batch(network)) for each in variants
        }
        steps[OURS] = self.own_step(network)
        for _ in range(2):  # the second loss has been through the gradients and the update
            losses = [step() for step in steps.values()]
            np.testing.assert_allclose(
                losses, losses[-1], rtol=2e-2 if autocast else 1e-3, err_msg="the contenders disagree"
            )
        rivals = finalists({each: steps[each] for each in variants})
        best = race(rivals | {OURS: steps[OURS]} | extras, self.rounds)
        return best, min(rivals, key=best.__getitem__)

    def probe(self, name: str, *arguments: object, cache: str | None = None) -> Any:
        """What a fresh process finds, with that tuning cache or an empty one."""
        plain = {key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")}
        command = [sys.executable, "-m", "benchmarks.footprint", name, *map(str, (self.threads, *arguments))]
        with tempfile.TemporaryDirectory() as empty:
            return json.loads(subprocess.check_output(command, env=plain | {"CUDNNGRAPH_CACHE_DIR": cache or empty}))

    def footprint(self, name: str) -> dict[str, float]:
        if name not in self.footprints:
            with tempfile.TemporaryDirectory() as cache:
                cold, cached = (self.probe("ours", name, cache=cache) for _ in range(2))
            self.footprints[name] = cold | {"cached": cached["tuning"], "step": min(cold["step"], cached["step"])}
        return self.footprints[name]

    # The sections

    def training(self) -> Rows:
        yield "workload", "ours, ms", "PyTorch, ms", "ratio", "share of FMA peak", "PyTorch's best variant"
        for name in self.chosen(each for each in TRAINING if each != "region"):
            network = self.network(TRAINING[name])
            best, rival = self.duel(network)
            self.results[name] = ours, theirs = best[OURS], best[rival]
            yield name, ms(ours), ms(theirs), times(theirs / ours), self.share_of_peak(network, ours), str(rival)

    def bfloat16(self) -> Rows:
        yield 'math="bfloat16"', "ours, ms", "PyTorch, ms", "ratio", "share of FMA peak", "PyTorch's best variant"
        for name in self.chosen(BFLOAT16_WORKLOADS):
            if not CpuBackend(self.threads).rounds_to_bfloat16:
                yield name, "untimed: this processor lacks bfloat16", "", "", "", ""
                continue
            best, rival = self.duel(network := self.network(TRAINING[name], math="bfloat16"), autocast=True)
            ours, theirs = best[OURS], best[rival]
            yield name, ms(ours), ms(theirs), times(theirs / ours), self.share_of_peak(network, ours), str(rival)

    def shapes(self) -> Rows:
        yield "other shape", "ours, ms", "PyTorch, ms", "ratio", "share of FMA peak"
        ratios = []
        for name in self.chosen(SHAPES):
            best, rival = self.duel(network := self.network(SHAPES[name]))
            ratios.append(best[rival] / best[OURS])
            yield name, ms(best[OURS]), ms(best[rival]), times(ratios[-1]), self.share_of_peak(network, best[OURS])
        if ratios:
            yield "geometric mean", "", "", times(statistics.geometric_mean(ratios)), ""

    def region(self) -> Rows:
        yield "region", "ours, ms", "PyTorch dense, ms", "ratio", "share of the time at a quarter"
        if "region" not in self.rows:
            return
        sparse = self.own_step(self.network(workloads.region), active=0.1)
        best, rival = self.duel(self.network(workloads.region), sparse=sparse)
        self.results["region"] = best[OURS], best[rival]
        for name, ours in (("a quarter active", best[OURS]), ("a tenth active", best["sparse"])):
            yield name, ms(ours), ms(best[rival]), times(best[rival] / ours), f"{ours / best[OURS]:.2f}"

    def inference(self) -> Rows:
        peers = ("OpenVINO", "ONNX Runtime", "PyTorch")
        yield "inference", *(f"{each}, ms" for each in ("ours", *peers)), "ratio to the best", "share of FMA peak"
        for name in self.chosen(INFERENCE):
            torch.compiler.reset()
            network = self.network(partial(TRAINING[name], dims=INFERENCE[name]))
            x = workloads.batch(network)[0]
            model = engines.exported(network, x)
            twins = {each: engines.pytorch(network, each, x) for each in self.variants}
            runs: dict[Any, Any] = {
                OURS: partial(network.predict, x),
                "OpenVINO": engines.openvino(model, x, self.threads),
                "ONNX Runtime": engines.onnx_runtime(model, x, self.threads),
            }
            for run in (runs | twins).values():
                np.testing.assert_allclose(run(), network.predict(x), atol=1e-3, err_msg="the contenders disagree")
            best = race(runs | finalists(twins), self.rounds)
            best["PyTorch"] = min(best[each] for each in twins if each in best)
            yield (
                f"{name}, {'x'.join(map(str, x.shape))}",
                *(ms(best[each]) for each in (OURS, *peers)),
                times(min(best[each] for each in peers) / best[OURS]),
                self.share_of_peak(network, best[OURS], ConvForward),
            )

    def cores(self) -> Rows:
        yield "threads", "one, ms", f"{self.threads}, ms", "ratio of the least times", "of the median times"
        builds = {name: TRAINING[name] for name in self.chosen(MAIN_WORKLOADS)}
        if "photo" in builds:
            builds["photo, batch 1"] = partial(workloads.photo, dims=(1, 3, 129, 129))
        for name, build in builds.items():
            steps = {count: self.own_step(self.network(build, count)) for count in (1, self.threads)}
            one, several = laps(steps, self.rounds).values()
            ratios = (times(pick(one) / pick(several)) for pick in (min, statistics.median))
            yield name, ms(min(one)), ms(min(several)), *ratios

    def scaling(self) -> Rows:
        yield "training", "peak, MiB", "ratio", "step, ms", "ratio"
        if "photo" not in self.rows:
            return
        sizes = {"photo": (8, 3, 129, 129), "10x the batch": (80, 3, 129, 129), "10x the pixels": (8, 3, 407, 409)}
        peaks = {name: self.probe("ours", "photo", *dims)["peak"] for name, dims in sizes.items()}
        steps = {name: self.own_step(self.network(partial(workloads.photo, dims=dims))) for name, dims in sizes.items()}
        best = race(steps, self.rounds)
        for name, peak in peaks.items():
            yield name, mib(peak), times(peak / peaks["photo"]), ms(best[name]), times(best[name] / best["photo"])

    def memory(self) -> Rows:
        yield "peak while training", "ours, MiB", "eager PyTorch, MiB", "share"
        for name in self.chosen(TRAINING):
            ours = self.footprint(name)["peak"]
            theirs = min(self.probe("torch_peak", name, channels_last) for channels_last in (False, True))
            yield name, mib(ours), mib(theirs), f"{ours / theirs:.0%}"

    def tuning(self) -> Rows:
        yield "init_workspace", "cold, s", "in its own steps", "cached, s"
        for name in self.chosen(TRAINING):
            found = self.footprint(name)
            yield name, f"{found['tuning']:.2f}", f"{found['tuning'] / found['step']:.0f}", f"{found['cached']:.2f}"
