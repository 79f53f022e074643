"""Handles, tensors and descriptors."""

import copy
import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudnngraph as cg
from tests.conftest import HAS_REAL_GPU
from tests.networks import DIMS, autoencoder, ready, run_python, weights
from tests.numerics import assert_same_bits, noise

GRID = np.arange(6).reshape(2, 3)


def test_every_listed_device_opens():
    assert cg.devices()[-2:] == ["cpu", "reference"]
    assert [cg.Handle(name.upper()).device for name in cg.devices()] == cg.devices()
    assert cg.Handle().device == cg.devices()[0]


@pytest.mark.skipif(HAS_REAL_GPU, reason="needs a machine with no GPU")
def test_cuda_does_not_fall_back():
    with pytest.raises(cg.DeviceError, match=r"(?i)install"):
        cg.Builder("cuda")


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "cuda.bindings.driver", "rich", "PIL", "matplotlib"}
    assert heavy.isdisjoint(run_python("print(*sys.modules)").split())


@pytest.mark.slow_if_simulated
def test_all_that_a_closed_handle_made_says_so(device):
    with cg.Handle(device) as handle:
        b = cg.Builder(handle)
        tensor, net = b.tensor((2,)), ready(autoencoder(b))
        handle.synchronize()
    handle.close()
    calls = (tensor.numpy, net.forward, net.summary, handle.synchronize, lambda: net.predict(noise(*DIMS)))
    for call in (*calls, lambda: b.tensor((2,))):
        with pytest.raises(cg.StateError, match="closed"):
            call()


def test_threads_may_share_a_handle():
    handle = cg.Handle("cpu", threads=2)

    def trained(seed):
        net = ready(autoencoder(cg.Builder(handle, seed=seed)))
        for step in range(10):
            net.train_step(noise(*DIMS, seed=step), noise(*DIMS))
        return weights(net)

    with ThreadPoolExecutor(4) as pool:
        for seed, got in enumerate(list(pool.map(trained, range(4)))):
            assert_same_bits(got, trained(seed))


def test_a_tuple_gives_zeros_and_a_list_gives_values(b):
    assert b.tensor((2, 3)).numpy().tolist() == [[0, 0, 0], [0, 0, 0]]
    assert b.tensor([2, 3]).numpy().tolist() == [2, 3]


@pytest.mark.parametrize(
    "array",
    [
        GRID.astype(">f8"),
        GRID.astype(">i2"),
        GRID.astype(np.float16),
        GRID.astype(np.uint64),
        GRID > 2,
        np.asfortranarray(GRID, np.float32),
        GRID.astype(np.float32)[::-1, ::-1],
        np.broadcast_to(np.float32(7), (2, 3)),
        np.frombuffer(b"\0" + GRID.astype(np.float32).tobytes(), np.float32, offset=1).reshape(2, 3),
        GRID.tolist(),
    ],
)
def test_any_real_array_is_converted(b, array):
    tensor = b.tensor(array)
    assert (tensor.shape, tensor.dtype) == ((2, 3), np.float32)
    assert np.array_equal(np.asarray(tensor), array)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (3, 2), (6,), (1, 2, 3), ()])
def test_a_wrong_shape_is_never_broadcast(shape):
    with pytest.raises(cg.ShapeError, match=r"\(2, 3\)"):
        cg.Builder("reference").tensor((2, 3)).copy_from(np.ones(shape))


def test_values_are_copied_in_and_out(b):
    source = np.ones((1, 1), np.float32)
    tensor = b.tensor(source)
    source[:] = 2
    before = tensor.numpy()
    tensor.fill(3)
    tensor.numpy()[:] = 4
    assert (before.item(), float(tensor)) == (1, 3)


def test_dlpack_shares_memory_that_outlives_the_tensor():
    tensor = cg.Builder("cpu").tensor((2**20,))
    shared = np.from_dlpack(tensor)
    tensor.fill(5)
    del tensor
    assert shared[-1] == 5


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_device_memory_is_not_pickled(duplicate):
    b = cg.Builder("reference")
    for thing in (b.tensor((2,)), autoencoder(b), b):
        with pytest.raises(cg.UnsupportedError, match="save"):
            duplicate(thing)


def test_random_tensors_follow_the_seed(b):
    first, second = (b.random_tensor((100, 100), mean=3, std=2).numpy() for _ in range(2))
    assert (first.mean(), first.std()) == pytest.approx((3, 2), abs=0.1)
    assert not np.array_equal(first, second)
    assert np.array_equal(first, cg.Builder("reference", seed=0).random_tensor((100, 100), 3, 2))


def test_descriptors_are_frozen_and_carry_the_flags():
    b = cg.Builder("reference", layout="nhwc", dtype="Float64", conv_mode=cg.ConvMode.CONVOLUTION)
    x, w = b.tensor_descriptor((2, 9, 11, 6)), b.filter_descriptor((4, 3, 3, 2))
    convolution = b.convolution_descriptor(((1, 0), 2), 2, (1, 3), groups=2)
    assert (x.layout, w.dtype, convolution.mode) == ("NHWC", "float64", "convolution")
    assert convolution.output_dims(x, w) == (2, 4, 6, 4)
    assert (b.tensor(x).descriptor, b.tensor(w).shape) == (x, (4, 3, 3, 2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        x.dims = (1,)

    layer = b.conv(4, (3, 2), padding=((1, 0), 2), stride=2, dilation=(1, 3), groups=2)
    assert layer(b.input(x.dims)).shape == (2, 4, 6, 4)
    assert (layer.convolution_descriptor, layer.filter_descriptor) == (convolution, w)


@pytest.mark.parametrize("host", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bits_are_refused_on_the_host(host, dtype):
    with pytest.raises(cg.UnsupportedError, match=f"{host} has no {dtype}"):
        autoencoder(cg.Builder(host, dtype=dtype))
