"""Tuning on the simulated GPU, with its faults switched on."""

import dataclasses
import gc
import re

import numpy as np
import pytest

import cudnngraph as cg
from benchmarks.workloads import batch
from cudnngraph.backends import cuda
from cudnngraph.backends.cuda.convolution import shelf
from cudnngraph.backends.cuda.nvidia import loading
from cudnngraph.runtime.tuning.trial import TOLERANCES
from tests.cuda.lowerings import (
    NO_LIMIT,
    backend_of,
    encoder_decoder,
    lowering_of,
    needs_fusion,
    one_convolution,
    passes,
    pins,
)
from tests.numerics import assert_all_close
from tests.simulated_gpu import can_compile_engines, needs_simulator, numerics, plans, simulate

pytestmark = [pytest.mark.simulated_gpu, needs_simulator]


def linear(device="cuda", channels=(8,), **flags):
    """Nothing to fuse, so nothing to compile."""
    b = cg.Builder(device, seed=0, **flags)
    x = b.input((2, 8, 6, 5), grad=True)
    y = b.concat()(*(b.conv(n, 3, padding=d, dilation=d, bias=False)(x) for d, n in enumerate(channels, 1)))
    net = cg.Network(x, y, loss="mse")
    net.init_hidden_layers()
    return net


def assert_trains(net):
    data = batch(net)
    first, second = (float(net.train_step(*data)) for _ in range(2))
    assert second < first


def sources(report):
    return {choice.source for choice in report.choices}


def test_a_second_process_times_nothing():
    with simulate() as gpu:
        first = linear().init_workspace()
        assert sources(first) == {"measured"} and gpu.counts.find_calls == 3 and gpu.counts.timings
    with simulate() as gpu:
        net = linear()
        second = net.init_workspace()
        assert_trains(net)
        assert sources(second) == {"cached"} and (gpu.counts.find_calls, gpu.counts.timings) == (0, 0)
    assert [each.algorithm for each in second.choices] == [each.algorithm for each in first.choices]


def test_the_device_and_each_library_are_in_the_key(monkeypatch):
    def fingerprint(newer=None, **machine):
        with simulate(**machine), monkeypatch.context() as patch:
            if newer:
                library = dataclasses.replace(getattr(loading, newer)(), version=(99, 0))
                patch.setattr(loading, newer, lambda: library)
            return cuda.open_device(0).fingerprint

    assert fingerprint() == fingerprint()
    assert len({fingerprint(), fingerprint(device="a100"), *map(fingerprint, ("cudnn", "nvrtc", "driver"))}) == 5


def test_the_heuristic_search_runs_nothing():
    with simulate() as gpu:
        encoder_decoder("cuda").init_workspace(search="heuristic")
        assert (gpu.counts.find_calls, gpu.counts.timings, gpu.counts.graph_launches) == (0, 0, 0)
        assert gpu.counts.cudnn_executions == 0


def test_identical_modules_are_searched_once():
    with simulate() as gpu:
        b = cg.Builder("cuda")
        h = x = b.input((2, 8, 4, 4), grad=True)
        for _ in range(20):
            h = b.conv(8, 1, bias=False)(h)
        net = cg.Network(x, h, loss="mse")
        net.init_hidden_layers()
        assert (len(net.init_workspace().choices), gpu.counts.find_calls) == (60 + 1, 3)


def test_each_branch_gets_its_own_algorithm_and_math_type():
    with simulate(slowdown=lambda algorithm: 0.1 if algorithm.name == "winograd" else 1):
        net = linear(channels=(8, 8))
        best = backend_of(net).algorithms(passes(net)[0], NO_LIMIT, True)[0]
        assert best.name == "winograd,implicit_precomp_gemm+tensor_op"  # the second is dilated


@pytest.mark.parametrize("flags", [{}, {"deterministic": True, "math": "strict"}], ids=["default", "deterministic"])
def test_a_limit_of_zero_trains(flags):
    with simulate() as gpu:
        net = linear(channels=(8, 3), **flags)
        assert net.init_workspace(limit=0).workspace_bytes == 0
        assert_trains(net)
        assert not flags or all(each.deterministic and not each.rounds_inputs for each in gpu.algorithms)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_nothing_adds_atomically_in_16_bits(dtype):
    with simulate() as gpu:
        net = linear(dtype=dtype)
        net.init_workspace(limit=0)
        net.train_step(*batch(net))
        assert {each.deterministic for each in gpu.algorithms} == {True}
        with pytest.raises(cg.ArgumentError, match="cannot be pinned to algo_3"):
            linear(dtype=dtype).init_workspace(search="heuristic", pin={("conv", "backward_filter"): "algo_3"})


