import itertools

import pytest

pytest.register_assert_rewrite("harness")

from harness import GPT, Job  # noqa: E402


@pytest.fixture
def job(tmp_path):
    """Makes jobs, each in a folder of its own."""
    numbers = itertools.count()
    return lambda params=GPT, **changes: Job(tmp_path / f"job {next(numbers)}", params, **changes)
