"""Measure `pi-memory check` on a repository's own history: notes from an old commit, checked at HEAD.

    python bench/stale.py [--repository PATH] [--since COMMIT] [--show]

Two sets of notes are written into a scratch memory folder. One names every file and folder of the old commit,
by its whole path and by its last two parts. The other is every line of that commit's docs and comments that
has a slash or a dot inside a word. What is gone comes from comparing the two commits' trees.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RELEASE = "8561eeb"
WORD = re.compile(r"[\w.@-]+(?:/[\w.@-]+)*", re.A)


def git(repository: Path, *arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=repository, capture_output=True, check=True)
    return done.stdout.decode(errors="replace")


def paths_at(repository: Path, commit: str) -> set[str]:
    """Every file and folder."""
    return set(git(repository, "ls-tree", "-rtz", "--name-only", commit).split("\0")[:-1])


def endings(paths: set[str]) -> set[str]:
    return {"/".join(parts[start:]) for parts in (p.split("/") for p in paths) for start in range(len(parts))}


def real_lines(repository: Path, commit: str) -> list[str]:
    """The lines of docs, comments and docstrings that may name a path."""
    docs = git(repository, "grep", "-hE", r"\w[/.]\w", commit, "--", "*.md", ":!tests/data")
    code = git(repository, "grep", "-hE", r'^\s*(#|//|""").*\w[/.]\w', commit, "--", "*.py", "*.ts")
    return list(dict.fromkeys(line.strip(' -#/"|') for line in (docs + code).splitlines()))


def flagged(clone: Path, notes: list[str]) -> tuple[dict[str, str], float]:
    """The reason for each note that `check` lists, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as home:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PI_")}
        environment |= {"HOME": home, "PI_MEMORY_EMBEDDER": "hash"}

        def run(*arguments: str) -> str:
            command = [sys.executable, *arguments]
            return subprocess.run(
                command, cwd=clone, env=environment, capture_output=True, check=True
            ).stdout.decode()

        (saved := Path(home, "notes.json")).write_text(json.dumps(notes))
        save = "import json, sys, pi_memory; pi_memory.Memory().remember_many(json.load(open(sys.argv[1])))"
        run("-c", save, str(saved))
        start = time.perf_counter()
        stale = json.loads(run("-m", "pi_memory", "check", "--json"))
        return {entry["text"]: entry["stale"] for entry in stale}, time.perf_counter() - start


def report(name: str, clone: Path, notes: list[str], truly: set[str], show: bool) -> dict[str, str]:
    found, seconds = flagged(clone, notes)
    missed, wrong = truly - found.keys(), found.keys() - truly
    print(
        f"{name}: {len(notes)} notes, {len(truly)} stale, {len(found)} flagged, {len(missed)} missed, "
        f"{len(wrong)} flagged wrongly, {seconds:.1f} s"
    )
    for note in sorted(missed | wrong) if show else ():
        print(f"  {'missed' if note in missed else 'wrong'}: {note[:200]} [{found.get(note, '')}]")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repository", type=Path, default=Path(__file__).parent.parent)
    parser.add_argument("--since", default=RELEASE)
    parser.add_argument("--show", action="store_true", help="list the mistakes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")  # of one branch, since a file on another is not stale
        git(Path(scratch), "clone", "-q", "--single-branch", str(options.repository.resolve()), "clone")
        old, new = paths_at(clone, options.since), paths_at(clone, "HEAD")
        gone = endings(old) - endings(new)
        print(f"{options.since}..{git(clone, 'rev-parse', '--short', 'HEAD').strip()}")

        folders = {path.rpartition("/")[0] for path in old}
        names = {name: path for path in sorted(old) for name in (path, "/".join(path.split("/")[-2:]))}
        notes = {f"Look in {name}{'/' * (path in folders)} first.": name for name, path in names.items()}
        truly = {note for note, name in notes.items() if name in gone}
        found = report("paths", clone, list(notes), truly, options.show)

        fields = git(
            clone, "diff", "-z", "-M", "--diff-filter=R", "--name-status", options.since, "HEAD"
        ).split("\0")
        renamed = dict(zip(fields[1::3], fields[2::3], strict=False))
        reasons = [(renamed[notes[note]], found[note]) for note in found if notes[note] in renamed]
        right = sum(reason.endswith(f"is now {new_name}") for new_name, reason in reasons)
        named = sum(" is now " in reason for reason in found.values())
        print(f"  {named} give a new name; the trees show {len(reasons)} renamed, and agree on {right}")

        # A word without a slash or a dot, such as "recall", is prose even if a folder had that name.
        lines = real_lines(clone, options.since)
        pathlike = {name for name in gone if re.search(r"[/.]", name)} | {f"{name}/" for name in gone}
        truly = {
            line
            for line in lines
            for word in WORD.finditer(line)
            if {word[0].rstrip("."), line[word.start() : word.end() + 1]} & pathlike
        }
        report("docs and comments", clone, lines, truly, options.show)


if __name__ == "__main__":
    main()