def test_the_search_keeps_within_the_limit():
    def largest_allocation(limit):
        with simulate() as gpu:
            linear().init_workspace(limit=limit)
            return max(int(line.split()[1]) for line in gpu.log if line.startswith("allocate"))

    assert largest_allocation(8192) <= 8192 < largest_allocation(None)


def test_find_makes_do_with_the_memory_there_is():
    with simulate() as gpu:
        net = linear()
        gpu.total_bytes = gpu.live_bytes + 12_000  # its operands, and the smallest workspaces
        best = backend_of(net).algorithms(passes(net)[0], NO_LIMIT, True)[0]
        assert best.name == "winograd" and gpu.counts.find_calls == 1


def test_free_memory_just_above_the_arena():
    with simulate() as gpu:
        net = encoder_decoder("cuda", batch=64)
        net.init_workspace(limit=0, search="heuristic")
        assert_trains(net)
        gc.collect()
        planned = gpu.live_bytes
    with simulate(total_bytes=planned + 4096):
        net = encoder_decoder("cuda", batch=64)
        net.init_workspace(search="heuristic")
        assert_trains(net)


def test_running_out_of_memory_says_how_much_there_is():
    with simulate(total_bytes=2**20), pytest.raises(cg.OutOfMemoryError, match=r"4.0 MiB is needed, but 1.0 MiB"):
        cg.Builder("cuda").tensor((1, 1, 1024, 1024))


def test_too_many_elements_are_refused_before_allocating():
    with simulate() as gpu:
        b = cg.Builder("cuda")
        x = b.input((1024, 3, 224, 224))
        net = cg.Network(x, b.conv(64, 3, padding=1, name="stem")(x), loss="mse")
        with pytest.raises(cg.UnsupportedError, match=r'"stem".*3,288,334,336.*2,147,483,647.*smaller batch'):
            net.init_hidden_layers()
            net.init_workspace()
        assert gpu.peak_bytes < 2**20


def test_when_every_fused_candidate_fails_the_report_says_so():
    with simulate(fails=lambda algorithm: algorithm.fused):
        net = one_convolution("cuda")
        report = net.init_workspace()
        assert_trains(net)
    assert not any("fused" in choice.algorithm for choice in report.choices)
    reason = "made to fail" if can_compile_engines() else "cuDNN has no engine for it"
    (line,) = (line for line in str(report).splitlines() if "fused was dropped" in line)
    assert line.startswith("only forward uses") and reason in line


def test_when_every_candidate_fails_the_error_says_why():
    with simulate(fails=lambda algorithm: True), pytest.raises(cg.DeviceError) as caught:
        linear().init_workspace()
    for part in ('forward pass of "conv"', "2x8x6x5", "H100", "cuDNN 9.", "EXECUTION_FAILED", "made to fail"):
        assert part in str(caught.value)


def test_an_engine_that_writes_nothing_does_not_pass_on_an_earlier_result(monkeypatch):
    monkeypatch.setattr(plans.Plan, "run", lambda *arguments: None)
    with simulate():
        forward = linear(channels=(8, 8)).init_workspace().choices[0]
    planned = [each for each in forward.candidates if lowering_of(each.algorithm) == "graph"]
    assert planned and all("wrong result" in (each.rejected or "") for each in planned)


def test_a_fast_but_wrong_engine_is_dropped():
    def is_graph(algorithm):
        return algorithm.api == "graph"

    with simulate(wrong=is_graph, slowdown=lambda algorithm: 0.01 if is_graph(algorithm) else 1):
        report = linear().init_workspace()
    assert all(lowering_of(choice.algorithm) != "graph" for choice in report.choices)
    assert "wrong result" in str(report)


