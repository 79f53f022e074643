"""However an array is laid out or typed, it means its values."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.networks import ready, run_python
from tests.numerics import assert_same_bits

X, TARGET = np.random.default_rng(0).integers(0, 100, (2, 3, 2, 4, 5)).astype(np.float32)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


FORMS = {
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "misaligned": lambda array: np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape),
    **{kind: lambda array, kind=kind: array.astype(kind) for kind in (">f4", ">f8", ">u2", "u1", "i8", "f2", "g")},
    "lists": np.ndarray.tolist,
    "list of samples": list,
    "buffer": memoryview,
    "dlpack": lambda array: OnlyDlpack(np.flip(np.flip(array).astype("i2"))),
    "tensor": lambda array: cg.Builder("reference").tensor(array),
}


def small(device, loss="mse"):
    b = cg.Builder(cg.Handle(device, threads=1), seed=0)
    x = b.input(X.shape)
    return ready(cg.Network(x, b.conv(2, 1)(b.scale(0.01)(x)), loss=loss))


def results(form, loss):
    net, target = small("cpu", loss), TARGET if loss == "mse" else TARGET[:, 0] % 2
    first = net.train_step(form(X), form(target), form(X[:, 0]))
    history = net.fit(form(X), form(target), epochs=1, batch=2)
    net.fit([(form(X[:1]), form(target[:1]))], epochs=1)
    losses = [float(first), *history["loss"], net.evaluate(form(X), form(target))["loss"]]
    return {"losses": np.array(losses), "y": net.predict(form(X))}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_tensors(b, form):
    tensor = b.tensor(form(X))
    assert np.array_equal(tensor, X)
    tensor.copy_from(form(TARGET))
    assert np.array_equal(tensor, TARGET)


@pytest.mark.parametrize("loss", ["mse", "cross_entropy"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_training_and_prediction(form, loss):
    assert_same_bits(results(form, loss), results(np.asarray, loss))


@pytest.mark.parametrize(
    ("array", "fault"),
    [
        (X[:0], "is empty"),
        (X[..., :0], "is empty"),
        ([], "is empty"),
        (OnlyDlpack(X[:0]), "is empty"),
        (X + 0j, "real numbers.*complex64"),
        ((X + 0j).tolist(), "real numbers.*complex128"),
        (OnlyDlpack(X + 0j), "real numbers.*complex64"),
        (X.astype(str), "real numbers"),
        ([[1, 2], [3]], "evenly nested"),
    ],
)
def test_what_holds_no_real_numbers_is_refused(array, fault):
    net = small("reference")
    before = net.state_dict()
    for call in (
        net.builder.tensor,
        net.x.copy_from,
        net.predict,
        lambda array: net.train_step(array, TARGET),
        lambda array: net.train_step(X, array),
        lambda array: net.fit(array, TARGET, epochs=1),
    ):
        with pytest.raises(cg.ArgumentError, match=fault):
            call(array)
    assert_same_bits(net.state_dict(), before)


def test_a_write_through_dlpack_counts_at_the_next_run():
    net = small("cpu")
    np.from_dlpack(net.parameters()["conv.weight"].value)[:] = 0
    np.from_dlpack(net.parameters()["conv.bias"].value)[:] = 3
    assert (net.predict(X) == 3).all()


def test_dlpack_copies_when_asked_and_has_no_streams():
    tensor = cg.Builder("cpu").tensor(X)
    copy = np.from_dlpack(tensor, copy=True)
    tensor.fill(0)
    assert np.array_equal(copy, X)
    assert not hasattr(tensor, "__cuda_array_interface__")
    for options in ({"stream": 1}, {"dl_device": (2, 0)}):
        with pytest.raises(BufferError):
            tensor.__dlpack__(**options)


def test_shared_arrays_may_be_left_until_python_ends():
    code = """
        tensor = cg.Builder("reference").tensor([1, 2])
        shared, unused = np.from_dlpack(tensor), tensor.__dlpack__()
        print(shared)
    """
    assert run_python(code) == "[1. 2.]"
