"""Recall when the agent acts: which entries go at the end of a tool's result."""

import dataclasses
import os
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pi_memory._recall import shell
from pi_memory._recall.triggers import Action
from pi_memory._services import Caller, Services

if TYPE_CHECKING:
    from pi_memory._recall.ranking import Hit

MOST_IN_A_TURN = 3
FOR_A_FAILURE = "for a failed command"
_MOST_PATHS = 64
_MAX_PATH_CHARS = 1024


def action_of(caller: Caller, cwd: str, paths: Sequence[str], command: str) -> Action:
    """What a tool call did. A command touches the files that it names: some agents read no other way."""
    root, here = caller.project.root if caller.project else None, Path(cwd)
    touched = [*paths[:_MOST_PATHS], *_files_named(command, here)]
    inside = (_from_root(root, here, path) for path in touched) if root else ()
    return Action(tuple(dict.fromkeys(filter(None, inside))), tuple(dict.fromkeys(shell.commands(command))))


def _files_named(command: str, here: Path) -> list[str]:
    """The files among a command line's arguments, each looked for where any `cd` before it has led."""
    named = []
    for program, *arguments in filter(None, shell.split(command)):
        if program == "cd" and arguments:
            here = here / arguments[-1]
        else:
            named += [str(here / word) for word in arguments if word[:1] not in ("", "-")]
    return [path for path in named[:_MOST_PATHS] if os.path.isfile(path)]


def recall_for_tool(
    services: Services,
    caller: Caller,
    action: Action,
    error: str,
    in_context: Container[str],
    deadline: float,
) -> list["Hit"]:
    """The entries for one tool call, each with its reason, counted against the session's turn.

    Those that may explain an error come first. Nothing is embedded.
    """
    turn = services.turns.current(caller.session)
    with turn.lock:
        if (room := MOST_IN_A_TURN - len(turn.recalled_for_tools)) <= 0:
            return []

        def is_new(entry_id: str) -> bool:
            return entry_id not in in_context and entry_id not in turn.recalled_for_tools

        hits = [hit for hit in _explaining(services, caller, error, deadline) if is_new(hit.entry.id)][:room]
        turn.recalled_for_tools.update(hit.entry.id for hit in hits)
        if (room := room - len(hits)) and (action.paths or action.commands):
            hits += services.index.fitting(action, turn.query, caller.scopes, room, is_new, deadline)
        turn.recalled_for_tools.update(hit.entry.id for hit in hits)
        return hits


def _explaining(services: Services, caller: Caller, error: str, deadline: float) -> Iterable["Hit"]:
    from pi_memory._recall.query import Query

    if not error.strip():
        return []
    by_words = Query(error, None, is_failure=True)
    ranking = services.index.rank(by_words, caller.scopes, caller.settings, deadline=deadline)
    return [dataclasses.replace(hit, reason=FOR_A_FAILURE) for hit in ranking.hits]


def _from_root(root: Path, cwd: Path, path: str) -> str:
    """A path from the project's root, with forward slashes. Empty for one outside the project."""
    if len(path) > _MAX_PATH_CHARS or "\0" in path:
        return ""
    given = cwd / os.path.expanduser(path.replace("\\", "/"))
    for resolve in (os.path.abspath, os.path.realpath):
        if (full := Path(resolve(given))) != root and full.is_relative_to(root):
            return full.relative_to(root).as_posix()
    return ""
