import pytest

from cudnngraph.tasks import classify, instances, pictures, restore, segment, self_supervised
from cudnngraph.tasks.job import Recipe
from tests.cli.conftest import command  # noqa: F401


@pytest.fixture
def quick(monkeypatch):
    """Tiny networks, and no time spent drawing."""
    tiny = (Recipe(0, 0, (8, 8), (0, 1), rate=1e-2, batch=4, side=16),)
    for job in (
        restore.DenoisePairs,
        self_supervised.DenoiseAlone,
        restore.Autoencode,
        segment.Segment,
        instances.Instances,
    ):
        monkeypatch.setattr(job, "recipes", tiny)
        monkeypatch.setattr(job, "volume_recipes", (Recipe(0, 0, (8, 8), (0, 1), rate=1e-2, batch=2, side=8),))
        monkeypatch.setattr(job, "validation_samples", 4)
    monkeypatch.setattr(self_supervised.DenoiseAlone, "blind_recipes", tiny)
    monkeypatch.setattr(classify.Classify, "recipes", (Recipe(0, 0, (8, 8), (1, 1), rate=1e-2, batch=8),))
    monkeypatch.setattr(pictures, "curves", lambda *_: b"")
    monkeypatch.setattr(pictures, "sheet", lambda *_: b"")
    monkeypatch.setattr("cudnngraph.tasks.budget.LEAST_CHECKPOINTS", 2)


@pytest.fixture
def succeed(command):  # noqa: F811
    """Runs a command on the cpu that must succeed, and gives what it printed."""

    def run(*arguments):
        status, out, err = command(*arguments, "--device", "cpu")
        assert status == 0, err
        return out

    return run
