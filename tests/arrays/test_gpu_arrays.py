"""Arrays that go to and come from other libraries on a GPU."""

import gc

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.cuda.nvidia.driver import Context, Stream
from cudnngraph.core.descriptors import TensorDescriptor
from tests.arrays.other_library import ByDlpack, ByInterface, ByOldDlpack, ByOldInterface, Consumer, unpacked
from tests.networks import DIMS, autoencoder, ready, unchanging
from tests.numerics import assert_same_bits, noise
from tests.simulated_gpu import needs_simulator, simulate

VALUES = noise(2, 3, 4)
COUNTS = np.arange(1, 25).reshape(2, 3, 4)
PRODUCERS = [ByDlpack, ByOldDlpack, ByInterface, ByOldInterface]
VIEWS = {
    "transposed": lambda whole: whole.transpose(2, 0, 1),
    "reversed": lambda whole: whole[::-1, 1:, ::-2],
    "repeated": lambda whole: np.broadcast_to(whole[1, 1], (2, 1, 3, 2, 4)),
    "one element": lambda whole: whole[1, 2, 3, ...],
}


@pytest.fixture(params=[pytest.param("simulated", marks=[pytest.mark.simulated_gpu, needs_simulator])])
def gpu():
    """For what only a simulation can show."""
    with simulate(device_count=2) as gpu:
        yield gpu


def copied(b, source):
    tensor = b.tensor(source.shape)
    tensor.copy_from(source)
    return tensor


def transfers(gpu):
    return [entry for entry in gpu.log if entry.startswith(("upload", "download"))]


# Out


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_dlpack_makes_the_consumers_stream_wait(cuda_device, max_version):
    tensor, consumer = cg.Builder(cuda_device).tensor(VALUES), Consumer()
    capsule = tensor.__dlpack__(stream=int(consumer.stream.raw), max_version=max_version)
    array = unpacked(capsule)
    assert array["device"] == tensor.__dlpack_device__() == (2, 0)
    assert (array["dtype"], array["shape"]) == ((2, 32, 1), VALUES.shape)
    assert np.array_equal(consumer.read(array["address"], VALUES.shape), VALUES)


@pytest.mark.parametrize(("stream", "number"), [(None, 1), (1, 1), (2, 2)])
def test_dlpack_makes_a_default_stream_wait(cuda_device, stream, number):
    tensor, consumer = cg.Builder(cuda_device).tensor(VALUES), Consumer()
    capsule = tensor.__dlpack__(stream=stream)
    consumer.follow_default_stream(number)
    assert np.array_equal(consumer.read(unpacked(capsule)["address"], VALUES.shape), VALUES)


def test_without_the_wait_a_consumer_reads_too_soon(gpu):
    tensor, consumer = cg.Builder("cuda").tensor(VALUES), Consumer()
    capsule = tensor.__dlpack__(stream=-1)
    assert np.isnan(consumer.read(unpacked(capsule)["address"], VALUES.shape)).all()


def test_dlpack_neither_copies_nor_holds_up_the_host(gpu):
    tensor = cg.Builder("cuda:1").tensor(VALUES)
    gpu.reset_counts()
    assert unpacked(tensor.__dlpack__())["device"] == (2, 1)
    assert gpu.log == []


@pytest.mark.parametrize(("dtype", "code"), [("float16", (2, 16, 1)), ("bfloat16", (4, 16, 1))])
def test_sixteen_bits_keep_their_type(cuda_device, dtype, code):
    tensor = cg.Builder(cuda_device, dtype=dtype).tensor(COUNTS)
    assert unpacked(tensor.__dlpack__())["dtype"] == code
    assert hasattr(tensor, "__cuda_array_interface__") == (dtype == "float16")
    assert np.array_equal(cg.Builder(cuda_device).tensor(tensor), COUNTS)


