"""The cost of a region convolution follows its active pixels."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.cuda.lowerings import weights
from tests.numerics import assert_all_close, noise
from tests.simulated_gpu import needs_simulator, simulate

pytestmark = [pytest.mark.simulated_gpu, needs_simulator]

SIDE = 32  # so a chunk is four rows


def region_network(device):
    b = cg.Builder(device, seed=0, math="strict")
    x, mask = b.input((1, 4, SIDE, SIDE), grad=True), b.input((1, 1, SIDE, SIDE), name="mask")
    net = cg.Network([x, mask], b.region_conv(4, 3)(x, mask), loss="mse")
    net.init_hidden_layers(cg.SGD(0.1))
    net.init_workspace(search="heuristic")
    return net


def step(net, rows):
    mask = np.zeros((1, 1, SIDE, SIDE))
    mask[:, :, :rows] = 1
    loss = net.train_step([noise(1, 4, SIDE, SIDE), mask], noise(1, 4, SIDE, SIDE, seed=1))
    return {"loss": np.array(float(loss)), "y": net.y.numpy(), "dx": net.dx[0].numpy(), **weights(net)}


def test_only_the_chunks_that_hold_active_pixels_run():
    with simulate() as gpu:
        net, twin = region_network("cuda"), region_network("reference")
        launches = {}
        for rows in (SIDE, 0, 3, 11, 27, SIDE):
            gpu.reset_counts()
            assert_all_close(step(net, rows), step(twin, rows), 1e-5)
            launches[rows] = gpu.counts.graph_launches
            assert rows == SIDE or (gpu.counts.allocations, gpu.counts.plans_built) == (0, 0)
    passes = 3
    assert [launches[rows] - launches[0] for rows in (3, 11, 27)] == [1 * passes, 3 * passes, 7 * passes]
    assert launches[SIDE] <= launches[0]  # a full mask takes one dense convolution
