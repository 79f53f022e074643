"""Under a real launcher."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

import cudnngraph as cg
from tests.distributed.launch import run_ranks
from tests.networks import DIMS, autoencoder, ready, weights
from tests.numerics import assert_all_close, assert_same_bits, noise

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PRELUDE = """
import os, sys
from mpi4py import MPI
from cudnngraph.training.ranks import world
from tests.networks import *
ranks = world()
images = noise(9, *DIMS[1:])
net = ready(autoencoder(cg.Builder(ranks.handle("cpu"), seed=ranks.rank)), cg.SGD(0.02, momentum=0.9))
"""


def run(code, *arguments, count=2):
    return run_ranks(count, ["-c", PRELUDE + textwrap.dedent(code), *arguments], cwd=ROOT)


def test_two_ranks_give_the_weights_and_figures_of_one_process(tmp_path):
    code = """
        five = images[:5], images[:5]
        history = net.fit(images, images, epochs=2, metrics=["psnr"], validation=five, communicator=MPI.COMM_WORLD)
        np.savez(f"{sys.argv[1]}/{ranks.rank}.npz", **weights(net), **history)
    """
    job = run(code, tmp_path)
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("epoch 2/2") == 1
    first, second = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in range(2))
    images, net = noise(9, *DIMS[1:]), ready(autoencoder(cg.Builder("cpu", seed=0)), cg.SGD(0.02, momentum=0.9))
    history = net.fit(images, images, epochs=2, metrics=["psnr"], validation=(images[:5], images[:5]))
    assert_same_bits(second, first)
    assert_all_close(first, weights(net) | history, 1e-5)


@pytest.mark.parametrize(
    ("rank", "fault", "told"),
    [
        (1, "1 / 0", "(?s)rank 1: Traceback.*ZeroDivisionError"),
        (0, "net.value('absent')", 'rank 0: network: there is no value "absent"'),
        (1, "os.kill(os.getpid(), 9)", None),
    ],
    ids=["exception", "library error", "killed"],
)
def test_a_rank_that_fails_ends_the_job(rank, fault, told):
    code = f"""
        def augment(x, target):
            if ranks.rank == {rank}:
                {fault}
            return x, target

        net.fit(images, images, epochs=1, augment=augment, communicator=MPI.COMM_WORLD)
        print("finished")
    """
    job = run(code)
    assert "finished" not in job.stdout
    assert (job.returncode == 1 and re.search(told, job.stderr)) if told else job.returncode != 0, job.stderr


def test_the_manual_runs(tmp_path):
    (code,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/distributed.md").read_text("utf-8"), re.M | re.S)
    job = run_ranks(2, ["-m", "mpi4py", "-c", code], cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("epoch 2/2") == 1
    assert (tmp_path / "denoiser.safetensors").exists()