def test_dlpack_copies_when_asked(cuda_device):
    tensor, consumer = cg.Builder(cuda_device).tensor(VALUES), Consumer()
    on_device = tensor.__dlpack__(stream=int(consumer.stream.raw), max_version=(1, 0), copy=True)
    on_host = np.from_dlpack(tensor, device="cpu")
    tensor.fill(0)
    assert not tensor.numpy().any()
    assert np.array_equal(consumer.read(unpacked(on_device)["address"], VALUES.shape), VALUES)
    assert np.array_equal(on_host, VALUES)
    assert (unpacked(on_device)["flags"], unpacked(tensor.__dlpack__(max_version=(1, 0)))["flags"]) == (2, 0)


@pytest.mark.parametrize(
    "options",
    [{"stream": 0}, {"dl_device": (2, 1)}, {"dl_device": (1, 0), "copy": False}, {"dl_device": (1, 0), "stream": 1}],
)
def test_what_dlpack_cannot_give_is_refused(cuda_device, options):
    with pytest.raises(BufferError) as refusal:
        cg.Builder(cuda_device).tensor(VALUES).__dlpack__(**options)
    assert isinstance(refusal.value, cg.Error)


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped with work pending"])
def test_an_exported_output_outlives_its_network(gpu, closed):
    net, consumer = unchanging(cg.Builder("cuda"), VALUES.shape, None), Consumer()
    net.x.copy_from(VALUES)
    net.inference()
    capsule = net.y.__dlpack__(stream=int(consumer.stream.raw))
    if closed:
        net.builder.handle.close()
    del net
    gc.collect()
    assert gpu.live_bytes == VALUES.nbytes
    assert np.array_equal(consumer.read(unpacked(capsule)["address"], VALUES.shape), VALUES)
    del capsule
    assert gpu.live_bytes == 0


def test_the_interface_serves_a_consumer_that_ignores_its_stream(cuda_device):
    tensor = cg.Builder(cuda_device).tensor(VALUES)
    interface = tensor.__cuda_array_interface__
    address, read_only = interface.pop("data")
    assert not read_only and interface.pop("stream") > 2
    assert interface == {"version": 3, "shape": VALUES.shape, "typestr": "<f4", "strides": None}
    assert np.array_equal(Consumer().read(address, VALUES.shape), VALUES)


def test_the_interfaces_stream_orders_later_work_and_outlives_the_handle(cuda_device):
    with cg.Handle(cuda_device) as handle:
        tensor, consumer = cg.Builder(handle).tensor(VALUES.shape), Consumer()
        interface = tensor.__cuda_array_interface__
        tensor.copy_from(VALUES)
        consumer.stream.context.synchronize_stream(interface["stream"])
        assert np.array_equal(consumer.read(interface["data"][0], VALUES.shape), VALUES)
    gc.collect()
    consumer.stream.context.synchronize_stream(interface["stream"])


# In


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_copy_comes_after_the_producers_write_and_before_its_next(cuda_device, producer):
    b, source = cg.Builder(cuda_device), producer(VALUES)
    tensor = copied(b, source)
    source.clear()
    assert np.array_equal(tensor.numpy(), VALUES)


@pytest.mark.parametrize(
    ("producer", "waiter", "wait"),
    [
        (ByDlpack, Stream, "precede"),
        (ByInterface, Context, "synchronize_stream"),
        (ByOldInterface, Context, "synchronize"),
    ],
)
def test_without_the_wait_a_copy_comes_too_soon(gpu, monkeypatch, producer, waiter, wait):
    monkeypatch.setattr(waiter, wait, lambda *_: None)
    source = producer(VALUES)
    assert np.isnan(copied(cg.Builder("cuda"), source).numpy()).all()
    source.clear()


@pytest.mark.parametrize("producer", [ByDlpack, ByInterface])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("destination", ["cuda", "cpu"])
def test_any_strides(cuda_device, destination, producer, view):
    assert np.array_equal(copied(cg.Builder(destination), producer(VALUES, view)), view(VALUES))


