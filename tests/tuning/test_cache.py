"""The tuning cache saves time, and nothing that happens to it stops training."""

import json

import pytest

import cudnngraph as cg
from cudnngraph.runtime.tuning import cache, tuner
from tests.networks import DIMS, run_python, start_python
from tests.tuning.scripted import USUAL, column, one_conv, scripted

TUNE_ON_CPU = """
    net = autoencoder(cg.Builder(cg.Handle("cpu", threads=int(sys.argv[1]))))
    net.init_hidden_layers()
    if sys.argv[2:]:
        net.builder.handle._backend.time = None
    report = net.init_workspace()
    assert float(net.train_step(noise(*DIMS), noise(*DIMS))) > 0
    print(*{choice.source for choice in report.choices}, *(choice.algorithm for choice in report.choices))
"""


def sources(b=None, dims=DIMS, layer=None, **options):
    return set(column(one_conv(b or scripted()[0], dims, **layer or {}).init_workspace(**options), "source"))


def entries(folder):
    return list(folder.rglob("*.json"))


def test_a_second_process_times_nothing():
    first = run_python(TUNE_ON_CPU, 1)
    assert first.startswith("measured ")
    assert run_python(TUNE_ON_CPU, 1, "without a clock") == first.replace("measured", "cached")


def test_several_processes_may_write_at_once(cache_folder):
    for process in [start_python(TUNE_ON_CPU, 1) for _ in range(3)]:
        process.communicate()
        assert process.returncode == 0
    assert [json.loads(path.read_text())["candidates"] != [] for path in entries(cache_folder)] == [True] * 8
    assert run_python(TUNE_ON_CPU, 1, "without a clock").startswith("cached ")


def test_a_cached_choice_keeps_its_ranking_whatever_the_layers_name():
    first, second = (one_conv(scripted()[0], name=name).init_workspace() for name in ("a", "b"))
    assert (column(second, "candidates"), set(column(second, "source"))) == (column(first, "candidates"), {"cached"})


@pytest.mark.parametrize(
    "other",
    [
        lambda: sources(scripted(dtype="float64")[0]),
        lambda: sources(scripted(math="strict")[0]),
        lambda: sources(scripted(deterministic=True)[0]),
        lambda: sources(limit="2MiB"),
        lambda: sources(dims=(3, *DIMS[1:])),
        lambda: sources(layer={"groups": 2}),
        lambda: sources(scripted(USUAL[:1])[0]),
        lambda: sources(cache=False),
    ],
    ids=["dtype", "math", "deterministic", "limit", "batch", "groups", "winner gone", "cache off"],
)
def test_another_problem_does_not_reuse_the_winner(other):
    assert (sources(), sources()) == ({"measured"}, {"cached"})
    assert "cached" not in other()


def test_another_version_or_device_does_not_reuse_the_winner(monkeypatch):
    sources()
    b, backend = scripted()
    backend.fingerprint = "another device"
    assert sources(b) == {"measured"}
    monkeypatch.setattr(tuner, "VERSION", "99.0")
    assert sources() == {"measured"}


def test_another_thread_count_does_not_reuse_the_winner():
    found = [sources(cg.Builder(cg.Handle("cpu", threads=threads))) for threads in (1, 2, 1)]
    assert found == [{"measured"}, {"measured"}, {"cached"}]


def test_without_the_cache_nothing_is_written(cache_folder):
    sources(cache=False)
    assert not cache_folder.exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw: raw[: len(raw) // 2],
        lambda raw: b"",
        lambda raw: b"\xff\0" * 50,
        lambda raw: b"[" * 100_000,
        lambda raw: b"[]",
        lambda raw: raw.replace(b'"roomy"', b'"unheard of"'),
        lambda raw: raw.replace(b"0.001", b'"soon"'),
        lambda raw: raw.replace(b'"key": "', b'"key": "other '),
    ],
)
def test_a_damaged_entry_is_tuned_again_and_mended(cache_folder, damage):
    sources()
    for path in entries(cache_folder):
        path.write_bytes(damage(path.read_bytes()))
    assert (sources(), sources()) == ({"measured"}, {"cached"})


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(path, *arguments, **options):
        raise PermissionError(13, "Permission denied")

    sources()
    monkeypatch.setattr(cache, "write_atomically", refuse)  # permissions would not stop root
    assert (sources(), sources(limit=0)) == ({"cached"}, {"measured"})


def test_a_cache_that_cannot_be_made_is_reported(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUDNNGRAPH_CACHE_DIR", str(tmp_path / "file"))
    assert "Set CUDNNGRAPH_CACHE_DIR" in str(one_conv(scripted()[0]).init_workspace())


def test_the_cache_is_bounded(cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 5)
    for batch in (1, 2, 3):
        sources(dims=(batch, *DIMS[1:]))
    assert len(entries(cache_folder)) == 5


def test_by_default_it_is_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDNNGRAPH_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sources()
    assert len(entries(tmp_path / "cudnngraph")) == 3
