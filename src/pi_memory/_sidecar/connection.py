"""One client's connection: its requests in order, and the sidecar's calls back to it."""

import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any

import msgspec

from pi_memory._errors import HelperError, PiMemoryError, describe
from pi_memory._hosts.base import ModelAnswer, ModelCall
from pi_memory._safety.secrets import mask
from pi_memory._sidecar import frames
from pi_memory._sidecar.frames import Frame

_MAX_QUEUED = 64
_GRACE_SECONDS = 2.0
# A dialog waits on the user and a start on imports; neither must hold up the cap or a prompt.
_UNORDERED = ("command", "dispute", "start")


class Connection:
    """Reads one client's frames and writes the replies. It owns the calls that await an answer."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes], log: logging.Logger) -> None:
        self._reader, self._writer, self._log = reader, writer, log
        self._writing = threading.Lock()
        self._numbers = itertools.count(1)
        self._calls: dict[int, Future[Frame]] = {}
        self.open = True

    def serve(self, handle: Callable[[Frame, float], Frame]) -> None:
        """Answer until the client has gone. `handle` gets each frame and its arrival on `time.monotonic`."""
        waiting: queue.Queue[tuple[Frame | Exception, float] | None] = queue.Queue(_MAX_QUEUED)

        def work() -> None:
            while item := waiting.get():
                if isinstance(item[0], dict) and item[0].get("type") in _UNORDERED:
                    threading.Thread(target=self._answer, args=(handle, *item), daemon=True).start()
                else:
                    self._answer(handle, *item)

        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        with suppress(OSError):
            for line in frames.lines(self._reader):
                try:
                    frame = frames.decode(line)
                except PiMemoryError as error:
                    waiting.put((error, 0))
                    continue
                if frame.get("type") != "answer":
                    waiting.put((frame, time.monotonic()))
                elif isinstance(number := frame.get("call_id"), int) and (
                    call := self._calls.pop(number, None)
                ):
                    call.set_result(frame)
        self.open = False
        while self._calls:
            with suppress(KeyError):
                self._calls.popitem()[1].set_exception(ConnectionError("The session has ended."))
        waiting.put(None)
        worker.join()

    def call(self, method: str, args: object, timeout: float | None = None) -> Any:
        """Have the extension run `method`, and return its value.

        Raises `PiMemoryError` if it fails, `TimeoutError`, or `ConnectionError` when the client has gone.
        """
        number = next(self._numbers)
        answered = self._calls[number] = Future()
        try:
            if not self.open:
                raise ConnectionError("The session has ended.")
            self._send({"type": "call", "call_id": number, "method": method, "args": args})
            answer = answered.result(timeout)
        finally:
            self._calls.pop(number, None)
        if "error" in answer:
            raise PiMemoryError(str(answer["error"]))
        return answer.get("value")

    def ask_model(self, call: ModelCall) -> ModelAnswer:
        """Ask a model through the session's Pi, which has the credentials. This is an `AskModel`."""
        try:
            return msgspec.convert(
                self.call("complete", call, call.timeout_ms / 1000 + _GRACE_SECONDS), ModelAnswer
            )
        except (PiMemoryError, msgspec.ValidationError) as error:
            raise HelperError(str(error)) from None

    def _answer(self, handle: Callable[[Frame, float], Frame], frame: Frame | Exception, at: float) -> None:
        asked = (
            {"request_id": frame["request_id"]} if isinstance(frame, dict) and "request_id" in frame else {}
        )
        try:
            if isinstance(frame, Exception):
                raise frame
            self._send(handle(frame, at) | asked)
        except Exception as error:
            if not isinstance(error, PiMemoryError | ConnectionError):
                self._log.exception("A request failed")
            problem = mask(describe(error)).encode(errors="replace").decode()
            with suppress(RecursionError):
                self._send({"type": "error", "error": problem} | asked)

    def _send(self, frame: Frame) -> None:
        line = frames.encode(frame)
        with self._writing, suppress(OSError, ValueError):
            self._writer.write(line)
            self._writer.flush()
