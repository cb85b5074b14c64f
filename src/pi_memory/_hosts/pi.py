"""Pi as a host: its commands, its session files, its one-shot mode, and how it comes to load us.

Pi's events arrive as frames from extension/, which is the other half of this file.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from pi_memory._errors import HelperError
from pi_memory._hosts import one_shot, pi_setup
from pi_memory._hosts.base import (
    HELPER_CHILD,
    Compaction,
    Message,
    ModelAnswer,
    ModelCall,
    NotASession,
    Presence,
    SessionHeader,
    ShellCommand,
    Transcript,
)
from pi_memory._hosts.records import Record, listed, parse_record, string, without_memory, without_span
from pi_memory._workspace import installation
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import digest

SPLIT_TURN = "**Turn Context (split turn):**"
"""Pi puts this line between the two parts of a summary that it made in two calls."""

_LEADING_COMMAND = re.compile(r"/(\S+)\s+(?=\S)")
_MAX_HEADER_BYTES = 65_536
_SPEAKERS = ("user", "assistant")
_SHELL_TOOLS = ("bash", "powershell")
# What Pi pastes into a user's message. A file may hold these very tags, so each runs to its last closer.
_PASTED = (('<skill name="', "</skill>"), ('<file name="', "</file>"))
_SWITCH, _TYPED = "pi-memory-switch", "pi-memory-typed"
"""The extension's own entries: memory went off or on; only this much of the next message was typed."""

# No session file, tools, extensions, skills, templates, context files or project files.
_BARE_FLAGS = ("-p", "--no-session", "-nt", "-ne", "-ns", "-np", "-nc", "-na")
# -ne drops Pi's built-in extensions too. This is the only one of them that is a provider.
_BUILT_IN_PROVIDER = "builtin:llama.cpp"
_OUTCOME = re.compile(rb"^pi-memory-outcome:(.*)", re.M)
"""The line in which extension/one-shot.ts reports."""


class Pi:
    """The Pi coding agent. `Host` documents each method."""

    name, title, shell_variable = "pi", "Pi", "PI_SESSION_ID"

    def shell_session(self, environment: Mapping[str, str]) -> str:
        return environment.get(self.shell_variable, "")

    def user_words(self, prompt: str, commands: Collection[str] = ()) -> str:
        prompt = _without_pasted(prompt)
        leading = _LEADING_COMMAND.match(prompt)
        if leading and (leading[1] in commands or leading[1].startswith("skill:")):
            return prompt[leading.end() :]
        return prompt

    def read_header(self, path: Path) -> SessionHeader:
        if not path.exists() or path.is_file():
            with path.open("rb") as file:
                first = file.read(_MAX_HEADER_BYTES).lstrip(b"\xef\xbb\xbf \t\r\n").partition(b"\n")[0]
            if (header := parse_record(first)).get("type") == "session":
                return SessionHeader(*(string(header, key) for key in ("id", "cwd", "timestamp")))
        raise NotASession(f"{path} is not a Pi session. Those are the .jsonl files in Pi's sessions folder.")

    def read_transcript(self, path: Path) -> Transcript:
        header = self.read_header(path)
        with path.open("rb") as file:
            branch, model = _active_branch(file)
            compactions = tuple(_compactions(file, branch))
            edits = (_record_at(file, node.offset) for node in branch if node.kind == "context_edit")
            withdrawn = {string(edit, "targetId") for edit in edits}
            typed = dict(_messages_while_on(file, branch))
        kept = [node for node in branch if node.offset in typed and node.id not in withdrawn]
        positions = tuple(node.offset for node in kept if node.kind in _SPEAKERS)
        commands = partial(_commands_at, path, [node.offset for node in kept if node.kind != "user"])
        return Transcript(header, model, compactions, positions, partial(_messages_at, path, typed), commands)

    def reopen_command(self, path: Path) -> str:
        # By its path, since Pi finds an id only in its own folder, and offers to fork another project's.
        if path.is_relative_to(Path.home()) and os.name != "nt":
            return f"pi --session ~/{shlex.quote(str(path.relative_to(Path.home())))}"
        return f"pi --session {shlex.quote(str(path))}"

    def ask_model(self, settings: Settings, environment: Mapping[str, str], call: ModelCall) -> ModelAnswer:
        """`pi -p` gets the call, less its key, on standard input for extension/one-shot.ts."""
        if not (program := one_shot.find_program(self.name, environment)):
            raise HelperError("Pi was not found. Put `pi` on PATH, or set PI_BIN.")
        env = {**environment, HELPER_CHILD: "1", "PI_CODING_AGENT_DIR": os.path.abspath(settings.pi_dir)}
        env["PI_MEMORY_HELPER_API_KEY"] = call.api_key  # even if empty: the inherited one may be another's
        command = [program, *_BARE_FLAGS, "--model", call.model]
        command += ["-e", _BUILT_IN_PROVIDER, "-e", str(installation.EXTENSION / "one-shot.ts")]
        request = {"call": msgspec.structs.replace(call, api_key=""), "parent": os.getpid()}
        with one_shot.empty_folder() as folder:
            done = one_shot.run(command, folder, env, msgspec.json.encode(request), call.timeout_ms)
        return _answer_in(done.stdout + b"\n" + done.stderr, done.returncode)

    def install(self, settings: Settings, *, dry_run: bool) -> list[str]:
        return [pi_setup.install(settings, dry_run=dry_run)]

    def uninstall(self, settings: Settings, cwd: Path, *, dry_run: bool) -> list[str]:
        return pi_setup.uninstall(settings, cwd, dry_run=dry_run)

    def presence(self, settings: Settings) -> Presence | None:
        if pi_setup.is_installed(settings):
            return Presence(self.name, True, True)
        is_found = settings.pi_dir.is_dir() or one_shot.find_program(self.name, os.environ)
        return Presence(self.name, False, False, "Run `pi-memory install`.") if is_found else None

    def conflicts(self, settings: Settings) -> list[str]:
        return pi_setup.conflicts(settings)


