"""One sync from top to bottom: fetch, merge, write the merge under the write lock, commit, push."""

import random
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Literal

import msgspec

from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError, describe
from pi_memory._sync import guards, history, setup, topics, tree
from pi_memory._sync.git import GitFailed, SyncRepo, Unreachable, checked_url
from pi_memory._sync.journal import MergeWriter, OnPurge
from pi_memory._sync.merge import MergeResult, merge
from pi_memory._sync.secrets import SecretFilter
from pi_memory._sync.setup import SyncSetup
from pi_memory._sync.threeway import Sides
from pi_memory._sync.tree import Tree
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

_TRIES = 8
_WAIT_SECONDS = 60.0
_OFFLINE_SECONDS = 3 * 86_400
"""A remote that has not answered for longer has more likely moved than this machine been offline."""
_OnLostFile = Literal["stop", "restore", "send"]
"""What to do about a file that was deleted or emptied here."""


class SyncReport(msgspec.Struct, frozen=True, kw_only=True):
    """What a sync did. It counts entries and topics that were added, changed or removed."""

    remote: str
    """Without credentials."""
    received: int
    sent: int
    conflicts: int
    """Entries that two machines edited. Both versions are live."""


def join(store: Store, url: str, *, on_purge: OnPurge | None = None) -> SyncReport:
    """Make `url` the remote and sync, keeping what both sides hold. Files that went missing come back."""
    return _sync_under_lock(store, checked_url(url), "restore", on_purge)


def sync(
    store: Store, *, force: bool = False, unattended: bool = False, on_purge: OnPurge | None = None
) -> SyncReport:
    """Exchange changes with the remote. Raises `PiMemoryError`, whose message `status` then shows.

    With `force`, the entries of a file that was deleted or emptied here are removed on the other machines
    too. If it is `unattended`, a remote that does not answer counts as being offline.
    """
    if not (current := setup.load(store.folder)) or not current.url:
        raise PiMemoryError("Sync is not set up. Run `pi-memory sync init URL` with a private git repo.")
    return _sync_under_lock(store, current.url, "send" if force else "stop", on_purge, unattended)


def _sync_under_lock(
    store: Store, url: str, on_lost_file: _OnLostFile, on_purge: OnPurge | None, unattended: bool = False
) -> SyncReport:
    """Run one sync at a time, and keep its error for `status`."""
    folder = store.folder
    with ExitStack() as stack:
        try:
            stack.enter_context(folder.lock("sync", _WAIT_SECONDS))
        except files.Busy:
            raise files.Busy("Another sync is running. Try again when it has finished.") from None
        try:
            return _sync(store, MergeWriter(store, on_purge), url, on_lost_file)
        except (PiMemoryError, OSError) as error:
            message = (
                describe(error) if isinstance(error, PiMemoryError) else f"Not synced: {describe(error)}"
            )
            is_away = isinstance(error, Unreachable)
            offline = unattended and is_away and setup.seconds_since_sync(folder) < _OFFLINE_SECONDS
            with suppress(OSError):
                if setup.is_set_up(folder):
                    setup.update(folder, last_error=message, offline=offline)
            raise (Unreachable if is_away else PiMemoryError)(message) from None


def _sync(store: Store, writer: MergeWriter, url: str, on_lost_file: _OnLostFile) -> SyncReport:
    folder = store.folder
    with folder.lock():
        writer.recover()
    repo = SyncRepo(folder, url)
    repo.prepare()
    branch, tip = repo.fetch()
    if on_lost_file != "restore" and not setup.is_set_up(folder):
        raise PiMemoryError("Not synced: sync was stopped meanwhile.")
    received = conflicts = 0
    secrets = SecretFilter(store)
    for attempt in range(_TRIES):
        current = setup.update(folder, url=url)
        commits = _Commits(repo, current, tip)
        commits.read(commits.shared_history(folder))  # most of the reading, before the lock is taken
        with _merging(store, commits, secrets, on_lost_file) as (ours, merged, digests):
            writer.apply(ours, merged, tip, digests)
            # A purge that has just arrived may have rewritten any history file.
            shared = commits.shared_history(folder)
            ours, theirs = _read_local(store, shared), commits.read(shared)[1]
            stamps = {
                path: files.stamp(folder.root / path) for path in (*shared, *ours) if tree.is_history(path)
            }
        received += merged.received
        conflicts += sum(note.op == "conflict" for note in merged.notes)
        outgoing = topics.without_settings(ours, folder)
        if (masked := secrets.masked(outgoing, theirs)) == theirs:
            break
        commit = repo.commit(tip, theirs, masked)
        setup.update(folder, pushed=(*(current.pushed if current.base == tip else ()), commit))
        try:
            repo.push(commit, branch)
        except GitFailed:
            time.sleep(random.uniform(0.02, 0.1) * (attempt + 1))  # rivals that retry in step collide again
            branch, moved = repo.fetch()
            if moved == tip:
                raise
            tip = moved
        else:
            tip = commit
            break
    else:
        raise PiMemoryError("Nothing was sent: other machines kept pushing first. Sync again.")
    now, digests = datetime.now(UTC).isoformat(timespec="seconds"), shared | setup.digests(outgoing)
    hashed = {path: (stamp, digests[path]) for path, stamp in stamps.items()}
    setup.update(
        folder,
        base=tip,
        digests=digests,
        hashed=hashed,
        pushed=(),
        last_sync=now,
        last_error="",
        offline=False,
    )
    if tip:
        repo.set_head(tip)
    if secrets.newly_masked:
        store.hand_edits.tell(
            f"Older entries in {', '.join(sorted(secrets.newly_masked))} seem to hold a secret, and were "
            "sent masked. They are whole on this machine; `pi-memory forget ID --purge` erases one."
        )
    remote = setup.without_credentials(url)
    return SyncReport(remote=remote, received=received, sent=merged.sent, conflicts=conflicts)


