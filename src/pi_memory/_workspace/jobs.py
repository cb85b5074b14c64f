"""The one runner of background jobs, and the record of how each last failed.

A job is named by what it does, in words that a user can read: "Learning from a session". Its last failure
is logged with a traceback, stays in `status` until the job succeeds, and is told to one session.
"""

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import msgspec
from msgspec.structs import replace

from pi_memory._errors import HelperError, PiMemoryError, describe
from pi_memory._safety.secrets import mask
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.log import logger_for
from pi_memory._workspace.state import State, digest

_FAILURES_KEPT = 200
_FORGET_AFTER_SECONDS = 14 * 86_400
"""A job that has not failed again for this long is no longer being tried."""
_GIVE_WAY_SECONDS = 0.05
_CONCURRENT_JOBS = 8


class JobFailure(msgspec.Struct, frozen=True):
    """The last error of one job. Its texts are masked."""

    job: str
    message: str
    """What happened, and the cure."""
    at: float
    """In epoch seconds."""
    traceback: str = ""
    helper: str = ""
    """The helper model that could not be asked, if that was the cause."""
    told: bool = False

    @property
    def cause(self) -> str:
        """Equal for the failures that one cure would end."""
        return self.helper or self.message

    @property
    def sentence(self) -> str:
        """The failure as the user is told it."""
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.at))
        return f"{self.job} failed at {when}. {self.message}"


class Jobs:
    """Runs the work that no caller waits for. It owns the threads, and the table of failures.

    `subject` tells apart runs of one job that can fail independently, such as a project or a session file.
    """

    def __init__(self, folder: Folder, state: State) -> None:
        self._folder, self._state = folder, state
        self._failures = state.records("failures", JobFailure, keep=_FAILURES_KEPT)
        self._in_order = ThreadPoolExecutor(1, "jobs-in-order")
        self._concurrent = ThreadPoolExecutor(_CONCURRENT_JOBS, "jobs-concurrent")
        self._turns_waiting, self._turn_answered = 0, threading.Condition()

    @contextmanager
    def after_this(self) -> Iterator[None]:
        """Queued jobs wait a moment for this block, which a user waits for. They would take its CPU."""
        with self._turn_answered:
            self._turns_waiting += 1
        try:
            yield
        finally:
            with self._turn_answered:
                self._turns_waiting -= 1
                self._turn_answered.notify_all()

    @contextmanager
    def attempt(self, job: str, subject: str = "") -> Iterator[None]:
        """Run the block as a job, on this thread. An error is recorded instead of raised."""
        try:
            yield
        except Exception as error:
            self.record_failure(job, subject, error)
        else:
            self.record_success(job, subject)

    def run_in_order(self, job: str, work: Callable[[], object], subject: str = "") -> Future[object]:
        """Queue quick work behind the work that was queued before it. After `close` it is dropped."""
        latest_start = time.monotonic() + _GIVE_WAY_SECONDS

        def run() -> object:
            with self._turn_answered:
                self._turn_answered.wait_for(lambda: not self._turns_waiting, latest_start - time.monotonic())
            return self.attempt(job, subject)(work)()

        with suppress(RuntimeError):
            return self._in_order.submit(run)
        dropped = Future[object]()
        dropped.set_result(None)
        return dropped

    def run_concurrently(self, job: str, work: Callable[[], object], subject: str = "") -> None:
        """Start work that may wait for a model, so that it holds up no other job."""
        with suppress(RuntimeError):
            self._concurrent.submit(self.attempt(job, subject)(work))

    def wait_for_queued_jobs(self) -> None:
        """Return once all that was given to `run_in_order` so far has run."""
        with suppress(RuntimeError):
            self._in_order.submit(lambda: None).result()

    def close(self) -> None:
        """Finish the queued work. Work that waits for a model is not waited for."""
        self._concurrent.shutdown(wait=False, cancel_futures=True)
        self._in_order.shutdown()

    def record_failure(self, job: str, subject: str, error: Exception) -> None:
        """Log an error and keep it as the job's last. Never raises: the disk may be what failed."""
        logger_for(self._folder).error("%s failed: %s", job, describe(error), exc_info=error)
        message = describe(error)
        if not isinstance(error, PiMemoryError | OSError):
            message += ". That is a bug: `pi-memory status --verbose` shows where."
        failure = JobFailure(
            job,
            _storable(message),
            time.time(),
            _storable("".join(traceback.format_exception(error))),
            error.helper if isinstance(error, HelperError) else "",
        )
        with suppress(PiMemoryError, OSError), self._state.transaction():
            told = any(other.told for other in self.failures() if other.cause == failure.cause)
            self._failures.put(digest(job, subject), replace(failure, told=told))

    def record_success(self, job: str, subject: str = "") -> None:
        """Forget the job's last error, if it has one."""
        with suppress(PiMemoryError, OSError):
            if (key := digest(job, subject)) in self._failures:
                self._failures.delete([key])

    def record_helper_answered(self, helper: str) -> None:
        """Forget every failure to reach this helper model, whichever job met it."""
        with suppress(PiMemoryError, OSError):
            self._failures.delete(key for key, old in self._failures.all().items() if old.helper == helper)

    def failures(self) -> list[JobFailure]:
        """The latest failure of each cause, the oldest first."""
        recent = (
            old for old in self._failures.all().values() if time.time() - old.at < _FORGET_AFTER_SECONDS
        )
        return list({failure.cause: failure for failure in recent}.values())

    def take_untold_failures(self) -> list[JobFailure]:
        """The failures that no session has been told of. They now count as told."""
        if all(failure.told for failure in self.failures()):
            return []
        with self._state.transaction():
            untold = [failure for failure in self.failures() if not failure.told]
            for key, failure in self._failures.all().items():
                self._failures.put(key, replace(failure, told=True))
        return untold

    def rewrite_failures(self, rewrite: Callable[[str], str]) -> None:
        """Pass every stored message and traceback through `rewrite`. For a purge."""
        with self._state.transaction():
            for key, old in self._failures.all().items():
                new = replace(old, message=rewrite(old.message), traceback=rewrite(old.traceback))
                self._failures.put(key, new)


def _storable(text: str) -> str:
    return mask(text.encode(errors="replace").decode())
