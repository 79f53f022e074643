"""Ranks as threads, with as much of an mpi4py communicator as the library uses."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

HANG_SECONDS = 300


class Job:
    def __init__(self, size):
        self.barrier = threading.Barrier(size, timeout=HANG_SECONDS)
        self.posts = [None] * size
        self.status = None
        self.sums = []  # the size of each


class Communicator:
    def __init__(self, job, rank):
        self.job, self._rank = job, rank

    def Get_rank(self):
        return self._rank

    def Get_size(self):
        return len(self.job.posts)

    def allgather(self, value):
        return self._swap("allgather", value)

    def bcast(self, value, root):
        return self._swap("bcast", value)[root]

    def Allreduce(self, own, total):
        total[:] = np.sum(self._swap(f"Allreduce of {own.size} {own.dtype}", own), axis=0)
        if not self._rank:
            self.job.sums.append(own.size)

    def Abort(self, status):
        self.job.status = status
        self.job.barrier.abort()

    def _swap(self, call, value):
        job = self.job
        job.posts[self._rank] = pickle.dumps((call, value))
        job.barrier.wait()
        calls, values = zip(*map(pickle.loads, job.posts), strict=True)
        job.barrier.wait()
        assert set(calls) == {call}, f"the ranks are out of step, and MPI would hang: {calls}"
        return list(values)


def outcomes(size, work):
    """The job, and a finished future of `work(communicator)` for each rank."""
    job = Job(size)

    def run(rank):
        try:
            return work(Communicator(job, rank))
        except BaseException:
            job.barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        return job, [pool.submit(run, rank) for rank in range(size)]


def on_ranks(size, work):
    """What `work(communicator)` returns on each rank."""
    _, futures = outcomes(size, work)
    futures_by_blame = sorted(futures, key=lambda each: isinstance(each.exception(), threading.BrokenBarrierError))
    for each in futures_by_blame:
        each.result()
    return [each.result() for each in futures]