def _answer_in(output: bytes, exit_code: int) -> ModelAnswer:
    if not (line := _OUTCOME.search(output)):
        raise HelperError(output.decode(errors="replace").strip() or f"Pi exited with {exit_code}.")
    if not (answer := (outcome := parse_record(line[1])).get("answer")):
        raise HelperError(string(outcome, "error") or "Pi gave no answer.")
    return ModelAnswer(string(answer, "text"), answer["tokens"] or 0, answer["cut"], answer["stop_reason"])


class _Node(NamedTuple):
    """One line of a session file, whose lines form a tree."""

    id: str
    offset: int
    kind: str
    """The role of a message, else the type of the entry, or its custom type if it is ours."""
    parent: int
    """The index of its parent among the file's nodes; -1 for a root."""
    model: str


def _active_branch(file: BinaryIO) -> tuple[list[_Node], str]:
    """The nodes from the root to the file's last line, and the last model that one of them names."""
    nodes: list[_Node] = []
    index_by_id: dict[str, int] = {}
    offset = 0
    for line in file:
        record = parse_record(line)
        if (kind := string(record, "type")) not in ("", "session"):
            message = record.get("message")
            if kind == "custom" and record.get("customType") in (_SWITCH, _TYPED):
                kind = record["customType"]
            provider = string(message or record, "provider")
            name = string(message, "model") or string(record, "modelId")
            # Where a spoiled line breaks the chain, or the format has none, the line above is the parent.
            is_root = record.get("parentId", "") is None
            parent = -1 if is_root else index_by_id.get(string(record, "parentId"), len(nodes) - 1)
            id_, model = (
                string(record, "id") or digest(line),
                f"{provider}/{name}" if provider and name else "",
            )
            index_by_id[id_] = len(nodes)
            nodes.append(_Node(id_, offset, string(message, "role") or kind, parent, model))
        offset += len(line)
    newest_first, at = [], len(nodes) - 1
    while at >= 0:
        newest_first.append(nodes[at])
        at = nodes[at].parent
    return newest_first[::-1], next((node.model for node in newest_first if node.model), "")


