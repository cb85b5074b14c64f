"""The commands by which an agent runs pi-memory, and our part of the `hooks` key that three agents share."""

import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any

from pi_memory._hosts.config import ConfigFile
from pi_memory._hosts.jsonc import KeyPath
from pi_memory._hosts.records import field, listed, string
from pi_memory._workspace import installation, windows
from pi_memory._workspace.settings import Settings

_HOOK_LINE = re.compile(r"(?:try \{ & )?(.*?)(?: \|\| true| \} catch \{\}; exit 0)?\Z", re.S)
# `-m` would import runpy, which takes longer than all that a warm hook does.
_RUN_MAIN = "from pi_memory.__main__ import main; main()"


def program(settings: Settings) -> list[str]:
    """What runs this copy of pi-memory."""
    if installation.launcher() and installation.is_in_launchers_environment() and not settings.python:
        return installation.command()
    start = ["-m", "pi_memory"] if windows.IS_WINDOWS else ["-c", _RUN_MAIN]
    return [settings.python or sys.executable, "-P", *start]


def hook_line(settings: Settings, agent: str, *, windows_shell: str) -> str:
    """The shell line of a hook. It cannot fail, since that would block the prompt in some agents."""
    words = [*program(settings), "hook", agent]
    if windows.IS_WINDOWS and windows_shell == "powershell":
        quoted = " ".join("'" + word.replace("'", "''") + "'" for word in words)
        return f"try {{ & {quoted} }} catch {{}}; exit 0"
    return f"{shlex.join(words)} || true"


def mcp_launch(settings: Settings) -> dict[str, Any]:
    """The `command` and `args` of our MCP server."""
    command, *arguments = program(settings)
    return {"command": command, "args": [*arguments, "mcp"]}


def has_our_server(file: ConfigFile, path: KeyPath) -> bool:
    """Whether the MCP server at this path has a command that an install writes, and is not the user's."""
    words = [str(word) for word in (file.get((*path, "command")), *file.items((*path, "args")))]
    if words[1:2] == ["-c"] and installation.WRITTEN_BY_INSTALL in "".join(words[2:3]):
        return True
    return words[-1] == "mcp" and _is_program(words[:-1]) and not file.was_there(path)


def add_server(
    file: ConfigFile, path: KeyPath, launch: Mapping[str, Any], options: Mapping[str, Any]
) -> None:
    """Add our MCP server. One that the user wrote only gains the `options` that it lacks."""
    if (found := file.get(path)) is None:
        file.note_as_ours(path)
        file.put(path, {**launch, **options})
        return
    had = [key for key in options if field(found, key) is not None]
    # Without notes, a server with our command is still the user's if it lacks our options.
    is_ours = has_our_server(file, path) and not (file.is_first_install and len(had) < len(options))
    if not (is_ours or file.was_there(path)):
        for users in (path, *((*path, key) for key in had)):
            file.note_as_users(users)
    for key, value in ({**launch, **options} if is_ours else options).items():
        if not file.was_there((*path, key)):
            file.put((*path, key), value, inside_ours=is_ours)


def remove_server(file: ConfigFile, path: KeyPath, options: Mapping[str, Any]) -> None:
    """Undo `add_server`. Without notes, a server of the user's is left as it is."""
    if has_our_server(file, path):
        file.remove(path)
    elif file.was_there(path):
        for key in options:
            if not file.was_there((*path, key)):
                file.remove((*path, key))


def _is_program(words: Sequence[str]) -> bool:
    """Whether `program` gives these words for some copy of pi-memory."""
    names = [PureWindowsPath(word).name.lower() for word in words]
    if len(names) == 2:
        return names[0].startswith(("python", "pypy")) and names[1] == "pi-memory"
    return list(words[1:]) in (["-P", "-m", "pi_memory"], ["-P", "-c", _RUN_MAIN])


def why_no_tools(settings: Settings, agent: str) -> list[str]:
    """A line for the user if our MCP server cannot run; else nothing."""
    if settings.python or importlib.util.find_spec("mcp"):
        return []
    return [
        f'The model\'s tools need an extra. Run `{sys.executable} -m pip install "mcp>=2.4,<3"`, '
        f"then `pi-memory install {agent}` again."
    ]


def group(line: str, timeout: int, matcher: str = "") -> dict[str, Any]:
    """One item of an event's list under `hooks`."""
    handler = {"type": "command", "command": line, "timeout": timeout}
    return ({"matcher": matcher} if matcher else {}) | {"hooks": [handler]}


def is_our_hook(line: str) -> bool:
    """Whether a shell line runs a hook of any copy of pi-memory, and does nothing else."""
    with suppress(ValueError):
        *start, hook, agent = shlex.split(_HOOK_LINE.sub(r"\1", line, count=1))
        is_cli = [PureWindowsPath(word).name for word in start] == ["pi-memory"]
        return hook == "hook" and agent.isalpha() and (is_cli or _is_program(start))
    return False


def our_hooks(file: ConfigFile) -> Iterator[tuple[str, int, int]]:
    """Where our hooks are: the event, the group's place in its list, and the hook's place in the group."""
    events = file.get(("hooks",))
    for event in events if isinstance(events, dict) else ():
        for at, each in enumerate(listed(events, event)):
            for place, handler in enumerate(listed(each, "hooks")):
                if is_our_hook(string(handler, "command")):
                    yield event, at, place


def set_hooks(file: ConfigFile, wanted: Mapping[str, dict[str, Any]]) -> None:
    """Make our hooks these groups, by event. The user's keep their places, as Codex's approval needs."""
    missing = dict(wanted)
    for event, at, place in reversed(list(our_hooks(file))):
        path: KeyPath = ("hooks", event, at)
        if len(field(file.get(path), "hooks")) > 1:
            file.remove((*path, "hooks", place))
        elif event in missing:
            file.put(path, missing.pop(event))
        else:
            file.remove(path)
    for event, new in missing.items():
        file.append(("hooks", event), new)


def why_unread(file: ConfigFile, title: str, *, allows_bom: bool) -> str:
    """A sentence with the cure, if an agent that reads only plain JSON ignores this file."""
    if file.is_plain_json(allows_bom=allows_bom):
        return ""
    faults = "comments and trailing commas" if allows_bom else "comments, trailing commas and byte order mark"
    return f"{title} ignores {file.path}, which is not plain JSON. Take out any {faults}."


def why_hooks_are_broken(file: ConfigFile, agent: str, events: Mapping[str, object]) -> str:
    """A sentence with the cure, if some of our hooks are missing or their program has gone."""
    found = list(our_hooks(file))
    cure = f"Run `pi-memory install {agent}` again."
    if missing := sorted(events.keys() - {event for event, _, _ in found}):
        return f"{file.path} lacks the hook for {', '.join(missing)}. {cure}"
    for event, at, place in found:
        line = file.get(("hooks", event, at, "hooks", place, "command"))
        for word in re.findall(r"""'([^']*)'|(\S+)""", line):
            if os.path.isabs(path := word[0] or word[1]) and not os.path.exists(path):
                return f"Its hooks run {path}, which has gone. {cure}"
    return ""
