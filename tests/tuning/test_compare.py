"""`Network.compare` names the first place where two devices disagree."""

import pytest

import cudnngraph as cg
from tests.networks import DIMS, autoencoder, ready, regularised, weights
from tests.numerics import assert_same_bits, noise
from tests.tuning.scripted import algorithm, scripted

IMAGES = noise(*DIMS)


@pytest.mark.slow_if_simulated
@pytest.mark.parametrize("make", [autoencoder, regularised])
def test_sound_devices_agree_and_nothing_changes(fast_device, make):
    net = ready(make(cg.Builder(fast_device, seed=0)))
    before = weights(net)
    assert net.compare(IMAGES) is None
    assert_same_bits(weights(net), before)


@pytest.mark.parametrize(
    ("direction", "first"),
    [("forward", "decoder"), ("backward_filter", "gradient of decoder"), ("backward_data", "gradient of encoder")],
)
def test_the_first_difference_is_named(direction, first):
    b, _ = scripted([algorithm("sound", 1), algorithm("broken", 1, fault="wrong", direction=direction)])
    net = autoencoder(b)
    net.init_hidden_layers()
    net.init_workspace(search="heuristic", pin={("decoder", direction): "broken"})
    difference = net.compare(IMAGES)
    assert difference.name.startswith(first)
    assert f'"{difference.name}" differs by' in str(difference)
