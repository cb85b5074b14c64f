"""When a sync that nobody waits for runs: any process asks for one, and a single worker process does it.

The worker is a process of its own so that it outlives the command or session that asked, and so that a
merge takes no time from a turn. It ends when nothing more is asked for.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from pi_memory._sync import setup
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

RETRY_SECONDS = (5, 10, 20, 40, 80, 160, 300, 300)
"""The waits after each failure in a row. Then the worker ends, and the next request starts afresh."""
URGENT_RETRY_SECONDS = 15
"""The longest of those waits that an urgent request puts up with."""
_START_SECONDS = 20.0
_POLL_SECONDS = 0.25


class _Request(msgspec.Struct):
    """All that has been asked for since the last sync began. Times are epoch seconds."""

    due: float | None = None
    urgent: bool = False
    worker_started: float = 0
    """When a worker was started that has not yet taken its lock."""


def ask(folder: Folder, start_worker: Callable[[], None], seconds: float, *, urgent: bool = False) -> None:
    """Have a sync begin within so many `seconds`, or once the wait after a failure is over."""
    with _editing_request(folder) as request:
        now = time.time()
        request.due = min(request.due or math.inf, now + seconds)
        request.urgent |= urgent
        if abs(now - request.worker_started) > _START_SECONDS:
            with suppress(files.Busy), _worker_lock(folder):
                start_worker()
                request.worker_started = now


def serve(folder: Folder, try_sync: Callable[[], bool], longest_delay: float) -> None:
    """Be the folder's worker, unless it has one. `try_sync` returns whether it succeeded.

    No request waits over `longest_delay` seconds, even if the clock is set back.
    """
    with ExitStack() as working, suppress(files.Busy):
        if not setup.is_set_up(folder):
            return
        with _editing_request(folder) as request:
            request.worker_started = 0
            working.enter_context(_worker_lock(folder))
        failures = 0
        while _wait_until_due(folder, failures, longest_delay):
            with _editing_request(folder) as request:
                request.due, request.urgent = None, False
            failures = 0 if try_sync() else failures + 1
            if not setup.is_set_up(folder):
                return
            with _editing_request(folder) as request:
                if failures > len(RETRY_SECONDS) or not (failures or request.due):
                    working.close()  # here, so that whoever asks next starts a new worker
                    return


def _wait_until_due(folder: Folder, failures: int, longest_delay: float) -> bool:
    """Sleep until the next sync should begin. False if sync has been stopped meanwhile."""
    began, before = time.time(), setup.load(folder)  # unlike a monotonic clock, it counts a laptop's sleep
    while current := setup.load(folder):
        request, waited = files.read_state(_file(folder), _Request, _Request()), abs(time.time() - began)
        mended_by_hand = current != before and not current.last_error
        if not failures or mended_by_hand:
            is_due = time.time() >= (request.due or 0) or waited >= longest_delay
        else:
            is_due = waited >= RETRY_SECONDS[failures - 1] or (
                request.urgent and waited >= URGENT_RETRY_SECONDS
            )
        if is_due:
            return True
        time.sleep(_POLL_SECONDS)
    return False


@contextmanager
def _editing_request(folder: Folder) -> Iterator[_Request]:
    with folder.lock("sync-request"):
        old = files.read_state(_file(folder), _Request, _Request())
        yield (request := msgspec.structs.replace(old))
        if request != old:
            files.write_state(_file(folder), request)


def _worker_lock(folder: Folder) -> AbstractContextManager[None]:
    return folder.lock("sync-worker", 0)


def _file(folder: Folder) -> Path:
    return folder.local / "sync-request.json"
