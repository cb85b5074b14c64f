"""`Host`: all that differs from one coding agent to the next, and the records that pass through it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._workspace.settings import Settings

HELPER_CHILD = "PI_MEMORY_HELPER_CHILD"
"""Set for a host that runs only to answer a helper call. Memory stays off inside it."""
HOOK_PID = "_PI_MEMORY_HOOK_PID"
"""A hook adds it to its variables, so that the agent's process can be found above it."""


class ModelCall(msgspec.Struct, frozen=True):
    """One question to a model. The extension gets it as a `complete` call."""

    model: str
    system: str
    prompt: str
    thinking: str = ""
    timeout_ms: int = 30_000
    api_key: str = ""


class ModelAnswer(msgspec.Struct, frozen=True):
    """What a model answered."""

    text: str
    tokens: int = 0
    """Input and output together; 0 when the provider does not say."""
    cut: bool = False
    """The provider ended it early."""
    stop_reason: str = ""
    """The provider's own word for why it ended, if it gave one."""


AskModel = Callable[[ModelCall], ModelAnswer]
"""A way to reach a model. Raises `HelperError` or `TimeoutError`; `ConnectionError` if its session ended."""


class NotASession(PiMemoryError):
    """A file is not one of the host's session files."""


class SessionHeader(msgspec.Struct, frozen=True):
    """What a session file says of itself at its start."""

    id: str
    cwd: str
    started: str


class Message(msgspec.Struct, frozen=True):
    """The words of the user or of the assistant, without anything that the host pasted in. Not masked."""

    key: str
    """The same in every fork and clone of the session."""
    role: str
    text: str
    at: str = ""
    """When it was said, in ISO 8601; empty if the file does not say."""


def epoch_ms(iso_time: str) -> int:
    """A time of a session file in milliseconds since the epoch; 0 if it is none."""
    with suppress(ValueError, OverflowError, OSError):
        return round(datetime.fromisoformat(iso_time).timestamp() * 1000)
    return 0


class ShellCommand(msgspec.Struct, frozen=True):
    """A command that the assistant ran in a shell, and how it ended. Not masked."""

    key: str
    """The same in every fork and clone of the session."""
    position: int
    """Where it is in the file, on the scale of `Transcript.positions`."""
    command: str
    failed: bool
    output: str = ""
    """What it printed, if it failed, without anything that we added."""
    at: str = ""
    """When it ended, in ISO 8601; empty if the file does not say."""
    model: str = ""
    """The model that ran it, as provider/id. Empty: that of the transcript."""


class Compaction(msgspec.Struct, frozen=True):
    """A point at which the host replaced earlier messages by a summary."""

    id: str
    summary: str
    export: str
    """The Memory Export that was taken out of the summary, if one was."""
    summarised: tuple[int, ...]
    """The positions of the messages that it replaced."""
    summary_calls: int
    """How many model calls wrote the summary. Each was asked for an export of its own part."""


@dataclass(frozen=True)
class Transcript:
    """A session's active branch. Its messages are read on demand, since a session file may be huge."""

    header: SessionHeader
    model: str
    """The last model that the session used, as provider/id."""
    compactions: tuple[Compaction, ...]
    positions: tuple[int, ...]
    """Where each message is in the file, in order. Those said while memory was off are not among them."""
    messages_at: Callable[[Iterable[int]], Iterator[Message]]
    """Reads the messages at these positions."""
    commands: Callable[[], Iterable[ShellCommand]] = tuple
    """Reads, in order, every shell command that ended while memory was on, whether or not it failed."""


class Presence(msgspec.Struct, frozen=True):
    """An agent that was found on this machine."""

    name: str
    installed: bool
    live: bool
    todo: str = ""
    """What the user must do for memory to be live in it."""


class Host(Protocol):
    """A coding agent that we serve. It knows that agent's formats and commands, and no rule about memory."""

    name: str
    title: str
    """Its name as people write it."""
    shell_variable: str
    """It is set in the shell that the agent gives to its model."""

    def shell_session(self, environment: Mapping[str, str]) -> str:
        """The session, if these are the variables of that shell; else empty."""

    def user_words(self, prompt: str, commands: Collection[str] = ()) -> str:
        """What the user typed: the prompt less attached files, pasted skills and a leading command.

        `/skill:review fix login` becomes `fix login`. `commands` are those that the session has; any other
        first word, such as `/healthz`, stays. Every reader of a prompt goes through this.
        """

    def read_header(self, path: Path) -> SessionHeader:
        """The start of a session file. Raises `NotASession` or `OSError`."""

    def read_transcript(self, path: Path) -> Transcript:
        """A whole session file. Raises `NotASession` or `OSError`."""

    def reopen_command(self, path: Path) -> str:
        """The shell command that opens this session again."""

    def ask_model(self, settings: Settings, environment: Mapping[str, str], call: ModelCall) -> ModelAnswer:
        """Ask a model by running the agent once, with its own credentials, and with tools and memory off.

        Raises `HelperError` or `TimeoutError`.
        """

    def install(self, settings: Settings, *, dry_run: bool) -> list[str]:
        """Have the agent load pi-memory. Returns what to tell the user. Raises `PiMemoryError`."""

    def uninstall(self, settings: Settings, cwd: Path, *, dry_run: bool) -> list[str]:
        """Stop the agent loading pi-memory, in `cwd` too. Says what was removed, and what is left to do."""

    def presence(self, settings: Settings) -> Presence | None:
        """Whether memory is live in the agent. None if the agent is not on this machine."""

    def conflicts(self, settings: Settings) -> list[str]:
        """A notice, with its cure, for each memory extension that we replace and the agent still loads."""
