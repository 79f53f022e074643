"""GPU arrays that a network on the same GPU trains on, scores and predicts from."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.arrays.other_library import ByDlpack, ByInterface
from tests.arrays.test_gpu_arrays import gpu  # noqa: F401
from tests.networks import ready, weights
from tests.numerics import assert_same_bits, noise

COUNT, SIZE = 5, (3, 6)
X, WEIGHTS = noise(COUNT, 3, *SIZE), np.abs(noise(COUNT, *SIZE, seed=1))
LABELS = np.random.default_rng(0).choice([0, 1, 2, 255], (COUNT, *SIZE))


def segmenter(layout="NCHW", loss=None):
    b = cg.Builder("cuda", seed=0, layout=layout, deterministic=True)
    x = b.input(b.layout.from_nchw((2, 3, *SIZE)))
    return ready(cg.Network(x, b.activation("prelu")(x), loss=loss or cg.CrossEntropy(ignore=255)), cg.SGD(0.5))


def strided(array):
    """Stored backwards and with gaps."""
    return ByDlpack(np.repeat(array[::-1], 2, -1), lambda whole: whole[::-1, ..., ::2])


def downloads(gpu):  # noqa: F811
    return [int(entry.split()[1]) for entry in gpu.log if entry.startswith("download")]


@pytest.mark.parametrize(("layout", "give"), [("NCHW", ByInterface), ("CHWN", strided)])
def test_the_results_are_those_of_host_arrays(cuda_device, layout, give):
    def results(give):
        net = segmenter(layout)

        def given(array, count=COUNT):
            return give(np.moveaxis(array[:count], 0, -1 if layout == "CHWN" else 0))

        x, labels, pair = given(X), given(LABELS), (given(X, 2), given(LABELS.astype(np.float32), 2))
        figures = {"step": float(net.train_step(*pair, given(WEIGHTS, 2)))}
        figures |= net.fit(x, labels, epochs=2, validation=(x, labels))
        figures["again"] = net.fit(x, labels, epochs=1, accumulate=2, augment=lambda x, target: (2 * x, target))["loss"]
        figures["loaded"] = net.fit([pair, pair], epochs=1, accumulate=2, metrics=["accuracy"])["accuracy"]
        figures |= {"scored": net.evaluate(x, labels)["loss"], "y": net.predict(x), "tiled": net.predict(x, tile=3)}
        return {name: np.array(each) for name, each in figures.items()} | weights(net)

    assert_same_bits(results(give), results(np.asarray))


@pytest.mark.parametrize("give", [ByInterface, ByDlpack])
def test_samples_may_come_as_a_list(cuda_device, give):
    net = segmenter()
    assert net.evaluate(list(map(give, X)), list(map(give, LABELS))) == net.evaluate(X, LABELS)
    assert np.array_equal(net.predict([give(X[0])]), net.predict(X[:1]))


def test_no_array_comes_to_the_host(gpu):  # noqa: F811
    net = segmenter()
    x, labels, batch = strided(X), strided(LABELS), [strided(each[:2]) for each in (X, LABELS, WEIGHTS)]
    net.train_step(*batch)
    gpu.reset_counts()
    net.train_step(*batch)
    *answers, loss = downloads(gpu)
    assert answers == [4, 4] and loss <= 16 and gpu.counts.allocations == 0
    assert not any(entry.startswith("upload") for entry in gpu.log)
    net.fit(x, labels, epochs=2, validation=(x, labels))
    net.fit([batch, batch], epochs=1, accumulate=2)
    net.evaluate(x, labels)
    assert set(downloads(gpu)) == {4, loss}
    gpu.reset_counts()
    assert net.predict(x).nbytes == sum(downloads(gpu))


def test_a_step_is_launched_before_its_arrays_are_waited_for(gpu):  # noqa: F811
    nets, sources = [segmenter(loss="mse") for _ in range(2)], [ByDlpack(X[:2]), ByDlpack(X[2:4])]
    gpu.reset_counts()
    loss = nets[0].train_step(*sources)
    after_copies = gpu.log[gpu.log.index(f"copy {X[:2].nbytes}") :]
    for source in sources:
        source.clear()
    assert ["synchron" in entry for entry in after_copies] == [False] * (len(after_copies) - 1) + [True]
    assert float(loss) == float(nets[1].train_step(X[:2], X[2:4]))


def test_a_network_takes_its_own_tensors_in_any_role(cuda_device):
    nets = [segmenter(loss="mse") for _ in range(2)]
    for net, give in zip(nets, (lambda tensor: tensor, np.array), strict=True):
        net.train_step(X[:2], X[2:4])
        net.train_step(give(net.target), give(net.x))
        net.fit(give(net.y), give(net.x), epochs=2)
    assert_same_bits(*map(weights, nets))


def test_a_loader_may_fill_its_arrays_again(cuda_device):
    def loader(x):
        for start in range(3):
            x[...] = X[start : start + 2]
            yield x, X[:2]

    def on_gpu(tensor):
        for x, target in loader(np.empty_like(X[:2])):
            tensor.copy_from(x)
            yield tensor, target

    nets = [segmenter(loss="mse") for _ in range(2)]
    nets[0].fit(on_gpu(nets[0].builder.tensor(X[:2])), epochs=1, accumulate=3)
    nets[1].fit(loader(np.empty_like(X[:2])), epochs=1, accumulate=3)
    assert_same_bits(*map(weights, nets))


def spoiled(array, value):
    array = array[:2].astype(type(value))
    array[1, -1, -1] = value
    return array


@pytest.mark.parametrize(
    ("loss", "target", "weight"),
    [
        *((None, spoiled(LABELS, value), None) for value in (3, -1, 2**32, 0.5, np.nan)),
        *((None, LABELS[:2], spoiled(WEIGHTS, value)) for value in (-1.0, np.inf, np.nan)),
        (cg.CrossEntropy(ignore=255) + cg.CrossEntropy(), LABELS[:2], None),
        (cg.CrossEntropy(probabilities=True), spoiled(X * 0, 1.5), None),
        (None, LABELS[:2, :2], None),
    ],
)
def test_the_errors_are_those_of_host_arrays(cuda_device, loss, target, weight):
    def errors(give):
        pair = give(X[:2]), give(target)
        calls = [lambda: net.train_step(*pair, None if weight is None else give(weight))]
        for call in calls + [lambda: net.fit(*pair, epochs=1), lambda: net.evaluate(*pair)] * (weight is None):
            with pytest.raises(cg.Error) as error:
                call()
            yield repr(error.value)

    net = segmenter(loss=loss)
    assert list(errors(strided)) == list(errors(np.asarray))
