"""Every case trains on every back end, and goes on with the same bits after `save` and `load`."""

import numpy as np

import cudnngraph as cg
from tests.cases.case import Mask, Rig
from tests.cases.table import each_case
from tests.numerics import BOUNDS, assert_all_close, assert_same_bits

# The layers of a case that an empty mask, or an output with no loss, cuts off.
WITHOUT_GRADIENT = {"region_empty": {"region_conv", "region_conv_1"}, "losses_and_dy": {"conv_2"}}


def started(case, device):
    """Without decay, which would move a weight that gets no gradient."""
    rig = Rig(case, device, loss="mse", optimizer=cg.SGD(0.01, momentum=0.9))
    # Here every op meets the schedule on several streams. The other tests of the table run layer by layer.
    forks = device == "cuda" and not case.custom and not any(isinstance(each, Mask) for each in case.inputs)
    rig.net.init_workspace(search="heuristic", pin={("network", "train_step"): "8 streams"} if forks else None)
    return rig


def after_a_step(rig, net, round_):
    xs, targets = rig.data(round_)
    targets = [target if loss else None for target, loss in zip(targets, rig.losses, strict=True)]
    return {
        "loss": np.array(float(net.train_step(xs, targets))),
        **{name: parameter.value.numpy() for name, parameter in net.parameters().items()},
        **{f"prediction{index}": y for index, y in enumerate(net.predict(xs))},
    }


@each_case()
def test_a_step_then_save_and_load(case, device, tmp_path):
    rig = started(case, device)
    drawn = rig.weights()
    first = after_a_step(rig, rig.net, 0)
    still = {name.partition(".")[0] for name in drawn if np.array_equal(first[name], drawn[name])}
    assert still == WITHOUT_GRADIENT.get(case.name, set())
    if device != "reference":
        twin = started(case, "reference")
        assert_all_close(first, after_a_step(twin, twin.net, 0), BOUNDS[case.dtype])

    rig.net.save(tmp_path / "model.safetensors")
    restored = cg.load(tmp_path / "model.safetensors", device, custom=case.custom)
    got, wanted = (after_a_step(rig, net, 1) for net in (restored, rig.net))
    if device == "cuda" and not case.flags.get("deterministic"):
        assert_all_close(got, wanted, BOUNDS[case.dtype])
    else:
        assert_same_bits(got, wanted)
