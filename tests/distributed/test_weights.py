"""Several ranks give one process's weights and figures, to rounding, and one another's to the bit."""

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.cpu import slices
from tests import simulated_gpu
from tests.cuda.test_float16 import learned, loss_scale, normalised_network
from tests.distributed.threads import on_ranks, outcomes
from tests.networks import DIMS, autoencoder, ready, regularised, weights
from tests.numerics import assert_all_close, assert_close, assert_same_bits, noise

pytestmark = pytest.mark.slow_if_simulated

IMAGES = noise(9, *DIMS[1:])
LABELS = np.random.default_rng(0).integers(2, size=(9, *DIMS[2:]))
PIXEL_WEIGHTS = np.abs(noise(9, *DIMS[2:], seed=2)) * np.arange(9)[:, None, None]
IGNORED = np.where(np.isin(np.arange(9), [0, 1, 4, 5, 6, 7])[:, None, None] | (IMAGES[:, 0] > 1), 255, LABELS)


def builder(device, **flags):
    return cg.Builder(cg.Handle(device, threads=1), **{"seed": 0, "math": "strict"} | flags)


def small(b, loss="mse", outputs=1):
    x = b.input(DIMS)
    h = b.activation("tanh")(b.conv(3, 3, padding=1, name="body")(x))
    ys = [b.conv(2, 1)(h) for _ in range(outputs)]
    return cg.Network(x, ys if outputs > 1 else ys[0], loss=loss)


def assert_as_one_process(size, make, *data, **options):
    def work(communicator):
        net = make()
        history = net.fit(*data, **{"epochs": 2, "communicator": communicator} | options)
        return weights(net) | {f"figure {name}": np.array(values) for name, values in history.items()}

    first, *others = on_ranks(size, work)
    for each in others:
        assert_same_bits(each, first)
    assert_all_close(first, work(None), 1e-5)


def in_fours(*arrays):
    """Nine samples as batches of 4, 4 and 1."""

    def cut(each, start):
        if isinstance(each, list):
            return [cut(part, start) for part in each]
        return None if each is None else each[start : start + 4]

    return [tuple(cut(each, start) for each in arrays) for start in range(0, 9, 4)]


@pytest.mark.parametrize(("size", "batch"), [(2, 5), (3, 2)], ids=["uneven", "empty shares"])
def test_an_autoencoder(device, size, batch):
    def make():
        return ready(autoencoder(builder(device)), cg.SGD(0.02, momentum=0.9))

    assert_as_one_process(size, make, IMAGES, IMAGES, batch=batch, metrics=["psnr"])


@pytest.mark.parametrize(
    "optimizer",
    [
        cg.SGD(0.1, l1=0.01, l2=0.1),
        cg.SGD(0.5, clip_norm=0.1),
        cg.Adam(cg.Cosine(0.01, 5)),
        cg.RMSProp(lambda step: 0.01 / (1 + step)),
    ],
    ids=["decay", "clipping", "schedule", "lambda"],
)
def test_optimizers(optimizer):
    assert_as_one_process(2, lambda: ready(small(builder("cpu")), optimizer), IMAGES, IMAGES, batch=5)


@pytest.mark.parametrize(
    ("loss", "arrays"),
    [
        (cg.CrossEntropy(ignore=255), (IGNORED,)),  # the first batch has an ignored share; the second is all ignored
        (cg.CrossEntropy(weights=(1, 9)), (LABELS,)),
        ("l1", (IMAGES, PIXEL_WEIGHTS)),
    ],
    ids=["ignored labels", "class weights", "pixel weights"],
)
def test_samples_that_count_unequally(device, loss, arrays):
    def make():
        return ready(small(builder(device), loss), cg.SGD(0.1, l2=0.01))

    assert_as_one_process(2, make, in_fours(IMAGES, *arrays))


def test_several_losses_each_with_weights_of_its_own(device):
    def make():
        return ready(small(builder(device), ["mse", None, cg.CrossEntropy(ignore=255)], outputs=3), cg.SGD(0.1))

    assert_as_one_process(2, make, in_fours(IMAGES, [IMAGES, None, IGNORED], [PIXEL_WEIGHTS, None, None]))


