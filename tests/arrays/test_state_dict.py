"""Weights to and from a dictionary."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.networks import DIMS, ready, regularised
from tests.numerics import assert_same_bits, noise

X = noise(*DIMS)


def network(seed=0, device="reference"):
    return regularised(cg.Builder(device, seed=seed))


@pytest.fixture
def trained():
    net = ready(network(seed=1))
    net.train_step(X, X)
    return net


def test_it_lists_copies_of_parameters_and_statistics():
    net = network()
    arrays = net.state_dict()
    statistics = ["batch_norm.running_mean", "batch_norm.running_var"]
    assert list(arrays) == [
        "batch_norm.weight",
        "batch_norm.bias",
        *statistics,
        "conv.weight",
        "head.weight",
        "head.bias",
    ]
    arrays["conv.weight"][:] = 0
    assert net.state_dict()["conv.weight"].all()


def test_weights_move_between_devices(device, trained):
    net = network(device=device)
    net.load_state_dict(trained.state_dict() | {"batch_norm.num_batches_tracked": np.array(7)})
    assert_same_bits(net.state_dict(), trained.state_dict())


def test_a_network_that_has_run_uses_the_new_weights(trained):
    net = ready(network())
    net.predict(X)
    net.load_state_dict(trained.state_dict())
    assert np.array_equal(net.predict(X), trained.predict(X))


def test_a_skipped_step_keeps_the_new_statistics(trained):
    net = ready(network())
    net.load_state_dict(trained.state_dict())
    assert np.isnan(float(net.train_step(X * np.nan, X)))
    assert_same_bits(net.state_dict(), trained.state_dict())


def test_backward_refuses_the_activations_of_the_old_weights(trained):
    trained.forward()
    trained.load_state_dict(network().state_dict())
    with pytest.raises(cg.StateError, match=r"forward\(\) again"):
        trained.backward()


def test_views_of_its_own_weights_can_be_exchanged(trained):
    before, names = trained.state_dict(), ("batch_norm.weight", "batch_norm.bias")
    views = [np.from_dlpack(trained.parameters()[name].value) for name in names]
    trained.load_state_dict(dict(zip(names, reversed(views), strict=True)), strict=False)
    assert_same_bits(trained.state_dict(), before | {names[0]: before[names[1]], names[1]: before[names[0]]})


def test_every_fault_is_named_and_nothing_changes(trained):
    net, arrays = network(), trained.state_dict()
    arrays |= {"tail.weight": arrays.pop("head.weight"), "head.bias": np.ones(1), "head.num_batches_tracked": 1}
    with pytest.raises(cg.ShapeError) as refusal:
        net.load_state_dict(arrays)
    assert str(refusal.value).splitlines()[1:4] == [
        "Misshapen (1): head.bias is (1,) and should be (2,).",
        "Missing (1): head.weight.",
        "Unexpected (2): tail.weight, head.num_batches_tracked.",
    ]
    assert_same_bits(net.state_dict(), network().state_dict())


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("last", [np.ones((2, 1)), np.ones(2) * 1j, "ones", None])
def test_a_bad_last_entry_changes_nothing(trained, last, strict):
    net = network()
    with pytest.raises(cg.Error, match=r"head\.bias"):
        net.load_state_dict(trained.state_dict() | {"head.bias": last}, strict=strict)
    assert_same_bits(net.state_dict(), network().state_dict())


def test_without_strict_what_matches_is_loaded():
    net = network()
    with pytest.warns(UserWarning, match=r"no place for tail\.bias") as caught:
        net.load_state_dict({"head.bias": [1, 2], "tail.bias": [3]}, strict=False)
    assert caught[0].filename == __file__
    assert_same_bits(net.state_dict(), network().state_dict() | {"head.bias": np.float32([1, 2])})


def test_even_without_strict_something_must_match(trained):
    arrays = {f"module.{name}": array for name, array in trained.state_dict().items()}
    with pytest.raises(cg.ArgumentError, match=r"Unexpected \(7\): module\.batch_norm\.weight"):
        network().load_state_dict(arrays, strict=False)
    with pytest.raises(cg.ArgumentError, match="names mapped to arrays"):
        network().load_state_dict("weights.pt")
