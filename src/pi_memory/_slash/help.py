"""/memory help. The commands are described in extension/commands.json, from which Pi completes them too."""

from functools import cache

import msgspec

from pi_memory._services import Caller, Services
from pi_memory._slash.screen import Screen
from pi_memory._workspace import installation


class _Described(msgspec.Struct, frozen=True):
    does: str
    words: dict[str, str] = {}
    """What may follow the command, and what each does."""


@cache
def _commands() -> dict[str, _Described]:
    described = (installation.EXTENSION / "commands.json").read_bytes()
    return msgspec.json.decode(described, type=dict[str, _Described])


def menu_label(word: str) -> str:
    """A word that may follow /memory, with what it does."""
    return f"{'UI' if word == 'ui' else word.capitalize()}: {_commands()['memory'].words[word]}"


def show_help(screen: Screen, _services: Services, _caller: Caller, _args: str) -> None:
    """List the slash commands, and say how to reach the command line."""
    rows = {f"/{name}": command.does for name, command in _commands().items() if name != "memory"}
    rows |= {f"/memory {word}": does.capitalize() for word, does in _commands()["memory"].words.items()}
    width = max(map(len, rows)) + 2
    lines = [f"{name:<{width}}{does}" for name, does in rows.items()]
    screen.say("\n".join([*lines, "", f"There is more in a terminal: {installation.command_line()} --help"]))
