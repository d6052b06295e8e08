"""A slice of the soak, whose command is `python -m benchmarks.soak`."""

import pytest

from benchmarks.soak.trial import run_trial


@pytest.mark.parametrize("seed", range(30))
def test_a_random_fault(seed, tmp_path):
    run_trial(seed, tmp_path)
