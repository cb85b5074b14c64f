"""Replace Markdown files that an editor may be saving at the same moment. The editor always wins.

An editor takes no lock, so each file is compared with what was read just before it is replaced, and once
more just after.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pi_memory._workspace import files

SAVE_SECONDS = 0.05
"""How long an editor is given to finish a save that it has begun."""
_EMPTY_SECONDS = 2.0
"""How long it is given while the file is empty: it has cut the file, and a busy machine holds up the rest."""


class Rewrite(NamedTuple):
    """One file's content as it was read, and as it is to be. None stands for no file."""

    path: Path
    old: bytes | None
    new: bytes | None


@contextmanager
def staged(rewrites: Sequence[Rewrite]) -> Iterator[dict[Path, files.Staged]]:
    """Put each new content on disk beside its file, and delete what is left of those afterwards."""
    with ExitStack() as stack:
        waiting = {}
        for rewrite in rewrites:
            if rewrite.new is not None:
                waiting[rewrite.path] = files.Staged(rewrite.path, rewrite.new)
                stack.callback(waiting[rewrite.path].discard)
        yield waiting


def publish_all(rewrites: Sequence[Rewrite], waiting: dict[Path, files.Staged]) -> bool:
    """Replace all the files, in order. If one was edited or cannot be replaced, put back those before it."""
    done: list[Rewrite] = []
    try:
        for rewrite in rewrites:
            if not publish(rewrite, waiting.get(rewrite.path)):
                break
            done.append(rewrite)
    except OSError:
        _put_back(done)
        raise
    if len(done) < len(rewrites):
        _put_back(done)
    return len(done) == len(rewrites)


def publish(rewrite: Rewrite, new: files.Staged | None) -> bool:
    """Replace one file, or delete it if there is no `new`. False if it was edited, and holds that edit."""
    with ExitStack() as stack:
        replaced = None
        # An editor that writes in place may have opened the file already. Its save then lands in the file
        # that is replaced here, which stays readable while it is open. Windows cannot replace an open file.
        if os.name == "posix":
            with suppress(FileNotFoundError):
                replaced = stack.enter_context(open(rewrite.path, "rb", buffering=0))
        before = replaced.read() if replaced else b""
        if not _unchanged(rewrite):
            return False
        if new:
            new.publish()
        else:
            rewrite.path.unlink(missing_ok=True)
        if not replaced or os.pread(replaced.fileno(), len(before) + 1, 0) == before:
            return True
        wait_for_save([replaced.fileno()])
        replaced.seek(0)
        files.write(rewrite.path, replaced.read())
        return False


def wait_for_save(edited: Sequence[Path | int]) -> None:
    """Give an editor time to finish saving these files, each named by its path or descriptor."""
    deadline = time.monotonic() + _EMPTY_SECONDS
    while any(map(_is_empty, edited)) and time.monotonic() < deadline:
        time.sleep(SAVE_SECONDS)
    time.sleep(SAVE_SECONDS)


def _is_empty(file: Path | int) -> bool:
    with suppress(OSError):
        return os.stat(file).st_size == 0
    return False


def _unchanged(rewrite: Rewrite) -> bool:
    try:
        return rewrite.path.read_bytes() == (rewrite.old or b"")
    except (FileNotFoundError, NotADirectoryError):
        return not rewrite.old


def _put_back(done: Sequence[Rewrite]) -> None:
    backwards = [Rewrite(rewrite.path, rewrite.new, rewrite.old) for rewrite in reversed(done)]
    with staged(backwards) as waiting:
        for rewrite in backwards:
            publish(rewrite, waiting.get(rewrite.path))
