"""What git knows of one checkout: what it has, what it had, and what became of that. It only reads."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pi_memory._errors import PiMemoryError

LIVE_DAYS = 30
MOST_COMMITS = 5000
"""How many of the commits that delete a file, or that change a package.json or Makefile, are looked at."""
_MAIN_BRANCHES = tuple(f"refs/heads/{name}" for name in ("main", "master", "trunk", "develop"))
_MOST_BRANCHES = 50
_GIT_SECONDS = 120
_WHICH_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SUBMODULE = "160000"


class FileChange(NamedTuple):
    """One commit's change to one file, as the ids of its content before and after."""

    path: str
    before: str
    after: str


class Repository:
    """One checkout, for one check: it keeps each answer. A failure of git raises `PiMemoryError`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._renames: dict[str, dict[str, str]] = {}

    def position(self) -> str:
        """Changes whenever HEAD or a local branch does. Empty before the first commit."""
        listed = self._git("show-ref", "--head", "--heads", fine=(0, 1))
        return listed if " HEAD\n" in listed else ""

    def is_shallow(self) -> bool:
        """Whether the clone lacks its older history, as most of those in CI do."""
        return self._git("rev-parse", "--is-shallow-repository").strip() == "true"

    @cached_property
    def files(self) -> dict[str, str]:
        """The id of each file's content at HEAD, by its path."""
        return self.files_at("HEAD")

    @cached_property
    def working_files(self) -> list[str]:
        """The files that are staged or untracked, but not those that are ignored."""
        return self._git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]

    def files_at(self, commit: str) -> dict[str, str]:
        """The id of each file's content in a commit, by its path. A submodule's id is empty."""
        rows = (row.split("\t", 1) for row in self._git("ls-tree", "-rz", commit).split("\0")[:-1])
        return {path: "" if about.startswith(_SUBMODULE) else about.split()[2] for about, path in rows}

    @cached_property
    def live_branches(self) -> list[str]:
        """The tips of the other branches that had a commit within `LIVE_DAYS` of HEAD's.

        A remote branch counts only if HEAD lacks some of it, and it is not this branch's own. A local one
        that was merged into the main branch counts only while a worktree has it.
        """
        head, made = self._git("log", "-1", "--format=%H %ct").split()
        own = self._git("symbolic-ref", "-q", "--short", "HEAD", fine=(0, 1)).strip()
        listing = ("for-each-ref", "--format=%(committerdate:unix) %(objectname) %(refname) %(symref)")
        rows = self._git(*listing, "refs/heads") + self._git(*listing, "--no-merged=HEAD", "refs/remotes")
        tips, finished = [], self._finished_branches()
        for at, tip, name, *is_alias in sorted(map(str.split, rows.splitlines()), reverse=True):
            is_own = name.startswith("refs/remotes/") and name.split("/", 3)[-1] == own
            is_recent = int(at) >= int(made) - LIVE_DAYS * 86_400
            if is_recent and tip != head and not (is_own or is_alias or name in finished):
                tips.append(tip)
        return list(dict.fromkeys(tips))[:_MOST_BRANCHES]

    def _finished_branches(self) -> set[str]:
        """The local branches that a main branch holds in full, and that no worktree has."""
        finished = set()
        for main in self._git("for-each-ref", "--format=%(refname)", *_MAIN_BRANCHES).split():
            merged = self._git(
                "for-each-ref", f"--merged={main}", "--format=%(refname) %(worktreepath)", "refs/heads"
            )
            finished |= {row.strip() for row in merged.splitlines() if row.endswith(" ")}
        return finished - set(_MAIN_BRANCHES)

    @cached_property
    def deleted(self) -> dict[str, str]:
        """Every path that a commit before HEAD deleted or renamed, with the last that did. Latest first."""
        log = self._log("--diff-filter=D", "--name-only", "--format=%x01%H")
        found: dict[str, str] = {}
        for record in log.split("\x01")[1:]:
            commit, _, paths = record.partition("\0")
            for path in paths.removeprefix("\n").split("\0")[:-1]:
                found.setdefault(path, commit)
        return found

    def renames_in(self, commit: str) -> dict[str, str]:
        """The new path of each file that git sees a commit to have renamed."""
        if commit not in self._renames:
            options = ("-r", "-z", "-M", "-l5000", "--diff-filter=R", "--name-status", "--no-commit-id")
            # A partial clone may lack the content by which git tells a rename.
            fields = self._git("diff-tree", *options, commit, fine=(0, 128)).split("\0")
            self._renames[commit] = dict(zip(fields[1::3], fields[2::3], strict=False))
        return self._renames[commit]

    def changes_to(self, names: Sequence[str]) -> Iterator[FileChange]:
        """The changes to files with these names, in any folder, latest first."""
        patterns = (f":(glob)**/{name}" for name in names)
        fields = self._log("--raw", "--no-abbrev", "--format=", "--", *patterns).split("\0")
        for about, path in zip(fields[::2], fields[1::2], strict=False):
            yield FileChange(path, *about.split()[2:4])

    def contents(self, ids: Iterable[str]) -> dict[str, str]:
        """The text of each of these ids that the repository holds."""
        output, at, found = self._run(("cat-file", "--batch"), "\n".join(set(ids)), (0,)), 0, {}
        while (end := output.find(b"\n", at)) >= 0:
            id_, kind, *size = output[at:end].decode().split()
            at = end + 1
            if kind != "missing":
                found[id_] = output[at : at + int(size[0])].decode(errors="replace")
                at += int(size[0]) + 1
        return found

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Those of these paths that git would ignore."""
        # Git refuses the whole list if one path leads through a link.
        plain = (path for path in paths if os.path.realpath(self.root / path) == str(self.root / path))
        asked = "".join(f"./{path}\0" for path in plain)
        output = self._git("check-ignore", "-z", "--stdin", "--no-index", given=asked, fine=(0, 1))
        return {path.removeprefix("./") for path in output.split("\0")}

    def _log(self, *arguments: str) -> str:
        return self._git("log", "-z", "--no-renames", f"--max-count={MOST_COMMITS}", "HEAD", *arguments)

    def _git(self, *arguments: str, given: str = "", fine: Sequence[int] = (0,)) -> str:
        return self._run(arguments, given, fine).decode(errors="surrogateescape")

    def _run(self, arguments: Sequence[str], given: str, fine: Sequence[int]) -> bytes:
        """Run git with no setting that would start a program, reach the network or reshape its output."""
        settings = ("core.fsmonitor=false", "log.showSignature=false", "log.follow=false", "color.ui=never")
        command = ["git", *(part for setting in settings for part in ("-c", setting)), *arguments]
        environment = {name: value for name, value in os.environ.items() if name not in _WHICH_REPOSITORY}
        environment |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}
        try:
            done = subprocess.run(
                command,
                input=given.encode(errors="surrogateescape"),
                capture_output=True,
                cwd=self.root,
                env=environment,
                timeout=_GIT_SECONDS,
            )
        except FileNotFoundError:
            raise PiMemoryError("Checking entries against the repository needs git. Install it.") from None
        except subprocess.TimeoutExpired:
            raise PiMemoryError(f"git {arguments[0]} took over {_GIT_SECONDS} s in {self.root}.") from None
        if done.returncode not in fine:
            cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise PiMemoryError(f"git {arguments[0]} failed in {self.root}: {cause}")
        return done.stdout
