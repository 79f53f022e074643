"""Crops: what they hold, and that every device makes the same ones whether or not it holds the pages."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.data.collection import Collection, Contents, Pixels, Source
from cudnngraph.data.crops import Crops, NoiseLaw, Pages, View
from cudnngraph.data.feed import Feed
from cudnngraph.data.sampling import Sampler, Tickets
from cudnngraph.graph.cropping import FLIP_X, FLIP_Y, FLIP_Z, SWAP
from cudnngraph.runtime.handle import using
from tests.tasks.scenes import discs, folder_of, scene


def pages_of(arrays):
    return Pages(np.array([each.shape[1:] for each in arrays]), lambda image, window: arrays[image][:, *window])


def one_crop(page, size, view, origin=0, turn=0, mirrors=True, weight=None):
    tickets, origins = Tickets(np.array([0]), np.array([2**61 + 5]), None), np.broadcast_to(origin, (1, len(size)))
    crops = Crops(tickets, size, origins, np.array([turn]), view, View(view.planes), weight, mirrors)
    return crops.on_host(pages_of([np.asarray(page, np.float32)]))


def test_a_crop_is_cut_toned_and_turned():
    page = np.random.default_rng(0).normal(size=(3, 4, 7, 8))
    page[1, 1, 2, 3] = np.nan
    view = View(range(1, 3), gain=[2, 3], offset=[1, -1], slope=[0, 0, 0.5], limit=3)
    toned = page[1:, 1:3, 2:7, 1:6] * np.reshape([2, 3], (2, 1, 1, 1)) + np.reshape([1, -1], (2, 1, 1, 1))
    wanted = np.nan_to_num((toned + 0.5 * np.arange(5)).clip(-3, 3))
    for turn, turned in [
        (0, wanted),
        (FLIP_Z | FLIP_X, wanted[:, ::-1, :, ::-1]),
        (FLIP_Y | SWAP, wanted[:, :, ::-1].swapaxes(2, 3)),
    ]:
        np.testing.assert_allclose(one_crop(page, (2, 5, 5), view, (1, 2, 1), turn).x[0][0], turned, atol=1e-6)


def test_a_page_is_mirrored_or_its_edge_repeated():
    page = np.arange(6).reshape(1, 2, 3)
    mirrored, repeated = np.pad(page[0], ((0, 5), (0, 4)), "symmetric"), np.pad(page[0], ((2, 3), (0, 5)), "edge")
    assert np.array_equal(one_crop(page, (7, 7), View(range(1))).x[0][0, 0], mirrored)
    assert np.array_equal(one_crop(page, (7, 7), View(range(1)), (-2, 1), mirrors=False).x[0][0, 0], repeated[:, 1:])


def test_noise_follows_its_law():
    page = np.stack([np.zeros((200, 200))] * 2 + [np.full((200, 200), 3), np.ones((200, 200))])
    law = NoiseLaw((2, 0.5), np.array([[0.6, 0.8, 0]]), deviations=range(2, 4))
    first, second = noise = one_crop(page, (200, 200), View(range(2), noise=law)).x[0][0]
    assert noise.std(axis=(1, 2)) == pytest.approx([6, 0.5], rel=0.02) and abs(first.mean()) < 0.15
    assert np.mean((first / 6) ** 4) == pytest.approx(3, abs=0.15)
    pairs = (first[:, 1:], first[:, :-1]), (first[1:], first[:-1]), (first, second)
    assert [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs] == pytest.approx([0.48, 0, 0], abs=0.025)


def test_blind_spots_are_marked_and_take_any_neighbour_but_themselves():
    page, ones = np.indices((120, 120)), View(range(1), gain=0, offset=1, blind="mark", kind="weights")
    batch = one_crop(page, (120, 120), View(range(2), blind="hide"), turn=FLIP_X | SWAP, weight=ones)
    moves, marked = (batch.x[0] - batch.target[0])[0], batch.weight[0][0]
    assert np.array_equal(moves.any(axis=0), marked) and marked.mean() == pytest.approx(0.04, abs=0.005)
    assert set(zip(*moves.reshape(2, -1), strict=True)) == set(itertools.product(range(-2, 3), repeat=2))


def feed_of(handle, sizes, size, mirrors):
    """With every feature in use, and the same crops on the host."""
    random = np.random.default_rng(0)
    arrays = [random.integers(9, size=(5, *each)).astype(np.float32) for each in sizes]
    arrays[0][0, ..., 2] = np.nan
    pages, images = pages_of(arrays), np.arange(len(arrays))
    files = Collection([Source(Path(str(each))) for each in images], lambda _: Contents(Pixels(np.ones((1, 1, 1, 1)))))
    files.sizes = pages.sizes

    def describe(tickets):
        origins, turns = tickets.places(pages.sizes[tickets.images], size)
        tones = tickets.uniform("gain", 2), tickets.uniform("offset", 1), tickets.uniform("slope", 2, len(size))
        x = View(range(2), *tones, limit=7, noise=NoiseLaw((0.3, 0.1), [[1, 0, 0.5], [0, -1, 0]], range(2, 4)))
        weight = View(range(3, 4), blind="mark", kind="weights")
        views = replace(x, blind="hide"), View(range(4, 5), kind="labels"), weight
        return Crops(tickets, size, origins - (not mirrors), turns, *views, mirrors)

    sampler = Sampler(files, images[:-1], np.full(len(images) - 1, 3), seed=0)
    return Feed(handle, pages, sampler, describe), (describe(each).on_host(pages) for each in sampler.tickets(0, 5))


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize(
    ("sizes", "size", "mirrors"),
    [([(20, 13), (3, 30), (9, 9), (1, 1)], (9, 9), True), ([(5, 9, 9), (2, 4, 12), (1, 1, 1)], (3, 6, 7), False)],
)
def test_every_device_makes_the_host_s_crops(b, monkeypatch, held, sizes, size, mirrors):
    monkeypatch.setattr("cudnngraph.data.feed.UPLOAD_ELEMENTS", 700)
    if not held:
        monkeypatch.setattr(b.handle._backend, "room_for_data", lambda: 0)
    feed, on_host = feed_of(b.handle, sizes, size, mirrors)
    tensors = {"x": b.tensor((3, 2, *size)), "weight": b.tensor((3, *size))}
    tensors["target"] = b.tensor(cg.TensorDescriptor((3, *size), dtype="int32"))
    next(on_host)
    made = []
    for batch in itertools.islice(feed.batches(start=5, count=5, own=range(1, 4)), 5):
        with using(b.handle) as backend:
            batch.make(tensors.get)
            made.append({role: backend.read_later(tensor._memory) for role, tensor in tensors.items()})
    for reads, wanted in zip(made, on_host, strict=False):  # only now, so that a copy that overtakes too much shows
        for role, read in reads.items():
            got = read().view(tensors[role].dtype).reshape(tensors[role].shape)
            np.testing.assert_allclose(got, getattr(wanted, role)[0][1:4], atol=2e-6)
    assert np.array_equal(batch.x[0], wanted.x[0][1:4]) and bool(feed._held) == held


@pytest.mark.usefixtures("quick")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["segment", "denoise"])
def test_a_task_learns_the_same_from_pages_that_do_not_fit(succeed, monkeypatch, tmp_path, task):
    """Hot pixels and the noise's deviations go by their neighbours, which a crop's own pixels may not hold."""
    images = np.array([scene(seed, (64, 48), 0.1) for seed in range(6)])
    images[:, 20, 20:23:2], images[:, 40, 30] = 1000, np.nan
    masks = folder_of(tmp_path / "masks", (discs(seed, (64, 48)) * 1.0 for seed in range(6)))
    options = ("--targets", masks) if task == "segment" else ("--self-supervised",)
    train = "train", task, folder_of(tmp_path / "images", images, ".tif", dtype="float32"), *options, "--steps", 12
    succeed(*train, "--out", tmp_path / "held")
    monkeypatch.setattr("cudnngraph.backends.host.MOST_DATA_BYTES", 0)
    succeed(*train, "--out", tmp_path / "sent")
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("held", "sent")}) == 1
