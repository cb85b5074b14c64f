"""Find the git repository around a working folder. Its files are read directly: starting git takes 5 ms."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_memory._workspace import files

_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_GIT_SECONDS = 10


class Checkout(msgspec.Struct, frozen=True):
    """The repository that a working folder is in, or the folder itself where there is none."""

    root: Path
    """The top of this checkout or worktree."""
    main: Path
    """The top of the main checkout, which differs from `root` in a worktree."""
    git: Path | None = None
    """The repository's own folder, which its worktrees share."""
    created: str = ""
    """Tells a repository from an earlier one at the same path. Empty for a plain folder."""
    inode: int = 0
    """Of `git`. A rename keeps it, and a copy does not."""

    @property
    def early_commit(self) -> str:
        """The oldest commit in the reflog, which is the first for a repository made here. May be empty."""
        commits = _COMMIT.findall(self._first_reflog_line().decode(errors="replace"))
        return commits[1] if len(commits) > 1 and commits[1].strip("0") else ""

    def commits_among(self, commits: list[str]) -> set[str]:
        """Those of these commits that the repository holds. This starts git."""
        if self.git and (asked := "\n".join(filter(_COMMIT.fullmatch, commits))):
            command = ["git", f"--git-dir={self.git}", "cat-file", "--batch-check"]
            with suppress(OSError, subprocess.TimeoutExpired):
                done = subprocess.run(
                    command, input=asked.encode(), capture_output=True, timeout=_GIT_SECONDS
                )
                return set(re.findall(r"(\w+) commit ", done.stdout.decode()))
        return set()

    @property
    def cloned_from(self) -> str:
        """The URL that `git clone` was given, while the reflog has it. Empty after `git init`."""
        return self._first_reflog_line().partition(b"\tclone: from")[2].decode(errors="replace").strip()

    def _first_reflog_line(self) -> bytes:
        if self.git:
            with suppress(OSError), open(self.git / "logs" / "HEAD", "rb") as reflog:
                return reflog.readline()
        return b""


def checkout_at(cwd: str | os.PathLike[str]) -> Checkout | None:
    """The checkout that holds a working folder; None for the home folder."""
    home, here = os.path.realpath(os.path.expanduser("~")), os.path.realpath(cwd)
    if os.path.normcase(here) == os.path.normcase(home):
        return None
    root = Path(_repository_top(here, home) or here)
    if not (git := _git_folder(root)):
        return Checkout(root, root)
    # Git writes `description` only when it makes a repository.
    inode, description = git.stat().st_ino, files.stamp(os.path.join(git, "description"))
    created = str(description[1] if description else inode)
    return Checkout(root, git.parent if git.name == ".git" else git, git, created, inode)


def read_if_possible(path: str | Path) -> bytes:
    """A file's content; empty if it is missing or cannot be read."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return file.read()
    return b""


def _repository_top(folder: str, home: str) -> str | None:
    """The nearest folder with a `.git`. One in the home folder holds dotfiles, and does not count."""
    while not os.path.exists(os.path.join(folder, ".git")) or os.path.normcase(folder) == os.path.normcase(
        home
    ):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def _git_folder(root: Path) -> Path | None:
    """In a worktree or a submodule `.git` is a file, which names the folder."""
    git = root / ".git"
    if os.path.isfile(git):
        git = root / os.fsdecode(read_if_possible(git)).removeprefix("gitdir:").strip()
        git = Path(os.path.realpath(git / os.fsdecode(read_if_possible(git / "commondir")).strip()))
    return git if os.path.isdir(git) else None