def _compactions(file: BinaryIO, branch: Sequence[_Node]) -> Iterator[Compaction]:
    """Those from before memory first went off. A later summary may tell what was said meanwhile."""
    index_by_id, start = {node.id: at for at, node in enumerate(branch)}, 0
    for at, node in enumerate(branch):
        if node.kind == _SWITCH and _switches_off(file, node):
            return
        if node.kind != "compaction":
            continue
        record = _record_at(file, node.offset)
        end = min(index_by_id.get(string(record, "firstKeptEntryId"), start), at)
        replaced = [earlier for earlier in branch[start:end] if earlier.kind in _SPEAKERS]
        summary, export = string(record, "summary"), string(record, "details", "memoryExport")
        # A split turn is summarised apart from the turns before it, if there are any.
        two_calls = SPLIT_TURN in summary and any(earlier.kind == "user" for earlier in replaced[1:])
        positions = tuple(earlier.offset for earlier in replaced)
        yield Compaction(node.id, summary, export, positions, 2 if two_calls else 1)
        start = end


def _switches_off(file: BinaryIO, switch: _Node) -> bool:
    return string(_record_at(file, switch.offset), "data", "memory") != "on"


def _messages_while_on(file: BinaryIO, branch: Sequence[_Node]) -> Iterator[tuple[int, str]]:
    """Where each message is that came while memory was on, with what was typed if Pi added to that."""
    is_off, typed = False, ""
    for node in branch:
        if node.kind == _SWITCH:
            is_off = _switches_off(file, node)
        elif node.kind == _TYPED:
            typed = string(_record_at(file, node.offset), "data", "text")
        elif node.kind in (*_SPEAKERS, "toolResult"):
            if not is_off:
                yield node.offset, typed if node.kind == "user" else ""
            typed = ""


def _messages_at(path: Path, typed: Mapping[int, str], offsets: Iterable[int]) -> Iterator[Message]:
    with path.open("rb") as file:
        for offset in offsets:
            record = _record_at(file, offset)
            message = record.get("message")
            if not isinstance(message, dict) or message.get("stopReason") == "error":
                continue
            text, at = _text_of(message), string(record, "timestamp")
            key = digest(record.get("id"), record.get("timestamp"), text)
            words = Pi().user_words(typed[offset]) if typed[offset] else _without_pasted(text)
            yield Message(key, string(message, "role"), words, at)


def _commands_at(path: Path, offsets: Iterable[int]) -> Iterator[ShellCommand]:
    """Join the shell calls among these messages to their results."""
    running: dict[str, str] = {}
    model = ""
    with path.open("rb") as file:
        for offset in offsets:
            record = _record_at(file, offset)
            if not isinstance(message := record.get("message"), dict):
                continue
            provider = string(message, "provider")
            for call in _blocks(message, "toolCall"):
                model = provider and f"{provider}/{string(message, 'model')}"
                if string(call, "name") in _SHELL_TOOLS:
                    running[string(call, "id")] = string(call, "arguments", "command")
            if command := running.pop(string(message, "toolCallId"), ""):
                key = digest(record.get("id"), record.get("timestamp"), command)
                failed = message.get("isError") is True
                output = _without_pasted(_text_of(message)) if failed else ""
                yield ShellCommand(key, offset, command, failed, output, string(record, "timestamp"), model)


def _blocks(message: Record, kind: str) -> list[Record]:
    return [block for block in listed(message, "content") if string(block, "type") == kind]


def _text_of(message: Record) -> str:
    parts = (string(block, "text") for block in _blocks(message, "text"))
    return string(message, "content") or "\n".join(parts)


def _without_pasted(text: str) -> str:
    for marks in _PASTED:
        text = without_span(text, *marks)
    return without_memory(text)


def _record_at(file: BinaryIO, offset: int) -> Record:
    file.seek(offset)
    return parse_record(file.readline())