def test_a_custom_loss():
    class Quartic:
        def forward(self, y, target):
            return np.mean((y - target) ** 4)

        def backward(self, y, target):
            return 4 * (y - target) ** 3 / y.size

    assert_as_one_process(2, lambda: ready(small(builder("cpu"), Quartic()), cg.SGD(0.01)), IMAGES, IMAGES, batch=5)


def test_frozen_layers_keep_their_bits(device):
    def make():
        net = ready(autoencoder(builder(device)), cg.SGD(0.02, l2=0.1))
        net.freeze("encoder.1", "decoder.0")
        return net

    def work(communicator):
        net = make()
        net.fit(IMAGES, IMAGES, epochs=1, communicator=communicator)
        return weights(net)

    before, after = weights(make()), on_ranks(2, work)[1]
    unchanged = {name.rpartition(".")[0] for name in before if np.array_equal(before[name], after[name])}
    assert unchanged == {"encoder.1", "decoder.0"}
    assert_all_close(after, work(None), 1e-5)


@pytest.mark.parametrize("flags", [{"layout": "CHWN"}, {"layout": "NHWC"}, {"dtype": "float64"}], ids=str)
def test_layouts_and_double_precision(flags):
    layout = cg.Layout(flags.get("layout", "NCHW"))
    images = IMAGES.transpose(layout.axes(4))

    def make():
        return ready(autoencoder(builder("cpu", **flags), layout.from_nchw(DIMS)), cg.SGD(0.02))

    assert_as_one_process(2, make, images, images, validation=(images, images))


@pytest.mark.parametrize("as_batches", [False, True])
@pytest.mark.parametrize(("size", "count"), [(2, 5), (3, 1)])
def test_validation_gives_the_same_metric_as_on_one_rank(size, count, as_batches):
    x, labels = IMAGES[-count:], IGNORED[-count:]
    validation = [(x[start : start + 2], labels[start : start + 2]) for start in range(0, count, 2)]

    def make():
        return ready(small(builder("cpu"), cg.CrossEntropy(ignore=255)), cg.SGD(0.1))

    options = {"metrics": ["accuracy"], "validation": validation if as_batches else (x, labels)}
    assert_as_one_process(size, make, IMAGES, LABELS, **options)


def test_a_share_of_the_planned_size_runs_the_tuned_schedule(monkeypatch):
    monkeypatch.setattr(slices, "LEAST_ARENA_BYTES", 0)
    monkeypatch.setattr(slices, "LEAST_FLOPS_PER_WEIGHT", 0)
    monkeypatch.setattr(slices, "CACHE_BYTES", (0,))
    sliced, launches = [], slices.Slicing.launches

    def make():
        net = autoencoder(builder("cpu"))
        net.init_hidden_layers(cg.SGD(0.02))
        net.init_workspace(search="heuristic", pin={("network", "train_step"): "slices of 1"})
        return net

    nets = [make() for _ in range(3)]
    monkeypatch.setattr(
        slices.Slicing, "launches", lambda self, *rest: sliced.append(self.count) or launches(self, *rest)
    )
    assert_as_one_process(2, nets.pop, IMAGES[:8], IMAGES[:8], batch=8)
    assert sorted(sliced) == [4, 4, 8]  # each rank's share, and one process's batch


def test_a_step_is_one_sum():
    def work(communicator):
        ready(regularised(builder("cpu"))).fit(IMAGES[:8], IMAGES[:8], epochs=1, communicator=communicator)

    job, _ = outcomes(2, work)
    assert (job.status, len(job.sums)) == (None, 2)


