"""bench/viewer.py runs, at small sizes. No time is asserted."""

import pytest

from viewer import PAGES


@pytest.mark.slow
def test_every_page_is_timed_at_each_size(bench, model):
    done = bench("viewer.py", "--sizes", "20", "40", "--rounds", "1")
    assert done.returncode == 0, done.stderr
    rows = [line.rsplit(maxsplit=7) for line in done.stdout.splitlines()[1:]]
    assert [name for name, *_ in rows] == list(PAGES)
    assert all(float(figure) > 0 for _, *figures in rows for figure in figures)
