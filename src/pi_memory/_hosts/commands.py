"""The commands by which an agent runs pi-memory, and our part of the `hooks` key that three agents share."""

import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from pi_memory._hosts.config import ConfigFile
from pi_memory._hosts.jsonc import KeyPath
from pi_memory._hosts.records import field, listed, string
from pi_memory._workspace import installation, windows
from pi_memory._workspace.settings import Settings

_OUR_HOOK = re.compile(r"pi[-_]memory.*\bhook\b\W+(claude|codex|gemini)\b")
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
    """Whether a shell line runs a hook of any copy of pi-memory."""
    return bool(_OUR_HOOK.search(line))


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
