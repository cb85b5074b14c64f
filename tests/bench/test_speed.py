"""bench/speed.py's comparison of two checkouts. No time is asserted."""

from pathlib import Path

import pytest


@pytest.mark.slow
def test_this_checkout_is_timed_beside_the_first_release(bench, first_release, model):
    checkout = Path(first_release["PYTHONPATH"]).parent
    done = bench("speed.py", "--against", checkout, "--sizes", "20", "--prompts", "5")
    assert done.returncode == 0, done.stderr
    figures = dict(line.rsplit(maxsplit=1) for line in done.stdout.splitlines())
    assert figures["entries; times in ms"] == "20"
    for name in ("source", "against"):
        percentiles = [float(figures[f"{name}: preflight p{percent}"]) for percent in (10, 50, 95)]
        assert percentiles == sorted(percentiles)
    assert "source / against, median over prompts" in figures
