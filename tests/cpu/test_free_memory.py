import pytest

from cudnngraph.backends.host import cgroup_room


@pytest.mark.parametrize(
    ("files", "room"),
    [
        ({"memory.max": "1000\n", "memory.stat": "anon 300\nfile 600\n"}, 700),
        ({"memory/memory.limit_in_bytes": "1000\n", "memory/memory.stat": "cache 600\ntotal_rss 100\n"}, 900),
        ({"memory.max": "max\n", "memory.stat": "anon 300\n"}, 2**62),
        ({}, 2**62),
    ],
)
def test_a_container_has_its_limit_less_what_it_holds(tmp_path, files, room):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cgroup_room(tmp_path) == room