@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(name, marks=pytest.mark.slow_if_simulated) for name in ("float64", "bfloat16"))]
)
def test_any_real_type(cuda_device, dtype):
    b = cg.Builder(cuda_device, dtype=dtype)
    for kind in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"):
        array = (COUNTS - 7).astype(kind)  # below zero, the unsigned ones wrap round to their top
        assert np.array_equal(copied(b, ByDlpack(array)), b.tensor(array)), kind
    halves = (np.float32(COUNTS - 7).view(np.uint32) >> 16).astype(np.uint16)
    for builder in (b, cg.Builder("cpu")):
        assert np.array_equal(copied(builder, ByDlpack(halves, bfloat16=True)), COUNTS - 7)


def test_a_copy_stays_on_the_device(gpu):
    b = cg.Builder("cuda")
    for source in (ByDlpack(VALUES), ByInterface(COUNTS, VIEWS["reversed"]), cg.Builder("cuda").tensor(VALUES)):
        x = b.input(source.shape)
        target = cg.Network(x, b.scale(1)(x), loss="mse").target
        gpu.reset_counts()
        b.tensor(source)
        target.copy_from(source)
        assert transfers(gpu) == []


def test_the_rest_goes_by_way_of_the_host(gpu):
    b = cg.Builder("cuda")
    packed = np.frombuffer(b"\0" + VALUES.tobytes(), np.uint8)
    for source in (
        ByDlpack(VALUES, gpu=1),
        ByInterface(VALUES, gpu=1),
        ByInterface(VALUES.astype(">f4")),
        ByInterface(packed, lambda whole: whole[1:].view(np.float32).reshape(VALUES.shape)),
    ):
        assert np.array_equal(copied(b, source), VALUES)


def test_a_tensor_takes_a_view_of_itself(cuda_device):
    tensor = cg.Builder(cuda_device).tensor(COUNTS[0, :, :3])

    class Transposed:
        __cuda_array_interface__ = tensor.__cuda_array_interface__ | {"strides": (4, 12)}

    tensor.copy_from(Transposed())
    tensor.copy_from(tensor)
    assert np.array_equal(tensor, COUNTS[0, :, :3].T)


def test_labels_are_still_checked(cuda_device):
    b = cg.Builder(cuda_device)
    x = b.input((2, 3))
    target = cg.Network(x, b.scale(1)(x), loss="cross_entropy").target
    with pytest.raises(cg.ArgumentError, match="label 3"):
        target.copy_from(ByDlpack(np.int32([0, 3])))
    with pytest.raises(cg.ArgumentError, match=r"0\.5"):
        b.tensor(TensorDescriptor((2,), dtype="int32")).copy_from(ByDlpack(np.float32([0.5, 1])))
    target.copy_from(ByDlpack(np.int64([2, 1])))
    assert target.numpy().tolist() == [2, 1]


@pytest.mark.parametrize("producer", [ByDlpack, ByInterface])
def test_a_wrong_array_is_refused(cuda_device, producer):
    tensor = cg.Builder(cuda_device).tensor(VALUES)
    for array, fault in ((VALUES.T, r"\(4, 3, 2\)"), (VALUES * 1j, "complex"), (VALUES[:0], "empty")):
        with pytest.raises(cg.Error, match=fault):
            tensor.copy_from(producer(array))
    assert np.array_equal(tensor, VALUES)


def test_a_mask_is_not_ignored(cuda_device):
    source = ByInterface(VALUES)

    class Masked:
        __cuda_array_interface__ = source.__cuda_array_interface__ | {"mask": source}

    with pytest.raises(cg.UnsupportedError, match="mask"):
        cg.Builder(cuda_device).tensor(Masked())


@pytest.mark.parametrize("producer", [ByDlpack, ByInterface])
def test_a_network_takes_them_wherever_it_takes_arrays(cuda_device, producer):
    def results(give):
        net = ready(autoencoder(cg.Builder("reference", seed=0)))
        net.load_state_dict({name: give(2 * array) for name, array in net.state_dict().items()})
        x, target = noise(*DIMS), noise(*DIMS, seed=1)
        net.train_step(give(x), give(target))
        net.fit(give(x), give(target), epochs=1, batch=3)
        net.fit([(give(x), give(target))], epochs=1)
        return {"y": net.predict(give(x)), "loss": np.array(net.evaluate(give(x), give(target))["loss"])}

    assert_same_bits(results(producer), results(np.asarray))
