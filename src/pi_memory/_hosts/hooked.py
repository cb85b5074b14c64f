"""`HookedHost`: what the agents share that run `pi-memory hook AGENT` at each event of a session."""

import os
import time
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from subprocess import CompletedProcess
from typing import Literal

import msgspec

from pi_memory._errors import HelperError, PiMemoryError, describe
from pi_memory._hosts import one_shot
from pi_memory._hosts.base import (
    HELPER_CHILD,
    Message,
    ModelAnswer,
    ModelCall,
    NotASession,
    Presence,
    SessionHeader,
    ShellCommand,
    Transcript,
)
from pi_memory._hosts.config import Plan
from pi_memory._hosts.records import Record, field, parse_record, string, without_memory
from pi_memory._hosts.servers import UNKNOWN
from pi_memory._workspace import files
from pi_memory._workspace.settings import Settings

Environment = Mapping[str, str]
EventKind = Literal["start", "compacted", "prompt", "calling", "tool", "reply", "end"]
Said = Message | ShellCommand

SERVER = "pi-memory"
"""The name of our MCP server in an agent's configuration."""
OUR_TOOLS = "pi.memory_+memory_(search|save|forget|topic)"
"""Matches the end of the name that any agent gives to one of our tools."""

_MAX_TEXT_CHARS = 1_000_000
_OFF_SUFFIX = ".pi-memory-off"


@dataclass(frozen=True)
class Event:
    """One event of a session, in the same form for every agent."""

    kind: EventKind
    """calling: the model is about to call one of our tools. tool: it has used one of its own."""
    name: str
    """The agent's own name for it."""
    session: str
    cwd: str
    file: str
    """The transcript, which may not exist yet."""
    subagent: str = ""
    """The id of the subagent whose event this is."""
    ephemeral: bool = False
    is_watched: bool = True
    """False if it is known that no person reads the agent's screen."""
    takes_context: bool = True
    """False if the agent would do harm with a text for the model at this event."""
    compaction: str = ""
    """For an agent that announces none: a value that changes with each compaction."""
    prompt: str = ""
    reply: str = ""
    model: str = ""
    """At a reply: the session's model, as `HookedHost.model_name` gives it."""
    tool: str = ""
    arguments: object = None
    paths: Sequence[str] = ()
    command: str = ""
    error: str = ""


