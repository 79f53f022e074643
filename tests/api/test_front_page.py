"""The two ways of using the library, as a new user first writes them."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.numerics import noise

pytestmark = pytest.mark.slow_if_simulated


def test_composing_a_network(device, tmp_path):
    b = cg.Builder(device, seed=0)
    x = b.input((4, 1, 12, 12))
    skip = cg.NeutralModule(b, [8, 8, 8, 8])(x)
    h = cg.CompressionModule(b, [16, 16, 16], kernel=4)(skip)
    h = cg.DecompressionModule(b, [8, 8, 8], kernel=4)(h, like=skip)
    y = b.conv(1, 3, padding=1)(b.concat()(h, skip))

    net = cg.Network(x, y, loss="mse")
    net.init_hidden_layers(cg.Adam(1e-3))
    report = str(net.init_workspace(limit="256MiB"))
    clean = np.tile(np.linspace(0, 1, 12), (16, 1, 12, 1))
    history = net.fit(clean + 0.1 * noise(*clean.shape), clean, epochs=5)
    net.save(tmp_path / "denoiser.safetensors")
    photos = noise(3, 1, 21, 17)
    restored = cg.load(tmp_path / "denoiser.safetensors", device).predict(photos)

    assert all(word in report for word in ("module_2", "backward_filter", "measured", "256"))
    assert history["loss"][-1] < history["loss"][0] / 2
    assert restored.shape == photos.shape


def test_driving_one_module_by_hand(b):
    images = noise(2, 1, 28, 28)
    m = cg.CompressionModule(b, [8, 8, 8], kernel=4, padding_offset=2)
    m.x, m.dx = b.tensor(images), b.tensor(images.shape)
    dims = m.find_output_dims()
    m.y, m.dy = b.tensor(dims), b.tensor(dims)
    m.init_hidden_layers(cg.Adam(1e-3, l1=1e-6, l2=1e-4))
    m.init_workspace()

    wanted, errors = np.ones((2, 24, 16, 16)), []
    for _ in range(3):
        m.forward()
        m.dy.copy_from(m.y.numpy() - wanted)
        m.backward()
        m.update()
        errors.append(np.linalg.norm(m.dy))
    assert errors[0] > errors[1] > errors[2]
