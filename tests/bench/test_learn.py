"""The benchmark of learning, against a scripted helper."""

import json

import pytest

from support import DATA
from support.harness import MockLLM
from support.learning import export


@pytest.mark.slow
def test_it_reports_the_entries_calls_and_tokens(bench, home):
    (folder := home / "sessions").mkdir()
    (folder / "plain.jsonl").write_bytes((DATA / "pi-sessions" / "plain.jsonl").read_bytes())
    with MockLLM() as llm:
        llm.default = export("Use pnpm.", section="Conventions")
        done = bench("learn.py", folder, "--url", llm.url, "--model", "m", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [(entry["session"], entry["text"]) for entry in report["entries"]] == [
        ("plain.jsonl", "Use pnpm.")
    ]
    tokens = report["tokens"]
    assert (report["calls"], tokens["answer"]) == (1, 11) and 0 < tokens["request: user"] < tokens["request"]
