"""The `local` embedder: keep the worker process alive, and pass texts to it."""

import itertools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from pi_memory._embedding.base import Identity, Matrix, Vector
from pi_memory._embedding.download import DIM, MODEL, model_missing
from pi_memory._embedding.runtime import runtime_problem
from pi_memory._embedding.worker import WorkerReply, WorkerRequest
from pi_memory._errors import PiMemoryError, describe

_RETRY_SECONDS = 300.0
_HUNG_SECONDS = 30.0
_MAX_CHARS = 4000
_MAX_WAITING_BYTES = 48_000
"""Less than a pipe holds, so that a frozen worker cannot block whoever writes to it."""
_WORKER_ENV = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": "262144",  # or glibc keeps the 75 MB that loading the weights frees
}
_STOPPED = (
    "The embedding model's process stopped. Try again; if it recurs, check that 300 MB of memory are free."
)


class _SentText(NamedTuple):
    """A text that the worker has been sent and has not answered yet."""

    future: Future[Vector]
    sent_at: float
    size: int


class LocalEmbedder:
    """An `Embedder` that runs the local model in a worker process, which it owns.

    A worker that dies or hangs is replaced. After a failure to load, the next try comes five minutes later,
    or as soon as a missing model has arrived.
    """

    identity = Identity("local", MODEL, DIM)

    def __init__(self) -> None:
        self.problem = runtime_problem()
        self.ready = False
        self._changed = threading.Condition()
        self._process: subprocess.Popen[bytes] | None = None
        self._supervised = self._closed = self._lacked_model = False
        self._retry_at = 0.0
        self._numbers = itertools.count()
        self._waiting: dict[int, _SentText] = {}

    def start(self) -> None:
        with self._changed:
            if self._supervised or self._closed:
                return
            if time.monotonic() >= self._retry_at or (self._lacked_model and not model_missing()):
                self._supervised = True
                threading.Thread(target=self._supervise, name="embedder", daemon=True).start()

    def wait(self) -> bool:
        with self._changed:
            self.start()
            self._changed.wait_for(lambda: self.ready or not self._supervised)
            return self.ready

    def submit(self, text: str) -> Future[Vector]:
        return self._send(text, backlog=False)

    def embed(self, texts: Sequence[str]) -> Matrix:
        return np.array([self._read(text) for text in texts], np.float32).reshape(len(texts), DIM)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._kill()
            self._changed.wait_for(lambda: not self._supervised)

    def _read(self, text: str) -> Vector:
        """Read one stored text, waiting for the worker to load if need be."""
        for _ in range(2):  # a worker that was killed is started again
            if not self.wait():
                break
            try:
                return self._send(text, backlog=True).result(_HUNG_SECONDS)
            except (TimeoutError, PiMemoryError):
                with self._changed:
                    self._kill_if_hung()
                    self._changed.wait_for(lambda: not self._waiting, _HUNG_SECONDS)
        raise PiMemoryError(self.problem or _STOPPED)

    def _send(self, text: str, backlog: bool) -> Future[Vector]:
        """Write a text to the worker. The future fails at once if the worker is not ready or is too busy."""
        future: Future[Vector] = Future()
        future.set_running_or_notify_cancel()
        request = WorkerRequest(
            next(self._numbers), text[:_MAX_CHARS].encode(errors="replace").decode(), backlog
        )
        line = msgspec.json.encode(request) + b"\n"
        with self._changed:
            self._kill_if_hung()
            busy = sum(sent.size for sent in self._waiting.values()) + len(line) > _MAX_WAITING_BYTES
            if busy or not (self.ready and self._process and self._process.stdin):
                future.set_exception(PiMemoryError(self.problem or "The embedding model is not ready yet."))
                return future
            self._waiting[request.number] = _SentText(future, time.monotonic(), len(line))
            with suppress(OSError):  # the supervisor fails all that waits on a dead worker
                self._process.stdin.write(line)
                self._process.stdin.flush()
        return future

    def _kill_if_hung(self) -> None:
        if any(time.monotonic() - sent.sent_at >= _HUNG_SECONDS for sent in self._waiting.values()):
            self._kill()

    def _kill(self) -> None:
        self.ready = False
        if self._process:
            self._process.kill()

    def _supervise(self) -> None:
        """Run workers until one reports a failure, or three in a row end before any vector."""
        problem, runs_without_a_vector = "", 0
        while not problem and not self._closed and runs_without_a_vector < 3:
            try:
                last = self._run_worker()
            except OSError as error:
                last = WorkerReply("failed", problem=f"{describe(error)}. {_STOPPED}")
            problem = last.problem
            runs_without_a_vector = 0 if last.kind == "read" else runs_without_a_vector + 1
        lacked_model = not self._closed and model_missing()
        with self._changed:
            self.problem = None if self._closed else problem or _STOPPED
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._supervised, self._lacked_model = False, lacked_model
            self._changed.notify_all()

    def _run_worker(self) -> WorkerReply:
        """Start one worker, hand each reply to its future until the worker ends, and return the last."""
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pi_memory._embedding.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _WORKER_ENV,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        reply = WorkerReply("failed")
        with self._changed:
            self._process = process
            if self._closed:
                self._kill()
        with suppress(OSError, msgspec.DecodeError), process:
            try:
                for line in process.stdout or ():
                    reply = msgspec.json.decode(line, type=WorkerReply)
                    with self._changed:
                        if reply.kind == "ready":
                            self.ready, self.problem = True, None
                        elif reply.kind == "read":
                            vector = np.frombuffer(reply.vector, np.float32)
                            self._waiting.pop(reply.number).future.set_result(vector)
                        self._changed.notify_all()
            finally:
                with self._changed:
                    self._kill()
                    while self._waiting:
                        self._waiting.popitem()[1].future.set_exception(PiMemoryError(_STOPPED))
                    self._changed.notify_all()
        return reply
