import numpy as np

import cudnngraph as cg


def test_profile_times_every_part_and_changes_nothing(device):
    b = cg.Builder(device, seed=0)
    x = b.input((2, 3, 8, 8), grad=True)
    h = b.batch_norm()(cg.NeutralModule(b, [4, 4], name="stem")(x))
    net = cg.Network(x, b.conv(3, 1, name="out")(h), loss="mse")
    net.init_hidden_layers(cg.Adam(0.1))
    net.init_workspace(search="heuristic")
    images = np.random.default_rng(0).normal(size=x.shape)
    before = net.predict(images)

    profile = net.profile(images, images)

    passes = {(layer, part) for layer in ("stem", "out") for part in ("forward", "backward_data", "backward_filter")}
    assert passes | {("batch_norm", "batch_norm_gradient"), ("optimizer", "update")} <= profile.seconds.keys()
    assert min(profile.seconds.values()) > 0
    assert str(profile).splitlines()[-1].startswith("total")
    np.testing.assert_array_equal(net.predict(images), before)
