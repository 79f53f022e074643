"""The split, the order of the samples, and a collection larger than its cache."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.data import collection
from cudnngraph.data.collection import Collection, Contents, Pixels, Source
from cudnngraph.data.sampling import Sampler, Tickets, split


def listed(tickets):
    return list(zip(tickets.images, tickets.seeds, strict=True))


@pytest.fixture
def large(monkeypatch):
    """Forty files, of which nine fit; and how often each has been read."""
    monkeypatch.setattr(collection, "CACHE_BYTES", 9 * 100)
    reads = Counter()

    def read(source):
        reads[source.path] += 1
        return Contents(Pixels(np.full((1, 1, 10, 10), int(source.path.name), np.uint8)))

    files = Collection([Source(Path(str(index))) for index in range(40)], read)
    reads.clear()
    return files, reads


def test_a_large_collection_is_read_once_an_epoch_in_bounded_memory(large):
    files, reads = large
    sampler, seen = Sampler(files, np.arange(40), np.full(40, 5), seed=0), Counter()
    for image in next(sampler.tickets(0, sampler.epoch_size)).images:
        seen[int(files[image].images.pages[0, 0, 0, 0])] += 1
        assert len(files._cache) <= 9
    assert seen == dict.fromkeys(range(40), 5) and max(reads.values()) == 1 and len(reads) >= 31


@pytest.mark.parametrize("start", [1, 37, 200, 333])
def test_samples_can_be_taken_up_anywhere(large, start):
    sampler = Sampler(large[0], np.arange(40), np.full(40, 5), seed=0)
    whole = listed(next(sampler.tickets(0, 500)))
    assert listed(Tickets.joined(list(itertools.islice(sampler.tickets(start, 7), 72))))[: 500 - start] == whole[start:]
    assert whole[:200] != whole[200:400]


def test_a_file_that_changes_during_the_run_is_an_error(large):
    files, _ = large
    files._read = lambda source: Contents(Pixels(np.ones((1, 1, 3, 3), np.uint8)))
    with pytest.raises(cg.FileError, match="0 changed"):
        files[0]


@pytest.mark.parametrize("seed", range(5))
def test_the_split_shares_no_image_and_leaves_every_class_one(seed):
    groups = np.array([*range(1, 51), *[0] * 50])
    training, validation = split(groups[:, None], seed)
    assert sorted([*training, *validation]) == list(range(100)) and len(validation) == 5
    assert set(groups[training]) == set(groups)


@pytest.mark.parametrize(("size", "count"), [((4, 4), 2 * 3 * 8), ((4, 5), 2 * 2 * 4), ((2, 4, 4), 3 * 2 * 3 * 16)])
def test_crops_reach_every_place_and_turn(size, count):
    seeds, rank = np.random.default_rng(0).integers(2**62, size=9000), len(size)
    tickets = Tickets(np.zeros_like(seeds), seeds, np.full((9000, rank), -1))
    origins, turns = tickets.places(np.tile((4, 5, 6)[-rank:], (9000, 1)), size)
    assert len(np.unique(np.column_stack([origins, turns]), axis=0)) == count


def test_the_log_callback(tmp_path):
    b = cg.Builder("reference", seed=0)
    x, data = b.input((2, 1, 4, 4)), np.ones((4, 1, 4, 4))
    net = cg.Network(x, b.conv(1, 1)(x), loss="mse")
    history = net.fit(data, data, epochs=2, callbacks=[cg.CsvLog(tmp_path / "log.csv")])
    table = np.genfromtxt(tmp_path / "log.csv", delimiter=",", names=True)
    assert table["epoch"].tolist() == [1, 2] and table["loss"] == pytest.approx(history["loss"])


def test_large_images_that_do_not_fit_all_get_their_turn(large):
    sampler = Sampler(large[0], np.arange(40), np.full(40, 10_000), seed=0)
    assert len(set(next(sampler.tickets(0, 40 * 256)).images)) == 40
    assert len(set(sampler.spread(30).images)) == 30