class HookedHost(ABC):
    """An agent that reaches us through hooks. `Host` documents the methods that it shares with Pi."""

    name: str
    title: str
    shell_variable: str
    event_kinds: Mapping[str, EventKind]
    """The agent's events that we listen to."""
    max_size = 200_000
    """The most text that one hook can give the model, in the unit of `size_of`."""
    sends_cap_with_each_request = False
    """The cap is no part of the stored conversation, so the agent asks for the same one again."""

    # Events

    def parse_event(self, raw: bytes, environment: Environment) -> Event | None:
        """What a hook was given. None for whatever we do not know, such as another program's events."""
        record = parse_record(raw)
        name, session, cwd, file = (
            string(record, key) for key in ("hook_event_name", "session_id", "cwd", "transcript_path")
        )
        if name not in self.event_kinds or not (session and cwd) or "\0" in cwd + file:
            return None
        kind = "compacted" if string(record, "source") in ("compact", "clear") else self.event_kinds[name]
        event = Event(
            kind,
            name,
            session,
            cwd,
            file,
            subagent=string(record, "agent_id"),
            prompt=string(record, "prompt"),
            reply=string(record, "last_assistant_message"),
            tool=string(record, "tool_name"),
            arguments=field(record, "tool_input"),
            command=string(record, "tool_input", "command"),
        )
        event = self._complete_event(event, record, environment)
        return replace(
            event, prompt=_clipped(event.prompt), reply=_clipped(event.reply), error=_clipped(event.error)
        )

    def format_reply(self, event: Event, context: str, notice: str, cap: str) -> Record:
        """What the hook prints: `context` for the model, and `notice` for the user."""
        for_model = {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": context}}
        return (for_model if context else {}) | ({"systemMessage": notice} if notice else {})

    def size_of(self, text: str) -> int:
        """A text's size as the agent counts it: in JavaScript's characters."""
        return len(text.encode("utf-16-le", "replace")) // 2

    def note_start(self, event: Event, environment: Environment) -> None:  # noqa: B027
        """Keep what can be known only when a session starts. It is called for every event."""

    def note_turn(self, event: Event, environment: Environment) -> None:  # noqa: B027
        """Bring `event.file` up to date, where the agent does not write it."""

    def user_words(self, prompt: str, commands: Collection[str] = ()) -> str:
        return without_memory(prompt)

    def shell_session(self, environment: Environment) -> str:
        return environment.get(self.shell_variable, "")

    @abstractmethod
    def _complete_event(self, event: Event, record: Record, environment: Environment) -> Event:
        """Add what this agent reports in a way of its own."""

    # Transcripts

    def read_header(self, path: Path) -> SessionHeader:
        if header := self._header(path):
            return header
        raise NotASession(f"{path} is not a session of {self.title}.")

    def read_transcript(self, path: Path) -> Transcript:
        """The words are held in memory. Tool output, which is most of such a file, is not."""
        header = self.read_header(path)
        said = _while_on(list({each.key: each for each in self._read(path)}.values()), path)
        messages = {at: each for at, each in enumerate(said) if isinstance(each, Message) and each.text}
        commands = [
            msgspec.structs.replace(each, position=at)
            for at, each in enumerate(said)
            if isinstance(each, ShellCommand)
        ]

        def messages_at(positions: Iterable[int]) -> Iterator[Message]:
            return (messages[position] for position in positions)

        return Transcript(header, self._last_model(path), (), tuple(messages), messages_at, lambda: commands)

    def note_off(self, event: Event) -> None:
        """Keep this prompt's turn out of the transcript, by noting its time in a file beside that."""
        if event.kind == "prompt" and event.file and not (event.ephemeral or event.subagent):
            files.append_lines(Path(event.file + _OFF_SUFFIX), f"{time.time()}\n".encode())

    @abstractmethod
    def reopen_command(self, path: Path) -> str: ...

    @abstractmethod
    def _header(self, path: Path) -> SessionHeader | None:
        """None if the file is not this agent's."""

    @abstractmethod
    def _read(self, path: Path) -> Iterator[Said]:
        """What was typed, answered and run, in order. A later item replaces one with the same key."""

    def _last_model(self, path: Path) -> str:
        """As `model_name` gives it; empty where the file does not name the provider."""
        return ""

    # The agent as the helper model

    def model_name(self, provider: str, model: str) -> str:
        """AGENT:PROVIDER/MODEL, by which a helper call comes back to this agent. Empty without a model."""
        return f"{self.name}:{provider}/{model}" if model else ""

    def ask_model(self, settings: Settings, environment: Environment, call: ModelCall) -> ModelAnswer:
        if not (program := one_shot.find_program(self.name, environment)):
            raise HelperError(f"{self.title} was not found. Put `{self.name}` on PATH.")
        named = call.model.partition(":")[2]  # a user may name a model alone, such as claude:haiku
        provider, model = named.split("/", 1) if "/" in named else ("", named)
        with one_shot.empty_folder() as folder:
            env = {**environment, **self._server_variables(environment), HELPER_CHILD: "1"}
            shot = OneShot(program, provider, model, call, folder, env)
            if provider:
                self._refuse_other_server(shot)
            shot.system_file.write_text(call.system, "utf-8")
            return self._ask(shot)

    def _refuse_other_server(self, shot: "OneShot") -> None:
        """Raise `HelperError` unless the call is sure to go where the session's own requests went."""
        choose = "name a helper in PI_MEMORY_HELPER_MODEL and run `pi-memory learn`."
        if shot.provider.endswith(f"@{UNKNOWN}"):
            raise HelperError(
                f"the session's server is not known, so nothing was sent. To learn it, {choose}"
            )
        if (now := self._helper_provider(shot)) != shot.provider:
            raise HelperError(
                f"the session used {shot.provider}, and {self.title} would now use {now}, so nothing was "
                f"sent. Point its user settings and variables at the session's server, or {choose}"
            )

    def _server_variables(self, environment: Environment) -> Environment:
        """The variables that choose a server, as the agent's own files will set them for the helper.

        The helper is started with them, so that what is checked is what it uses.
        """
        return {}

    @abstractmethod
    def _helper_provider(self, shot: "OneShot") -> str:
        """The provider that this call would reach, named as a session's is. Raises `HelperError`."""

    @abstractmethod
    def _ask(self, shot: "OneShot") -> ModelAnswer: ...

    # Installing

    @abstractmethod
    def config_folder(self, environment: Environment) -> Path:
        """The folder of the user's own configuration."""

    def install(self, settings: Settings, *, dry_run: bool) -> list[str]:
        plan = Plan(settings, self.name, adds_hooks=not self._is_installed(settings))
        notes = self._plan_install(plan, settings)
        said = plan.carry_out(dry_run=dry_run, installs=True)
        return [*(said or [f"{self.title} has pi-memory already."]), *notes]

    def uninstall(self, settings: Settings, cwd: Path, *, dry_run: bool) -> list[str]:
        plan = Plan(settings, self.name)
        notes = self._plan_uninstall(plan) if self._is_installed(settings) or plan.has_notes else []
        return [*plan.carry_out(dry_run=dry_run, installs=False), *notes]

    def presence(self, settings: Settings) -> Presence | None:
        if not (self.config_folder(os.environ).is_dir() or one_shot.find_program(self.name, os.environ)):
            return None
        try:
            if not self._is_installed(settings):
                return Presence(self.name, False, False, f"Run `pi-memory install {self.name}`.")
            obstacle = self._obstacle(Plan(settings, self.name))
        except (PiMemoryError, OSError) as error:
            return Presence(self.name, False, False, describe(error))
        return Presence(self.name, True, not obstacle, obstacle)

    def conflicts(self, settings: Settings) -> list[str]:
        return []

    @abstractmethod
    def _is_installed(self, settings: Settings) -> bool: ...

    @abstractmethod
    def _plan_install(self, plan: Plan, settings: Settings) -> list[str]:
        """Returns what the user must still do."""

    @abstractmethod
    def _plan_uninstall(self, plan: Plan) -> list[str]:
        """Returns what the user must still do."""

    @abstractmethod
    def _obstacle(self, plan: Plan) -> str:
        """What keeps the installed hooks from running, with its cure; empty if nothing does."""


@dataclass(frozen=True)
class OneShot:
    """One helper call through an agent's program, in an otherwise empty folder."""

    program: str
    provider: str
    model: str
    call: ModelCall
    folder: Path
    environment: Environment

    @property
    def system_file(self) -> Path:
        """The file that holds the system prompt."""
        return self.folder / "system.md"

    def run(self, *arguments: str, cwd: Path | None = None, **variables: str) -> CompletedProcess[bytes]:
        """Run the program with the prompt on its standard input. Raises `HelperError` or `TimeoutError`."""
        command, env = [self.program, *arguments], {**self.environment, **variables}
        return one_shot.run(command, cwd or self.folder, env, self.call.prompt.encode(), self.call.timeout_ms)


def failure(done: CompletedProcess[bytes], reported: str) -> HelperError:
    """The error of a run that gave no answer: what it reported, or else the end of what it printed."""
    printed = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace")[-250:]
    return HelperError(reported or printed or f"it exited with {done.returncode}.")


def token_count(usage: object, *keys: str) -> int:
    """The sum of these numbers in a report of usage."""
    return sum(count for key in keys if isinstance(count := field(usage, key), int))


def _clipped(text: str) -> str:
    half = _MAX_TEXT_CHARS // 2
    return text if len(text) <= _MAX_TEXT_CHARS else f"{text[:half]}\n{text[-half:]}"


def _while_on(said: list[Said], path: Path) -> list[Said]:
    """Leave out each turn whose prompt is the nearest in time to one that `note_off` saw.

    The nearest, since some agents stamp a prompt before its hook runs and others after.
    """
    noted = []
    for line in files.read_text(Path(f"{path}{_OFF_SUFFIX}")).split():
        with suppress(ValueError):
            noted.append(float(line))
    if not noted:
        return said
    starts = [at for at, each in enumerate(said) if isinstance(each, Message) and each.role == "user"]
    prompts = sorted((_seconds(said[at]), at) for at in starts)
    off = set()
    for when in noted if prompts else ():
        after = bisect(prompts, (when, 0))
        off.add(min(prompts[max(after - 1, 0) : after + 1], key=lambda prompt: abs(prompt[0] - when))[1])
    turns = zip(starts, [*starts[1:], len(said)], strict=False)
    return [each for start, end in turns if start not in off for each in said[start:end]]


def _seconds(said: Said) -> float:
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(said.at).timestamp()
    return 0
