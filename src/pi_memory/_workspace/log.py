"""Log files, through `logging`: masked, rotated, and with tracebacks.

One process may serve several memory folders, so each file has a logger of its own. None of them is
registered with `logging`, which keeps our records out of the handlers of a program that imports us.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from logging.handlers import RotatingFileHandler
from pathlib import Path

from pi_memory._safety.secrets import mask
from pi_memory._safety.terminal import printable
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

_MAX_BYTES = 1_000_000
_TOPIC_LOG_KEPT_BYTES = 200_000
_every_folder = logging.Logger("pi_memory")
"""The parent of each folder's logger. It has a handler only inside `echo_to_stderr`."""


def logger_for(folder: Folder) -> logging.Logger:
    """The logger that writes logs/pi-memory.log. Before the memory folder exists it writes nothing."""
    return _folder_logger(folder.logs / "pi-memory.log")


def job_error_logger(folder: Folder) -> logging.Logger:
    """The logger that writes logs/maintenance.err.log, where the daily job's errors go too."""
    return _folder_logger(folder.logs / "maintenance.err.log")


def topic_logger(path: Path) -> logging.Logger:
    """A logger for topic-memory.log, which is cut to its end in place, as pi-topic-memory cut it."""

    def keep_end(_source: str, _backup: str) -> None:
        files.write(path, path.read_bytes()[-_TOPIC_LOG_KEPT_BYTES:].partition(b"\n")[2], durable=False)

    logger, handler = logging.Logger("pi_memory.topics"), _SharedFileHandler(path, make_parents=True)
    handler.rotator = keep_end
    logger.addHandler(handler)
    return logger


@contextmanager
def echo_to_stderr() -> Iterator[None]:
    """Inside this block, every folder's log records also go to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_MaskingFormatter())
    _every_folder.addHandler(handler)
    try:
        yield
    finally:
        _every_folder.removeHandler(handler)


@lru_cache(maxsize=64)
def _folder_logger(path: Path) -> logging.Logger:
    logger = logging.Logger("pi_memory.folder")
    logger.parent = _every_folder
    logger.addHandler(_SharedFileHandler(path, make_parents=False))
    return logger


class _MaskingFormatter(logging.Formatter):
    """Writes `[UTC time] message` and any traceback, with secrets masked and no terminal codes."""

    def __init__(self) -> None:
        super().__init__("[%(asctime)s] %(message)s")

    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z"

    def formatMessage(self, record: logging.LogRecord) -> str:
        return " ".join(super().formatMessage(record).splitlines())

    def format(self, record: logging.LogRecord) -> str:
        return printable(mask(super().format(record)))


class _SharedFileHandler(RotatingFileHandler):
    """Opens its file for each record, because another process may have rotated or purged it meanwhile."""

    def __init__(self, path: Path, *, make_parents: bool) -> None:
        super().__init__(path, "a", _MAX_BYTES, backupCount=1, encoding="utf-8", delay=True, errors="replace")
        self.setFormatter(_MaskingFormatter())
        self._path, self._make_parents = path, make_parents

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            if self._make_parents:
                files.make_folder(self._path.parent)
            self._path.parent.mkdir(exist_ok=True, mode=0o700)
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
            super().emit(record)
            stream, self.stream = self.stream, None
            if stream:
                stream.close()

    def handleError(self, record: logging.LogRecord) -> None:
        """A log that cannot be written must stop nothing, and print nothing."""
