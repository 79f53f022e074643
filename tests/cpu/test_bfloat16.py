"""math="bfloat16". The instruction is emulated, so that these run on any processor."""

import dataclasses

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.cpu import _native
from cudnngraph.graph.operands import operands
from cudnngraph.graph.steps import ConvFilter, ConvPass
from cudnngraph.interchange import arrays
from tests.cases import stepwise
from tests.cases.case import Rig
from tests.cases.test_steps import examples
from tests.cpu.test_case_table import BEST, INSTRUCTION_SETS, THREADS, cpu  # noqa: F401
from tests.cpu.test_random_convolutions import any_geometry, case_of, wide
from tests.numerics import assert_all_close, error, noise

SETTING = "CUDNNGRAPH_CPU_BFLOAT16"


@pytest.fixture(autouse=True)
def emulated(monkeypatch):
    monkeypatch.setenv(SETTING, "emulate")


def rounded(values):
    return arrays.decode(arrays.encode("values", values, cg.DataType.BFLOAT16), cg.DataType.BFLOAT16)


def branches(random):
    def build(b, x):
        h = cg.CompressionModule(b, [5, 8, 3])(x)
        return cg.DecompressionModule(b, [9, 2])(h, like=x) + x

    return (3, 11, *random.integers(7, 16, 2).tolist()), build


