"""Frames: one UTF-8 JSON object a line."""

from collections.abc import Iterator
from typing import IO, Annotated, Any

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._recall.cap import Cap
from pi_memory._session.context import Marks

MAX_FRAME_BYTES = 16 * 2**20
Frame = dict[str, Any]
_Name = Annotated[str, msgspec.Meta(max_length=8192, pattern=r"\A[^\x00]*\Z")]


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of every type of request. Unknown ones are ignored, and null stands for absent."""

    type: str
    session: _Name = ""
    session_file: _Name = ""
    session_name: str = ""
    cwd: _Name = ""
    model: _Name = ""
    env: dict[str, _Name] | None = None
    """The session's settings; without it, the sidecar's own."""
    environment: dict[str, str] | None = None
    """All of the session's variables, for a Pi that is started on its behalf. They are never stored."""
    commands: list[str] = []
    """The session's slash commands, so that one at the start of a prompt can be told from a path."""
    subagent: bool = False
    ephemeral: bool = False
    """The session is not to be recorded, as with `pi --no-session`."""
    calls: bool = False
    """The client answers `call` frames."""
    dialogs: bool = False
    wait_ms: float | None = None
    """How long the client will wait for the reply."""

    query: str | None = None
    top_k: int | None = None
    min_relevance: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    wait: bool = False
    prompt: str | None = None
    reply: str = ""
    files: list[str] = []
    """The paths that a turn touched."""
    output: str = ""
    paths: list[str] = []
    command: str = ""
    error: str = ""
    cap: Cap = Cap()
    marks: list[Marks] | None = None
    """Those of the injections in the model's context. Without them, the sidecar keeps track."""
    summary: str = ""
    compaction: str = ""
    proposal: str = ""
    export: str = ""
    reason: str = "quit"
    name: str = ""
    args: Any = None
    event: bytes = b""
    """What a hook was given, unread. In a frame, bytes are base64."""
    variables: bytes = b""
    """A hook's environment: NAME=value, separated by NUL."""


def lines(stream: IO[bytes]) -> Iterator[bytes]:
    """The lines that are not blank. One too long is cut just past the limit, and `decode` refuses it."""
    while line := stream.readline(MAX_FRAME_BYTES + 1):
        if line.strip():
            yield line
        while not line.endswith(b"\n") and (line := stream.readline(2**20)):
            pass


def decode(line: bytes) -> Frame:
    """One line as a frame. Raises `PiMemoryError` if it is too long or no JSON object."""
    if len(line) > MAX_FRAME_BYTES:
        raise PiMemoryError(f"A frame is at most {MAX_FRAME_BYTES >> 20} MB.")
    try:
        return msgspec.json.decode(line.removeprefix(b"\xef\xbb\xbf"), type=Frame)
    except (ValueError, RecursionError) as error:
        raise PiMemoryError(f"A frame is one UTF-8 JSON object a line ({error}).") from None


def request_from(frame: Frame) -> Request:
    """Check a frame's fields. Raises `PiMemoryError` if one has the wrong type."""
    try:
        return msgspec.convert({key: value for key, value in frame.items() if value is not None}, Request)
    except msgspec.ValidationError as error:
        raise PiMemoryError(f"Bad frame: {error}.") from None


def encode(frame: Frame) -> bytes:
    """A frame as one line."""
    return msgspec.json.encode(frame) + b"\n"