@pytest.mark.simulated_gpu
@simulated_gpu.needs_simulator
def test_on_a_gpu_a_step_is_two_graphs_and_allocates_nothing():
    with simulated_gpu.simulate() as gpu:

        def work(communicator):
            net = ready(autoencoder(builder("cuda")))

            def batches():
                for step in range(5):
                    communicator.allgather(None)
                    if step == 2 and communicator.Get_rank() == 0:
                        gpu.reset_counts()
                    communicator.allgather(None)
                    yield IMAGES[:8], IMAGES[:8]

            net.fit(batches(), epochs=1, communicator=communicator)

        on_ranks(2, work)
        assert (gpu.counts.graph_launches, gpu.counts.allocations, gpu.counts.pinned_allocations) == (2 * 3 * 2, 0, 0)


# Where ranks differ from one process


def test_batch_norm_is_per_share_and_its_running_statistics_are_the_mean(device):
    def work(communicator):
        b = builder(device)
        x = b.input(DIMS)
        net = ready(cg.Network(x, b.batch_norm(momentum=1)(x), loss="mse"))
        net.fit(IMAGES[:5], IMAGES[:5], epochs=1, batch=5, shuffle=False, communicator=communicator)
        return weights(net)

    first, second = on_ranks(2, work)
    assert_same_bits(second, first)
    variances = [part.var(axis=(0, 2, 3), ddof=1) for part in (IMAGES[:3], IMAGES[3:5])]
    assert_close(first["batch_norm.running_mean"], IMAGES[:5].mean(axis=(0, 2, 3)))
    assert_close(first["batch_norm.running_var"], np.average(variances, axis=0, weights=[3, 2]))


@pytest.mark.parametrize("data", [(IMAGES[:3], IMAGES[:3, :, 0, 0]), ([(IMAGES[:3], IMAGES[:3, :, 0, 0])],)])
def test_no_share_is_a_single_value_for_batch_norm(data):
    def make():
        b = builder("cpu")
        x = b.input(DIMS)
        return ready(cg.Network(x, b.batch_norm()(b.reshape((2,))(b.global_pool()(x))), loss="mse"), cg.SGD(0.1))

    assert_as_one_process(2, make, *data)


def test_dropout_and_augment_repeat_on_no_rank_and_in_no_step(device):
    ones = np.ones((4, 64))

    def work(communicator):
        b, seen = builder(device), []
        x = b.input((2, 64))
        net = ready(cg.Network(x, b.dropout(0.5)(x), loss="mse"))

        def augment(x, target, rng):
            seen.append(rng.random())
            return x, target

        def mask(y, target):
            seen.extend(sample.tobytes() for sample in y)
            return 0

        net.fit(ones, ones, epochs=2, batch=4, augment=augment, metrics=[mask], communicator=communicator)
        return seen

    first, second = on_ranks(2, work)
    assert len({*first, *second}) == 2 * 2 * 3


# Steps that go wrong on one rank


def test_a_loss_that_is_not_finite_on_one_rank_skips_the_step_on_all(device):
    spoiled = IMAGES[:4].copy()
    spoiled[3] = np.nan

    def work(communicator, batches):
        net = ready(regularised(builder(device)))
        history = net.fit([(x, IMAGES[:4]) for x in batches], epochs=1, communicator=communicator)
        return learned(net) | {"loss": np.array(history["loss"])}

    with pytest.warns(UserWarning, match='1 steps were skipped.*the input "input" on rank 1') as warned:
        found = on_ranks(2, lambda communicator: work(communicator, [IMAGES[:4], spoiled]))
    assert len(warned) == 1
    for each, wanted in zip(found, on_ranks(2, lambda communicator: work(communicator, [IMAGES[:4]])), strict=True):
        assert_same_bits(each, wanted)


def test_an_overflow_of_float16_on_one_rank_skips_the_step_on_all(cuda_device):
    x, target = noise(4, 2, 6, 6), noise(4, 2, 4, 4)
    target[3] *= 1e6

    def work(communicator):
        net = normalised_network(cuda_device)
        loss_scale(net).copy_from([64, 0])
        before = learned(net)
        assert np.isfinite(net.fit([(x, target)], epochs=1, communicator=communicator)["loss"][0])
        assert_same_bits(learned(net), before)
        return loss_scale(net).numpy().tolist()

    assert on_ranks(2, work) == [[32, 0]] * 2
