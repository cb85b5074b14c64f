"""Score the configured helper model on telling a duplicate from a correction from a sibling fact.

Each pair goes into a project of its own in a scratch folder, and a real consolidation runs on them.
The helper is the one that the PI_MEMORY_* settings name. It gets at most one call for each pair.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

OUTCOMES = ("merged", "old replaced", "new dropped", "both kept")
RIGHT_OUTCOMES = {
    "duplicate": ("merged", "old replaced", "new dropped"),
    "supersedes": ("old replaced",),
    "distinct": ("both kept",),
}
NO_HELPER = ("off", "the session's model")
"""What `status` gives as the helper model when none is named. A scratch folder has had no session."""


def ids_of(number):
    """The ids of a pair's old entry and of its new one."""
    return f"a{number:011x}", f"b{number:011x}"


def write_pairs(folder, pairs):
    """Write each pair as a project with two learned entries, a month apart.

    The files are written directly because `import` and `remember` would skip a pair's exact repeat.
    """
    for number, pair in enumerate(pairs):
        lines = ["# Memory", "", "## Findings", ""]
        for id_, text, days in zip(ids_of(number), (pair["old"], pair["new"]), (30, 1), strict=True):
            at = (datetime.now() - timedelta(days=days)).isoformat(timespec="milliseconds")
            lines.append(f"- {' '.join(text.split())} <!-- id:{id_} ts:{at} -->")
        project = folder / "projects" / f"pair-{number:010x}"
        project.mkdir(parents=True)
        (project / "project.json").write_text(json.dumps({"name": f"pair {number}", "remotes": []}))
        (project / "MEMORY.md").write_text("\n".join(lines) + "\n", "utf-8")


def consolidate(pairs):
    """Consolidate the pairs in a scratch folder, under the user's settings. Returns history and status."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, "memory")
        env = os.environ | {
            "PI_MEMORY_AGENT_DIR": str(folder),
            "PI_MEMORY_REVIEW": "0",
            "PI_MEMORY_SKIP_SCHEDULER_SYNC": "1",
            "PI_MEMORY_HELPER_DAILY_CALLS": str(len(pairs)),
            "PI_MEMORY_HELPER_DAILY_TOKENS": str(10**9),
        }
        env.pop("PI_SESSION_ID", None)  # in an agent's shell, `history` would show one project only

        def run(*arguments):
            command = [sys.executable, "-m", "pi_memory", *arguments, "--json"]
            done = subprocess.run(command, cwd=scratch, env=env, stdout=subprocess.PIPE)
            if done.returncode:
                sys.exit(done.returncode)  # the command has printed the cause
            return json.loads(done.stdout)

        write_pairs(folder, pairs)
        for note in run("consolidate", "--force")["notes"]:
            print(note, file=sys.stderr)
        return run("history"), run("status")


def outcome(history, number):
    """Which of OUTCOMES the history shows for a pair."""
    old, new = ids_of(number)
    changes = {c["id"]: c for c in history if c["who"] == "consolidate" and c["id"] in (old, new)}
    if not changes:
        return "both kept"
    if not any(change["why"].startswith("replaced") for change in changes.values()):
        return "merged"
    return "new dropped" if new in changes else "old replaced"


def score(pairs):
    """Return the helper's name or None, what it spent, and a row of counts for each relation.

    Each relation has a folder of its own, so that folder's calls count the pairs that the helper was sent.
    """
    rows, spent = {}, Counter()
    for relation, right_outcomes in RIGHT_OUTCOMES.items():
        chosen = [pair for pair in pairs if pair["relation"] == relation]
        history, status = consolidate(chosen)
        outcomes = Counter(outcome(history, number) for number in range(len(chosen)))
        rows[relation] = {
            "pairs": len(chosen),
            "grouped": status["helper_today"]["calls"],
            **{name: outcomes[name] for name in OUTCOMES},
            "right": sum(outcomes[name] for name in right_outcomes),
        }
        spent.update({name: status["helper_today"][name] for name in ("calls", "tokens")})
    helper = status["helper_model"]
    return None if helper.lower() in NO_HELPER else helper, spent, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).parent / "data/updates-dev.json")
    parser.add_argument("--json", action="store_true", help="print one JSON value")
    arguments = parser.parse_args()
    pairs = json.loads(arguments.data.read_bytes())["pairs"]
    if unknown := {pair["relation"] for pair in pairs} - RIGHT_OUTCOMES.keys():
        sys.exit(f"{unknown.pop()!r} is no relation. Use one of: {', '.join(RIGHT_OUTCOMES)}.")
    helper, spent, rows = score(pairs)
    if arguments.json:
        print(json.dumps({"helper": helper, "calls": spent["calls"], "relations": rows}))
        return
    print(f"Helper: {helper or 'none'}; {spent['calls']} calls, {spent['tokens']:,} tokens")
    print(" " * 10 + "".join(f"{name:>14}" for name in rows["distinct"]))
    for relation, row in rows.items():
        print(f"{relation:<10}" + "".join(f"{count:>14}" for count in row.values()))


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
