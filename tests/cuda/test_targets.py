"""Real cuDNN plans for GPUs that are not here."""

import json

import pytest

import cudnngraph as cg
from benchmarks import workloads
from cudnngraph.backends import cuda
from cudnngraph.backends.cuda.convolution import catalogue
from cudnngraph.backends.cuda.convolution.engines import GraphEngine
from cudnngraph.backends.cuda.nvidia.plans import Target
from cudnngraph.backends.planning import plan_memory
from cudnngraph.backends.registry import open_target
from cudnngraph.graph.steps import ConvForward
from cudnngraph.runtime.tuning.settings import Settings
from cudnngraph.runtime.tuning.trial import anonymous
from cudnngraph.runtime.tuning.tuner import Tuner
from tests.cuda.lowerings import NO_LIMIT, lowering_of, needs_fusion, passes
from tests.simulated_gpu import needs_simulator, simulate

pytestmark = [pytest.mark.simulated_gpu, needs_simulator]

DTYPES = ("float32", "float16", "bfloat16")
QUICK = {("digits", "h100", "float32"), ("photo", "a100", "float16"), ("classifier", "h100", "bfloat16")}


def passes_of(workload, dtype):
    with simulate():  # only for a Builder that takes 16 bits
        return passes(workloads.build(workload, cg.Builder("cuda", dtype=dtype)))


def assert_real_plans(algorithm, sm):
    assert algorithm.recipe.engines
    for engine in algorithm.recipe.engines.values():
        assert isinstance(engine, GraphEngine)
        assert json.loads(engine.plan.json())["engine"]["smVersion"] == sm


@pytest.mark.parametrize(
    ("workload", "name", "dtype"),
    [
        pytest.param(workload, name, dtype, marks=() if (workload, name, dtype) in QUICK else pytest.mark.slow)
        for workload in workloads.WORKLOADS
        for name in ("h100", "a100")
        for dtype in DTYPES
    ],
)
def test_the_ordinary_tuner_gets_a_real_plan_for_every_pass(workload, name, dtype):
    steps, target = passes_of(workload, dtype), open_target(name)
    tuner = Tuner(target, Settings(search="heuristic"), target.free_bytes())
    report = tuner.tune(steps, plan_memory(target, steps).nbytes, {})
    assert [(each.source, each.seconds) for each in report.choices] == [("heuristic", None)] * len(steps)
    for step, choice in zip(steps, report.choices, strict=True):
        assert_real_plans(tuner.algorithm(step), Target.named(name).properties["deviceVer"])
        assert any(each.workspace_bytes == 0 and not each.rejected for each in choice.candidates)


@needs_fusion
@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["h100", "a100"])
def test_modules_fuse_into_their_slices(name, dtype, monkeypatch):
    monkeypatch.setattr(catalogue, "FORMS", {"fused": catalogue.FORMS["fused"]})  # the others take time to compile
    target, fused = open_target(name), set()
    for step in passes_of("digits", dtype):
        for algorithm in target.algorithms(anonymous(step), NO_LIMIT, True):
            if lowering_of(algorithm.name) == "fused":
                assert_real_plans(algorithm, Target.named(name).properties["deviceVer"])
                fused.add((step.direction, step.group.transposed))
                if isinstance(step, ConvForward) and len(step.group.branches) > 1:
                    assert algorithm.workspace_bytes < 2**16  # so no copy of a slice
    assert fused >= {("forward", False), ("backward_data", True)}
    if dtype != "bfloat16" or target.cudnn_version >= (9, 29):  # 9.19 fuses no data gradient in bfloat16
        assert fused >= {("forward", True), ("backward_data", False)}


def test_a_target_has_no_memory():
    target = open_target("h100")
    assert "H100" in target.description and target.free_bytes() > 2**36
    with pytest.raises(cg.UnsupportedError, match=r'"h100" is only a description.*search="heuristic"'):
        target.allocate(4)
    with pytest.raises(cg.ArgumentError, match=", ".join(cuda.targets())):
        open_target("../h100")


def test_a_device_describes_itself_and_its_libraries():
    with simulate(device="a100"):
        assert cuda.gpu_present() and cg.devices()[0] == cg.Handle().device == "cuda:0"
        assert Target(cuda.device_json(0)).properties["deviceVer"] == 800
        assert [each.name for each in cuda.libraries()[:4]] == ["cuda-bindings", "CUDA driver", "NVRTC", "cuDNN"]
