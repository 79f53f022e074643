import pytest


@pytest.fixture
def tifffile():
    """With imagecodecs. The machine that checks a GPU may have neither."""
    pytest.importorskip("imagecodecs")
    return pytest.importorskip("tifffile")
