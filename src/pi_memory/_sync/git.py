"""Store and exchange commits with git.

Only plumbing commands run, so git itself never reads or writes a memory file.
"""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pi_memory._entries import cues
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._safety.terminal import printable
from pi_memory._sync import setup, tree
from pi_memory._sync.tree import Tree
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.processes import run_to_end

ANSWER_SECONDS = 30.0
TRANSFER_SECONDS = 300.0
_MAX_TREE_BYTES = 2**30
_OWNER_FILE = "pi-memory"
_HEADS = "refs/heads/"
_OPTIONS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.fsync=committed",
    "gc.auto=500",
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
    "protocol.ext.allow=never",
    "push.gpgSign=false",
    "push.followTags=false",
    "submodule.recurse=false",
)
_ANOTHER_REPO = re.compile(
    r"GIT_(\w*DIR|WORK_TREE|\w+_FILE|\w*OBJECT_DIRECTOR\w+|NAMESPACE|QUARANTINE_PATH|DEFAULT_HASH|CONFIG)"
)
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_REFUSED = re.compile(
    r"(?i)authentication|permission denied \(|could not read (username|password)|host key|error: 40[13]"
)
_NO_NETWORK = re.compile(
    r"(?i)(not|n't) resolve (host|proxy)|network is (unreachable|down)|no route to host|timed out"
    r"|connection (refused|reset)|(failed|unable) to connect|unable to look up"
)


class Blob(NamedTuple):
    """A file's content in the repository."""

    id: bytes
    size: int


class GitFailed(PiMemoryError):
    """A git command ended with an error."""


class Unreachable(PiMemoryError):
    """The remote did not answer, as when this machine is offline or the remote's drive is unplugged."""


def checked_url(url: str) -> str:
    """The URL to give to git, with a path made absolute. Raises `PiMemoryError` if it is no remote."""
    url = url.strip()
    if not url or re.match(r"-|(ext|fd)::", url, re.I) or not url.isprintable():
        raise PiMemoryError("That is not a git remote. Give an ssh or https URL, or a bare repo's path.")
    return url if re.match(r"[^/\\]{2,}:", url) else os.path.abspath(os.path.expanduser(url))


