"""Run the benchmarks as a contributor does, on sets that a test writes."""

import json
import subprocess
import sys

import pytest

from support import ROOT


@pytest.fixture
def bench():
    """Run a script of bench/, and return the finished process."""

    def run(script, *arguments):
        command = [sys.executable, ROOT / "bench" / script, *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)

    return run


@pytest.fixture
def score(bench, home):
    """Score a set, given as a path or as its content, and return the JSON report."""

    def run(labelled, *arguments):
        path = labelled
        if isinstance(labelled, dict):
            (path := home / "set.json").write_text(json.dumps(labelled))
        done = bench("score.py", path, "--json", *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
