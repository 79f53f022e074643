import numpy as np
import pytest

from cudnngraph.data import warps
from cudnngraph.data.crops import Crops, Pages, View
from cudnngraph.data.sampling import Tickets

SIZE = (20, 40, 48)
WHOLE = tuple(slice(0, side) for side in SIZE)


def warped(planes, pixel=(1, 1, 1), fine=(True,) * 3):
    planes = np.array(planes, np.float32)
    return warps.Warps(Pages(np.array([SIZE]), lambda _, window: planes[:, *window]), len(planes), pixel, fine)


def ball(centre, radius, pixel=(1, 1, 1)):
    return np.linalg.norm((np.moveaxis(np.indices(SIZE), 0, -1) - centre) * pixel, axis=-1) < radius


def test_labels_stay_on_their_pixels_and_are_never_blended():
    inside = ball((10, 12, 30), 7)
    pages = warped([inside, 2 * inside]).pages
    np.testing.assert_array_equal(pages.planes(0, WHOLE), [inside, 2 * inside])
    for page in range(1, pages.copies):
        pixels, labels = pages.planes(page, WHOLE)
        assert pixels.dtype == np.float32 and (labels != 2 * inside).any()
        clear = abs(pixels - 0.5) > 1e-4
        np.testing.assert_array_equal(labels[clear], 2 * (pixels > 0.5)[clear])


def test_a_window_is_a_part_of_the_whole(monkeypatch):
    random = np.random.default_rng(0)
    pages = warped([random.random(SIZE), random.integers(3, size=SIZE)]).pages
    whole, window = pages.planes(3, WHOLE), (slice(5, 20), slice(0, 9), slice(17, 18))
    monkeypatch.setattr(warps, "SLAB", 20)
    np.testing.assert_array_equal(pages.planes(3, window), whole[:, *window])


def test_a_ball_stays_round_in_space_and_a_coarse_axis_is_left_alone():
    inside = ball((9.5, 19.5, 23.5), 9, pixel := (1.8, 1, 0.6))
    labels = warped([inside, inside], pixel).pages.planes(5, WHOLE)[1]
    spreads = np.linalg.eigvalsh(np.cov((np.argwhere(labels) * pixel).T)) ** 0.5
    assert spreads.max() / spreads.min() < 1.25
    depth = np.indices(SIZE)[0]
    planes = warped([depth, depth], (4, 1, 1), (False, True, True)).pages.planes(5, WHOLE)
    np.testing.assert_allclose(planes, [depth, depth], atol=1e-5)


def test_a_moved_crop_shows_the_same_thing():
    spot = ball((10, 8, 39), 2)
    made, count = warped([spot, spot]), 40
    tickets = Tickets(np.zeros(count, int), np.arange(count), np.full((count, 3), -1))
    origins, labels = np.tile([8, 6, 37], (count, 1)), View(range(1, 2), kind="labels")
    crops = Crops(tickets, (5, 5, 5), origins, np.zeros(count, int), View(range(1)), labels)
    moved = made.moved(crops, where := np.arange(count) >= 5)
    assert not moved.tickets.images[~where].any() and len(set(moved.tickets.images)) > 8
    np.testing.assert_array_equal(moved.origins[~where], origins[~where])
    assert moved.on_host(made.pages).target[0][:, 2, 2, 2].all()


@pytest.mark.parametrize(("elements", "copies"), [(100, 1), (3 * 2 * 20 * 40 * 48, 3), (10**9, 16)])
def test_the_copies_fit_their_memory(elements, copies, monkeypatch):
    monkeypatch.setattr(warps, "MOST_ELEMENTS", elements)
    assert len(warped(np.zeros((2, *SIZE))).pages.sizes) == copies
