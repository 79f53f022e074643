import pytest


@pytest.fixture(autouse=True)
def no_launcher_to_wait_for(monkeypatch):
    monkeypatch.setattr("cudnngraph.training.ranks.LAST_WORDS_SECONDS", 0)