@pytest.mark.parametrize(
    ("family", "seed", "cpu"),
    [
        pytest.param(
            family,
            seed,
            (INSTRUCTION_SETS[seed % len(INSTRUCTION_SETS)], THREADS[seed // 2 % 2]),
            marks=[pytest.mark.slow] * (seed >= 3),
        )
        for family, count in ((any_geometry, 9), (branches, 3), (wide, 3))
        for seed in range(count)
    ],
    indirect=["cpu"],
)
def test_every_candidate_is_exact_but_for_rounding_its_factors(family, seed, cpu):  # noqa: F811
    rig = Rig(case_of(family, seed), cpu, optimizer=cg.SGD(0.1), math="bfloat16")
    backend, tried = rig.net._plans.model.backend, 0
    for example in examples(rig):
        if not isinstance(step := example.step, ConvPass):
            continue
        factors = (step.x, step.dy) if isinstance(step, ConvFilter) else (step.reads[0], step.weights)
        apart = {each.name: rounded(example.before[each.name]) for each in operands(factors)}
        results = stepwise.on_reference(step, example.before | apart)
        wanted = dataclasses.replace(
            example, after=example.after | {each.name: results[each.name] for each in step.writes}
        )
        for algorithm in stepwise.candidates(backend, step):
            if algorithm.bfloat16:
                tried += 1
                assert stepwise.faults(backend, wanted, algorithm, "float32") == []
    assert tried >= 2


def network(device="cpu", math="bfloat16", dims=(3, 16, 9, 8), **flags):
    b = cg.Builder(device, seed=0, math=math, **flags)
    x = b.input(dims, grad=True)
    net = cg.Network(x, b.conv(8, 3, padding=1)(x), loss="mse")
    net.init_hidden_layers(cg.SGD(0.1))
    return net


def pin_to_bfloat16(net):
    report = net.init_workspace(search="heuristic")
    names = [
        min(each.algorithm for each in choice.candidates if "bfloat16" in each.algorithm) for choice in report.choices
    ]
    return net.init_workspace(
        pin={(each.layer, each.direction): name for each, name in zip(report.choices, names, strict=True)}
    )


def product_of_pairs(x, w):
    """Of two channels, which share a lane."""
    b = cg.Builder("cpu", math="bfloat16")
    source = b.input((2, 2, 1, 1))
    net = cg.Network(source, b.conv(1, 1, bias=False)(source), loss="mse")
    net.init_hidden_layers()
    net.parameters()["conv.weight"].value.copy_from(np.float32(w).reshape(1, 2, 1, 1))
    pin_to_bfloat16(net)
    return net.predict(np.float32([x, x]).reshape(2, 2, 1, 1)).item(0)


@pytest.mark.parametrize(
    ("x", "w", "wanted"),
    [
        ((1 + 2**-8, 0), (1, 0), 1),  # ties go to even
        ((1, 0), (1 + 3 * 2**-8, 0), 1 + 2**-6),
        ((1 + 2**-8 + 2**-20, 0), (1, 0), 1 + 2**-7),
        ((2**-127, 0), (2**100, 0), 0),  # a denormal factor
        ((2**-63, 2**-64), (2**-63, 2**-63), 2**-126),  # the upper product comes first, and alone it is denormal
        ((2**-64, 2**-63), (2**-63, 2**-63), 1.5 * 2**-126),  # the lower one is added unrounded
        ((2**64, -(2**64)), (2**64, 2**63), 2**127),  # likewise, though alone it would overflow
        ((np.uint32(0x7FFFFFFF).view(np.float32), 0), (1, 0), np.nan),  # rounding must not carry out of it
    ],
)
def test_the_emulation_follows_the_definition(x, w, wanted):
    np.testing.assert_equal(product_of_pairs(x, w), wanted)


def results_of(net, scale=1):
    net.x.copy_from(noise(*net.x.shape) * np.float32(scale))
    net.target.copy_from(noise(*net.target.shape, seed=1) * np.float32(scale))
    net.forward()
    net.backward()
    return {"y": net.y.numpy(), "dx": net.dx.numpy()} | {
        name: each.grad.numpy() for name, each in net.parameters().items()
    }


@pytest.mark.parametrize("scale", [1, 1e-17, 1e-37, 1e20])
def test_the_processor_gives_the_bits_of_the_emulation(scale, monkeypatch):
    """Where it lacks the instruction, it must give those of float32."""
    has_it = BEST == "avx512" and _native.has_bfloat16()
    nets = [network(math="bfloat16" if has_it else "default")]
    monkeypatch.delenv(SETTING)
    nets.append(network())
    for net in nets:
        pin_to_bfloat16(net) if has_it else net.init_workspace(search="heuristic")
    np.testing.assert_equal(*(results_of(net, scale) for net in nets))


def test_the_report_shows_where_it_is_used_and_a_saved_model_keeps_it(tmp_path):
    net = network()
    assert not any(each.failed for choice in net.init_workspace().choices for each in choice.candidates)
    report = pin_to_bfloat16(net)
    assert ([each.precision for each in report.choices], "changes nothing" in str(report)) == (["bfloat16"] * 3, False)
    got, exact = results_of(net), results_of(exact_network())
    assert_all_close(got, exact, 1e-2)
    assert error(got["y"], exact["y"]) > 1e-4
    net.save(tmp_path / "model")
    assert [each.precision for each in cg.load(tmp_path / "model", "cpu").init_workspace().choices] == ["bfloat16"] * 3


def exact_network():
    net = network("reference", "strict")
    net.init_workspace()
    return net


def test_a_saved_model_opens_where_the_processor_lacks_it(tmp_path, monkeypatch):
    net = network()
    pin_to_bfloat16(net)
    net.save(tmp_path / "model")
    monkeypatch.setenv(SETTING, "off")
    with pytest.warns(Warning, match="tune"):
        report = cg.load(tmp_path / "model", "cpu").init_workspace()
    assert 'math="bfloat16" changes nothing' in str(report)


def test_without_the_flag_it_is_neither_offered_nor_taken_from_the_cache():
    name = pin_to_bfloat16(net := network()).choices[0].algorithm
    net.init_workspace()
    plain = network(math="default")
    report = plain.init_workspace()
    assert {each.source for each in report.choices} == {"measured"}
    assert "bfloat16" not in str([each.candidates for each in report.choices])
    with pytest.raises(cg.ArgumentError, match="cannot be pinned"):
        plain.init_workspace(pin={("conv", "forward"): name})


@pytest.mark.parametrize(
    ("device_name", "setting", "dtype", "limit", "reason"),
    [
        ("cpu", "off", "float32", None, "no such kernels"),
        ("reference", "emulate", "float32", None, "no such kernels"),
        ("cpu", "emulate", "float64", None, "no pass"),
        ("cpu", "emulate", "float32", 0, "no pass"),
    ],
)
def test_the_report_says_where_the_flag_changes_nothing(device_name, setting, dtype, limit, reason, monkeypatch):
    monkeypatch.setenv(SETTING, setting)
    nets = [network(device_name, math, dtype=dtype) for math in ("bfloat16", "default")]
    flagged, plain = (str(net.init_workspace(limit=limit, search="heuristic")) for net in nets)
    assert 'math="bfloat16" changes nothing' in flagged and reason in flagged and "changes nothing" not in plain
    np.testing.assert_equal(*map(results_of, nets))


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv(SETTING, "yes")
    with pytest.raises(cg.DeviceError, match="emulate or off"):
        cg.Handle("cpu")
