"""How near two results must be."""

import numpy as np

# For a whole network, as a share of the largest magnitude in the right answer.
BOUNDS = {"float64": 1e-10, "float32": 1e-4}


def error(got, wanted) -> float:
    """The largest difference over the largest magnitude, so that one wrong element shows."""
    got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
    assert got.shape == wanted.shape
    share = np.abs(got - wanted).max() / max(np.abs(wanted).max(), 1e-30)
    return float(share) if np.isfinite(share) else float("inf")


def assert_close(got, wanted, bound=1e-5):
    assert error(got, wanted) <= bound


def assert_all_close(got: dict, wanted: dict, bound: float) -> float:
    """Compares arrays by name, and gives the worst error."""
    assert got.keys() == wanted.keys()
    errors = {name: error(got[name], wanted[name]) for name in wanted}
    assert {name: each for name, each in errors.items() if each > bound} == {}
    return max(errors.values())


def assert_same_bits(got: dict, wanted: dict):
    assert got.keys() == wanted.keys()
    assert [name for name in wanted if got[name].tobytes() != wanted[name].tobytes()] == []


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)