class SyncRepo:
    """The local git repository of a memory folder, and its one remote. Hold the sync lock while using it."""

    def __init__(self, folder: Folder, url: str) -> None:
        self._folder, self._url = folder, url
        self._blobs: dict[bytes, bytes] = {}
        self._path = _git_folder(folder)
        self._state_folder = setup.state_folder(folder)
        if not (self._state_folder / ".gitignore").exists():
            # The URL may hold a token, and a dotfiles repo around the folder would pick it up.
            files.write(self._state_folder / ".gitignore", "*\n")

    def prepare(self) -> None:
        """Make the repo, or clear what a killed git left in it."""
        for pattern in ("*.lock", "refs/**/*.lock", "objects/*.lock", "objects/info/**/*.lock"):
            for lock in self._path.glob(pattern):
                lock.unlink(missing_ok=True)
        exclude = self._path / "info" / "exclude"
        if not exclude.exists():
            files.write(self._path / _OWNER_FILE, "This repo is run by `pi-memory sync`.\n")
            self._run("init", "--quiet", "--template=")
            shown = ("projects/", "history/", "MEMORY.md", "auto-*.md", tree.LEDGER, cues.FILE_NAME)
            files.write(exclude, "/*\n" + "".join(f"!/{name}\n" for name in shown))

    def fetch(self) -> tuple[str, str]:
        """Fetch the remote's default branch, and return its name and tip; both empty if it has none."""
        listing = self._run("ls-remote", "--symref", "--", self._url, "HEAD", _HEADS + "*", remote=True)
        rows = [line.partition("\t")[::2] for line in os.fsdecode(listing).splitlines()]
        tips = {name: value for value, name in rows if name.startswith(_HEADS) and " " not in value}
        default = [value.removeprefix("ref: ") for value, name in rows if name == "HEAD"]
        choices = (*default, _HEADS + "main", _HEADS + "master", *sorted(tips))
        branch, tip = next(((branch, tips[branch]) for branch in choices if branch in tips), ("", ""))
        if tip and tip != self._run_or_empty("rev-parse", "--verify", "refs/fetched"):
            spec = f"+{branch}:refs/fetched"
            self._run("fetch", "--quiet", "--no-tags", "--", self._url, spec, remote=True, slow=True)
            tip = self._run_or_empty("rev-parse", "--verify", "refs/fetched")
        return branch, tip

    def common_ancestor(self, ours: str, theirs: str) -> str:
        """The latest commit in the history of both; empty when there is none."""
        return ours if ours == theirs else ours and theirs and self._run_or_empty("merge-base", ours, theirs)

    def listing(self, commit: str) -> dict[str, Blob]:
        """The synced files of a commit, by path. Symlinks and all other paths are left out."""
        found = {}
        for row in self._run("ls-tree", "-rlz", commit).split(b"\0")[:-1] if commit else ():
            facts, _, name = row.partition(b"\t")
            mode, _, id_, size = facts.split()
            if mode.startswith(b"100") and tree.is_synced(path := name.decode(errors="surrogateescape")):
                found[path] = Blob(id_, int(size))
        return found

    def read(self, listing: Mapping[str, Blob], skip: Container[str] = ()) -> Tree:
        """The content of the listed files, except those in `skip`."""
        ids = {path: blob.id for path, blob in listing.items() if path not in skip}
        for path in ids:
            tree.check_size(f"{path} on the remote", listing[path].size)
        if sum(listing[path].size for path in ids) > _MAX_TREE_BYTES:
            raise PiMemoryError("Not synced: the remote holds over 1 GB of memory files. Check its URL.")
        if wanted := set(ids.values()) - self._blobs.keys():
            out, at = self._run("cat-file", "--batch", feed=b"".join(id_ + b"\n" for id_ in wanted)), 0
            while at < len(out):
                start = out.index(b"\n", at) + 1
                id_, _, size = out[at:start].split()
                self._blobs[id_], at = out[start : start + int(size)], start + int(size) + 1
        return {path: self._blobs[id_] for path, id_ in ids.items()}

    def commit(self, parent: str, old: Tree, new: Tree) -> str:
        """A commit that turns `old` into `new`, and keeps whatever else its parent holds."""
        device = self._folder.device
        message = f"Sync from device {device}\n"
        head = f"commit refs/outgoing\ncommitter pi-memory <{device}> {int(time.time())} +0000\n"
        head += f"data {len(message.encode())}\n{message}" + (f"from {parent}\n" if parent else "")
        script = [f"reset refs/outgoing\n{head}".encode()]
        script += [f"D {path}\n".encode() for path in old.keys() - new.keys()]
        for path, content in new.items():
            if content != old.get(path):
                script += [f"M 100644 inline {path}\ndata {len(content)}\n".encode(), content, b"\n"]
        self._run("fast-import", "--quiet", "--force", "--done", feed=b"".join([*script, b"done\n"]))
        return self._run("rev-parse", "refs/outgoing").decode().strip()

    def push(self, commit: str, branch: str) -> None:
        """Push a commit to a branch, or to an empty remote's default. Raises `GitFailed` if refused."""
        spec = f"{commit}:{branch or self._unborn_branch()}"
        self._run("push", "--quiet", "--", self._url, spec, remote=True, slow=True)

    def set_head(self, commit: str) -> None:
        """Let `git log` and `git diff` in the memory folder start from this commit."""
        self._run_or_empty("update-ref", "HEAD", commit)
        self._run_or_empty("read-tree", commit)

    def _unborn_branch(self) -> str:
        """The branch that an empty remote means to have. Git tells it only to a clone."""
        probe = self._state_folder / "probe"
        shutil.rmtree(probe, ignore_errors=True)
        self._run("clone", "--quiet", "--bare", "--template=", "--", self._url, str(probe), remote=True)
        branch = self._run("--git-dir", str(probe), "symbolic-ref", "HEAD")
        shutil.rmtree(probe, ignore_errors=True)
        return os.fsdecode(branch).strip()

    def _run_or_empty(self, *arguments: str) -> str:
        """A local command's output; empty if it fails."""
        with suppress(GitFailed):
            return self._run(*arguments).decode().strip()
        return ""

    def _run(self, *arguments: str, feed: bytes = b"", remote: bool = False, slow: bool = False) -> bytes:
        """Run git without prompts, and return its output.

        `feed` is its input. `remote` says that it contacts the remote, and `slow` that it transfers files.
        """
        env = {name: value for name, value in os.environ.items() if not _ANOTHER_REPO.fullmatch(name)}
        options = [word for option in _OPTIONS for word in ("-c", option)]
        seconds = ANSWER_SECONDS if remote and not slow else TRANSFER_SECONDS
        try:
            process = subprocess.Popen(
                ["git", *options, *arguments],
                cwd=self._path.parent,
                env=env | _NO_PROMPTS | {"GIT_DIR": str(self._path), "LANGUAGE": "en"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # without a terminal, ssh cannot ask for anything
            )
        except FileNotFoundError:
            raise PiMemoryError("Not synced: git is not on the PATH. Install git and sync again.") from None
        try:
            out, errors = run_to_end(process, feed, seconds)
        except subprocess.TimeoutExpired:
            raise (Unreachable if remote else PiMemoryError)(
                f"Not synced: `git {arguments[0]}` took over {seconds:g} s. Check the network and sync again."
            ) from None
        if process.returncode:
            said = errors.decode(errors="replace")
            is_unplugged = os.path.isabs(self._url) and not os.path.exists(self._url)
            is_away = remote and (is_unplugged or _NO_NETWORK.search(said))
            raise (Unreachable if is_away else GitFailed)(self._explain(said, remote))
        return out

    def _explain(self, errors: str, remote: bool) -> str:
        """Git's error output as one line for the user, with the cure and without credentials."""
        lines = [line.strip() for line in errors.splitlines() if line.strip() and line[:5] != "hint:"]
        said = printable(mask(setup.without_credentials(" ".join(lines[:3]))))[:300].rstrip(". ")
        url = setup.without_credentials(self._url)
        if not remote:
            return f"Not synced: git failed ({said}). If it does so again, delete {self._path} and sync."
        if _REFUSED.search(errors):
            return (
                f"Not synced: {url} refused the sign-in ({said}). "
                "Set up an ssh key or a git credential helper that needs no prompt, and sync again."
            )
        return f"Not synced: git failed with {url} ({said}). Check the URL and the network, and sync again."


def _git_folder(folder: Folder) -> Path:
    """The folder's own `.git`, unless the folder is, or lies in, a repo of the user's."""
    own, aside = folder.root / ".git", setup.state_folder(folder) / "git"
    taken = any(os.path.lexists(path / ".git") for path in (folder.root, *folder.root.resolve().parents))
    return own if (own / _OWNER_FILE).exists() or not (taken or aside.exists()) else aside
