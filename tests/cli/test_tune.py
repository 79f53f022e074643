"""`cudnngraph tune`, on a device and for a target."""

import json
import re

import pytest

from cudnngraph.backends.cuda.nvidia import loading
from cudnngraph.backends.interface import aligned
from tests.simulated_gpu import needs_simulator, simulate

WHOLE = ("network", "train_step")  # where the device has schedules
PASSES = {(layer, each) for layer in ("down", "up") for each in ("forward", "backward_data", "backward_filter")}


def record(outcome):
    assert (outcome.status, outcome.err) == (0, "")
    found = json.loads(outcome.out)
    assert {(choice["layer"], choice["direction"]) for choice in found["choices"]} - {WHOLE} == PASSES
    return found


def test_it_measures_despite_saved_and_cached_choices(command, saved, tmp_path):
    net = saved("cpu")
    net.init_workspace()
    before = (tmp_path / "model.safetensors").read_bytes()
    for choice in record(command("tune", tmp_path, "--device", "cpu", "--json"))["choices"]:
        assert choice["source"] == "measured" and choice["seconds"] > 0
        assert choice["candidates"][0]["algorithm"] == choice["algorithm"]
    assert (tmp_path / "model.safetensors").read_bytes() == before


def test_the_limit_holds(command, saved, fast_device, tmp_path):
    saved(tuned=False)
    found = record(command("tune", tmp_path, "--device", fast_device, "--limit", "0", "--json"))
    assert found["device"].startswith(fast_device)
    assert (found["limit"], found["workspace_bytes"]) == (0, 0)


def test_the_table(command, saved, tmp_path):
    saved()
    status, out, _ = command("tune", tmp_path, "--device", "cpu", "--limit", "1MiB")
    assert status == 0 and re.search(r"^up +backward_filter .* ms .* measured$", out, re.MULTILINE)
    assert "limit 1.0 MiB" in out


@pytest.mark.simulated_gpu
@needs_simulator
class TestTarget:
    """The simulation only saves a model. The command runs outside it, on the real cuDNN."""

    @pytest.mark.parametrize(("target", "dtype"), [("h100", "float32"), ("a100", "float16"), ("h100", "bfloat16")])
    def test_engines_and_memory(self, command, saved, target, dtype, tmp_path):
        with simulate(device=target):
            net = saved("cuda", dtype=dtype)
        found = record(command("tune", tmp_path, "--target", target, "--json"))
        assert (found["target"], found["cudnn_version"]) == (target, ".".join(map(str, loading.cudnn().version)))
        assert "no timings" in found["notes"][-1]
        for choice in found["choices"]:
            assert "eng" in choice["algorithm"] and (choice["seconds"], choice["source"]) == (None, "heuristic")
            assert choice["precision"] in (("float32", "tf32") if dtype == "float32" else (dtype,))

        def held(tensors):
            return sum(aligned(each._memory.nbytes) for each in tensors)

        model = net._plans.model
        state = (each for name, each in model.state.tensors.items() if name.startswith(("moment", "last_good")))
        assert found["memory"] == {
            "weights": held(model.weights.values.values()),
            "gradients": held(model.weights.grads.values()),
            "optimizer_state": held(state),
            "inputs_and_outputs": held([net.x, net.dx, net.y, net.dy, net.target]),
            "arena": net._plans.report.arena_bytes,
            "workspace": max(choice["workspace_bytes"] for choice in found["choices"]),
        }
        assert found["total_bytes"] == sum(found["memory"].values())

    def test_the_table_shows_no_time(self, command, saved, tmp_path):
        saved(tuned=False)
        status, out, _ = command("tune", tmp_path, "--target", "H100", "--limit", "0")
        assert status == 0 and "H100" in out and "no timings" in out and " ms" not in out
        assert re.search(r"^workspace +0 B\ntotal +[\d.]+ KiB$", out, re.MULTILINE)

    def test_a_model_that_does_not_fit(self, command, saved, tmp_path):
        net = saved(tuned=False, dtype="float64")
        net.resize((1000, 8, 512, 512))
        net.save(tmp_path / "model.safetensors")
        status, _, err = command("tune", tmp_path, "--target", "a100")
        assert status == 1 and "but a100 has" in err
