"""Read, watch, lock and replace files so that no crash or second writer leaves half of one."""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._workspace.windows import retry_while_in_use

T = TypeVar("T")
Stamp = tuple[int, int, int, int] | None

MAX_FILE_BYTES = 64 * 2**20
LOCK_SECONDS = 20.0
# File times tick coarsely, so a file this young may change again and keep its stamp.
_SETTLE_NS = 30_000_000


def stamp(path: Path | str) -> Stamp:
    """A value that changes when the file does; None when there is no file."""
    try:
        stat = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino


def is_settled(taken: Stamp) -> bool:
    """Whether a file that has this stamp now is sure to get another with its next change."""
    return taken is None or abs(time.time_ns() - taken[0]) > _SETTLE_NS


def make_folder(path: Path) -> None:
    """Create a folder and its missing parents, each private. `Path.mkdir` would leave the parents open."""
    if not path.parent.is_dir() and path.parent != path:
        make_folder(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)


def read_text(path: Path) -> str:
    """The file as it is, BOM and line ends included; empty when there is no file."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PiMemoryError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB. Split it.")
        return retry_while_in_use(path.read_bytes).decode()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PiMemoryError(f"{path} is not UTF-8 (line {line}). Save it as UTF-8.") from None


def refuse_broken_link(path: Path) -> None:
    """Raise `PiMemoryError` if the path is missing because it, or a folder above it, links to nothing."""
    for place in (path, *path.parents):
        if place.exists():
            return
        if place.is_symlink():
            raise PiMemoryError(
                f"{place} links to {os.readlink(place)}, which is not there. "
                "Connect its drive, or mend or remove the link."
            )


class Staged:
    """A file's next content, on disk beside it until `publish`. A symlink stays a symlink."""

    def __init__(self, path: Path, content: str | bytes | Iterator[bytes], *, durable: bool = True) -> None:
        refuse_broken_link(path)
        self._target = Path(os.path.realpath(path))
        self._durable = durable
        make_folder(self._target.parent)
        self._temporary = self._target.with_name(f".{self._target.name}.{secrets.token_hex(4)}.tmp")
        try:
            with open(self._temporary, "xb", opener=_private) as file:
                whole = content.encode() if isinstance(content, str) else content
                file.writelines([whole] if isinstance(whole, bytes) else whole)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(self._target, self._temporary)
        except OSError as error:
            self.discard()
            raise OSError(error.errno, error.strerror, str(path)) from None

    def publish(self) -> None:
        retry_while_in_use(lambda: os.replace(self._temporary, self._target))
        if self._durable and os.name == "posix":
            folder = os.open(self._target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def discard(self) -> None:
        with suppress(OSError):
            self._temporary.unlink()


def write(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """Replace a file atomically. What can be made again may skip the fsync with `durable=False`."""
    Staged(path, content, durable=durable).publish()


def append_lines(path: Path, lines: bytes) -> None:
    """Durably add whole lines, on a fresh line if a crash tore the last one. Hold the file's lock."""
    make_folder(path.parent)
    with open(path, "a+b", buffering=0, opener=_private) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        rest = memoryview(lines if file.read(1) in (b"", b"\n") else b"\n" + lines)
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError as error:
            file.truncate(size)
            raise OSError(error.errno, error.strerror, str(path)) from None


def read_state(path: Path, kind: type[T], default: T) -> T:
    """JSON that we can do without: a missing or damaged file gives `default`."""
    try:
        return msgspec.json.decode(retry_while_in_use(path.read_bytes), type=kind)
    except (OSError, ValueError, RecursionError):
        return default


def write_state(path: Path, value: object, *, durable: bool = False) -> None:
    write(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n", durable=durable)


def delete_database(path: Path) -> None:
    """Delete a SQLite file with its logs, the file first, so that nobody opens it without them."""
    for suffix in ("", "-wal", "-shm", "-journal"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Busy(PiMemoryError):
    """Another process or thread holds a lock."""


_held = threading.local()


@contextmanager
def locked(path: Path, timeout: float = LOCK_SECONDS) -> Iterator[None]:
    """Hold an OS lock, which dies with its holder. A thread may take one that it holds again."""
    import filelock

    held: set[Path] = _held.__dict__.setdefault("paths", set())
    if path in held:
        yield
        return
    make_folder(path.parent)
    lock = filelock.FileLock(path, mode=0o600)
    try:
        lock.acquire(timeout, poll_interval=0.005)
    except filelock.Timeout:
        raise Busy(f"Another pi-memory process holds {path}. Try again when it has finished.") from None
    held.add(path)
    try:
        yield
    finally:
        held.discard(path)
        lock.release()


class Watched(Generic[T]):
    """A file's parsed content: the same object until the text changes. A missing file is empty text."""

    def __init__(self, path: Path, parse: Callable[[str], T]) -> None:
        self.path = path
        self._name = os.fspath(path)  # a Path is slow to pass to the system, and a store has many files
        self._parse = parse
        self._last: tuple[Stamp, bool, str | None, T] | None = None

    def get(self) -> T:
        last, now = self._last, stamp(self._name)
        if last and last[1] and last[0] == now:
            return last[3]
        settled = is_settled(now)
        text = read_text(self.path)
        value = last[3] if last and last[2] == text else self._parse(text)
        self._last = now, settled, text, value
        return value

    def expect(self, text: str, value: T) -> None:
        """Spare the parsing of text that we have just written ourselves."""
        self._last = None, False, text, value

    def trust(self, value: T) -> None:
        """Take the file, which we have just replaced, to hold this value until its stamp changes."""
        self._last = stamp(self._name), True, None, value