@needs_fusion
@pytest.mark.slow
def test_a_fused_gradient_with_the_wrong_slope_at_zero_is_dropped(monkeypatch):
    def slope_of_one_at_zero(node, x, other):
        return other * (x >= 0) if node["pointwiseMode"].endswith("RELU_BWD") else pointwise(node, x, other)

    pointwise = numerics.pointwise
    monkeypatch.setattr(numerics, "pointwise", slope_of_one_at_zero)
    with simulate():
        b = cg.Builder("cuda")
        x = b.input((2, 8, 6, 5), grad=True)
        net = cg.Network(x, b.conv(8, 3, bias=False)(b.activation("relu")(x)), loss="mse")
        net.init_hidden_layers()
        assert re.search(r"backward_data uses .*; fused:.* was dropped: wrong result", str(net.init_workspace()))


def test_a_failure_during_training_names_the_layer():
    with simulate() as gpu:
        net = linear()
        gpu.fails = lambda algorithm: algorithm.api == "legacy"
        net.init_workspace(search="heuristic")
        with pytest.raises(cg.DeviceError, match=r'layer "conv": cudnnConvolutionForward failed'):
            net.train_step(*batch(net))


@pytest.mark.parametrize("lowering", ["search", "graph"])
def test_strict_math_is_exact(lowering):
    def identity(math):
        b = cg.Builder("cuda", math=math)
        x = b.input((2, 32, 8, 8))
        net = cg.Network(x, b.conv(32, 1, bias=False)(x))
        net.init_hidden_layers()
        net.parameters()["conv.weight"].value.copy_from(np.eye(32).reshape(32, 32, 1, 1))
        report = net.init_workspace(search="heuristic", pin=pins(net, lowering))
        return report.choices[0].precision, np.unique(net.predict(np.full(x.shape, 1 + 2**-12))).tolist()

    with simulate():
        assert identity("strict") == ("float32", [1 + 2**-12])
        precision, values = identity("default")  # the engine is cuDNN's choice, and the report must own up to it
        assert values == {"tf32": [1], "float32": [1 + 2**-12]}[precision]


def test_saved_choices_are_pinned(tmp_path):
    with simulate():
        net = linear(channels=(8, 3))
        saved = net.init_workspace(search="heuristic", pin=pins(net, "merged"))
        net.save(tmp_path / "model.safetensors")
        again = cg.load(tmp_path / "model.safetensors", "cuda").init_workspace(search="heuristic")
        assert sources(again) == {"pinned"}
        assert [each.algorithm for each in again.choices] == [each.algorithm for each in saved.choices]


@needs_fusion
@pytest.mark.slow
def test_fused_plans_are_built_side_by_side_and_once(monkeypatch):
    def tune(cores, **options):
        monkeypatch.setattr(shelf, "usable_cores", lambda: cores)
        with simulate(slowdown=lambda algorithm: 0.01 if algorithm.fused else 1, remembers_plans=False) as gpu:
            b = cg.Builder("cuda", seed=0)
            x = b.input((2, 8, 6, 5))
            net = cg.Network(x, cg.VanillaModule(b, 8, 1)(cg.VanillaModule(b, 8, 3)(x)), loss="mse")
            net.init_hidden_layers()
            names = [choice.algorithm for choice in net.init_workspace(**options).choices]
            assert_trains(net)
            return names, gpu.counts.plans_compiled, gpu.most_building

    alone, together, recalled = tune(1, cache=False), tune(4), tune(4)
    assert alone[1] and (alone[:2], alone[2]) == (together[:2], 1)
    assert together[2] > 1 and recalled[2] > 1 and recalled[0] == alone[0]


@pytest.mark.parametrize(
    ("activation", "dtype", "fused"),
    [("relu", "float32", True), ("identity", "float32", True), ("relu", "bfloat16", True), ("elu", "float32", False)],
)
def test_a_new_size_takes_precompiled_fused_engines_and_compiles_nothing(activation, dtype, fused):
    def predicted(device, **flags):
        b = cg.Builder(device, seed=0, **flags)
        x = b.input((2, 8, 6, 5))
        net = cg.Network(x, b.activation(activation)(b.conv(8, 3, padding=1)(x)))
        net.init_hidden_layers()
        net.parameters()["conv.bias"].value.copy_from(np.linspace(-1, 1, 8))
        return {"y": net.predict(np.random.default_rng(0).normal(size=(1, 8, 16, 16)))}

    with simulate() as gpu:
        bound = TOLERANCES["tf32" if dtype == "float32" else dtype]
        assert_all_close(predicted("cuda", dtype=dtype), predicted("reference"), bound)
        assert [each.fused for each in gpu.algorithms] == [fused] and not gpu.counts.plans_compiled
