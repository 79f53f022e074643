"""The Builder's arguments and the model file, fuzzed."""

import re

import pytest

from tests.stress.process import on_linux, run_script


@on_linux
@pytest.mark.parametrize("kind", ["builder", "file"])
@pytest.mark.parametrize(("first", "count"), [(0, 120), pytest.param(120, 2000, marks=pytest.mark.slow)])
def test_each_case_ends_in_a_result_or_an_error_of_ours(kind, first, count):
    results = int(re.search(r"result (\d+)", run_script("fuzz", kind, first, count))[1])
    assert count / 10 < results < count * 9 / 10  # the cases reach both