class _Commits:
    """The two commits that the local files are merged with: the base, and the remote's tip."""

    def __init__(self, repo: SyncRepo, current: SyncSetup, tip: str) -> None:
        landed = (commit for commit in current.pushed if repo.common_ancestor(commit, tip) == commit)
        # A remote that was rewound or replaced lacks our base, and what it lost must not pass for deleted.
        base = next(landed, "") or repo.common_ancestor(current.base, tip)
        self._repo, self._setup = repo, current
        self._theirs = repo.listing(tip)
        self._base = self._theirs if base == tip else repo.listing(base)
        self._base_digests = current.digests if base == current.base else {}

    def shared_history(self, folder: Folder) -> dict[str, str]:
        """The digests of the history files that are the same here and in both commits. None is read."""
        return {
            path: digest
            for path, digest in setup.known_digests(folder, self._setup).items()
            if digest == self._base_digests.get(path) and self._base.get(path) == self._theirs.get(path)
        }

    def read(self, skip: Container[str]) -> tuple[Tree, Tree]:
        """The files of the base and of the tip."""
        return self._repo.read(self._base, skip), self._repo.read(self._theirs, skip)

    def remote_content(self, path: str) -> bytes:
        """One file of the tip; empty if it has none."""
        return self._repo.read({path: self._theirs[path]})[path] if path in self._theirs else b""


@contextmanager
def _merging(
    store: Store, commits: _Commits, secrets: SecretFilter, on_lost_file: _OnLostFile
) -> Iterator[tuple[Tree, MergeResult, dict[str, str]]]:
    """Merge without the write lock. Then hold it, and yield the local files, the merge and the tip's digests.

    A merge that a save has overtaken is done again. Only the last try keeps saves waiting, so that it ends.
    """
    folder = store.folder

    def read() -> tuple[dict[str, str], Tree]:
        history.split_oversize(folder, commits.remote_content)
        shared = commits.shared_history(folder)
        return shared, _read_local(store, shared)

    for tries_left in reversed(range(_TRIES)):
        with nullcontext() if tries_left else folder.lock():
            with folder.lock():
                shared, ours = read()
            base, theirs = (secrets.unmasked(side, ours) for side in commits.read(shared))
            lost = _files_to_restore(folder, base, ours, on_lost_file)
            base = {path: content for path, content in base.items() if path not in lost}
            merged = merge(store, Sides(base, ours, theirs), restoring=lost)
            with folder.lock():
                if not tries_left or read() == (shared, ours):
                    yield ours, merged, shared | setup.digests(theirs)
                    return


def _read_local(store: Store, skip: Container[str]) -> Tree:
    """The local files, with every edit by hand in history and no purged entry. Hold the write lock."""
    for _ in range(_TRIES):
        store.notice_hand_edits()
        store.protect_hand_edits()
        local = tree.read(store.folder, skip)
        markdown = {
            path: tree.decode(local[path], str(store.folder.root / path))
            for path in filter(tree.is_markdown, local)
        }
        if all(store.hand_edits.has_seen(tree.markdown_file(path), text) for path, text in markdown.items()):
            return local
    raise PiMemoryError("Not synced: another program keeps rewriting the memory files. Try again.")


def _files_to_restore(folder: Folder, base: Tree, ours: Tree, on_lost_file: _OnLostFile) -> set[str]:
    """The files that were deleted or emptied here, and whose entries are to come back."""
    lost = {} if on_lost_file == "send" else guards.lost_files(folder, base, ours)
    if lost and on_lost_file == "stop":
        path, count = min(lost.items())
        raise PiMemoryError(
            f"Not synced: {folder.root / path} is missing or emptied, and held {count:,} entries or topics. "
            "Run `pi-memory sync init URL` to get them back, or `pi-memory sync --force` to drop them "
            "on every machine."
        )
    return set(lost)
