"""Shares, devices and failure, with no network."""

import itertools
import sys
import threading
import types

import pytest

import cudnngraph as cg
from cudnngraph.training import ranks
from cudnngraph.training.ranks import Ranks, world
from tests import simulated_gpu
from tests.distributed.threads import Communicator, Job, on_ranks, outcomes
from tests.networks import run_python


def shares(size, count, least=1):
    return [Ranks(Communicator(Job(size), rank)).share(count, least) for rank in range(size)]


def test_shares_cover_the_samples_in_order_and_evenly():
    for size, count, least in itertools.product(range(1, 6), range(14), (1, 2)):
        parts = shares(size, count, least)
        assert list(itertools.chain(*parts)) == list(range(count))
        sizes = [len(part) for part in parts if part] or [0]
        assert max(sizes) - min(sizes) <= 1
        assert min(sizes) >= min(least, count)
    assert shares(2, 5) == [range(3), range(3, 5)]
    assert list(map(len, shares(4, 2))) == [1, 1, 0, 0]
    assert list(map(len, shares(4, 5, least=2))) == [3, 2, 0, 0]


def test_values_go_round():
    def work(communicator):
        here = Ranks(communicator)
        return here.from_first(f"from {here.rank}"), here.gather(here.rank**2)

    assert on_ranks(3, work) == [("from 0", [0, 1, 4])] * 3


def test_one_process_needs_no_mpi():
    code = """
        net = ready(autoencoder(cg.Builder("reference")))
        net.fit(noise(*DIMS), noise(*DIMS), epochs=1)
        print("mpi4py" in sys.modules)
    """
    assert run_python(code) == "False"


@pytest.mark.parametrize("communicator", [True, "world", 2])
def test_what_is_no_communicator_is_refused(communicator):
    with pytest.raises(cg.ArgumentError, match=r"MPI\.COMM_WORLD"):
        Ranks(communicator)


def test_without_mpi4py_the_install_line_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(cg.UnsupportedError, match=r'pip install "\.\[mpi\]"'):
        world()


def test_the_launcher_of_another_mpi_is_noticed(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", types.SimpleNamespace(COMM_WORLD=Communicator(Job(1), 0)))
    for name in ranks.LAUNCHED_SIZES:
        monkeypatch.delenv(name, raising=False)
    assert world().size == 1
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    with pytest.raises(cg.DeviceError, match="is 4, but MPI sees one process"):
        world()


def handles(monkeypatch, device, places):
    """Of ranks that run at these (machine, cores)."""
    here = threading.local()
    monkeypatch.setattr(ranks.platform, "node", lambda: here.place[0])
    monkeypatch.setattr(ranks, "allowed_cores", lambda: set(here.place[1]))
    monkeypatch.setattr(ranks, "usable_cores", lambda: len(here.place[1]))

    def work(communicator):
        here.place = places[communicator.Get_rank()]
        return Ranks(communicator).handle(device)

    return on_ranks(len(places), work)


@pytest.mark.parametrize(
    ("places", "threads"),
    [
        ([("a", range(8)), ("a", range(8)), ("b", range(8))], [4, 4, 8]),
        ([("a", range(4)), ("a", range(4, 8))], [4, 4]),
        ([("a", range(2))] * 3, [1, 1, 1]),
    ],
    ids=["free", "bound by the launcher", "crowded"],
)
def test_each_rank_takes_its_share_of_the_cores(monkeypatch, places, threads):
    assert [each._backend._threads for each in handles(monkeypatch, "cpu", places)] == threads


@pytest.mark.simulated_gpu
@simulated_gpu.needs_simulator
@pytest.mark.parametrize(("device", "wanted"), [("auto", "0010"), ("CUDA", "0010"), ("cuda:1", "1111")])
def test_the_ranks_of_a_machine_take_its_gpus_in_turn(monkeypatch, device, wanted):
    with simulated_gpu.simulate(device_count=2):
        found = handles(monkeypatch, device, [(machine, [0]) for machine in "abaa"])
    assert [each.device for each in found] == [f"cuda:{index}" for index in wanted]


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (cg.ShapeError("too wide"), "rank 1: too wide\n"),
        (KeyError("oops"), "rank 1: Traceback"),
        (SystemExit(3), "SystemExit: 3"),
    ],
)
def test_an_exception_is_told_with_its_rank_and_aborts_the_job(capsys, error, told):
    def work(communicator):
        with Ranks(communicator).failing_together():
            if communicator.Get_rank() == 1:
                raise error

    job, _ = outcomes(2, work)
    assert job.status == 1
    assert told in capsys.readouterr().err


def test_alone_an_exception_just_passes(capsys):
    job = Job(1)
    with pytest.raises(KeyError), Ranks(Communicator(job, 0)).failing_together():
        raise KeyError
    assert (job.status, capsys.readouterr().err) == (None, "")
