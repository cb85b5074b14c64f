"""Recall when the agent acts: which entries go at the end of a tool's result."""

import dataclasses
import os
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pi_memory._recall import shell
from pi_memory._recall.triggers import Action
from pi_memory._recall.turns import CurrentTurn
from pi_memory._services import Caller, Services

if TYPE_CHECKING:
    from pi_memory._recall.ranking import Hit

MOST_IN_A_TURN = 3
FOR_A_FAILURE = "for a failed command"
_LEADING = 10
"""An entry that is among this many best for the prompt is worth a place that a later call could use."""
_MOST_PATHS = 64
_MAX_PATH_CHARS = 1024


def action_of(caller: Caller, cwd: str, paths: Sequence[str], command: str) -> Action:
    """What a tool call did. A command touches the files that it names: some agents read no other way."""
    root, here = caller.project.root if caller.project else None, Path(cwd)
    typed = shell.split(command)
    arguments = [word for words in typed for word in words[1:] if word[:1] not in ("", "-")][:_MOST_PATHS]
    touched = [*paths[:_MOST_PATHS], *(word for word in arguments if os.path.isfile(here / word))]
    inside = (_from_root(root, here, path) for path in touched) if root else ()
    return Action(tuple(dict.fromkeys(filter(None, inside))), tuple(dict.fromkeys(shell.commands(command))))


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
        hits += _fitting(services, caller, action, turn, is_new, deadline)[: room - len(hits)]
        turn.recalled_for_tools.update(hit.entry.id for hit in hits)
        return hits


def _explaining(services: Services, caller: Caller, error: str, deadline: float) -> Iterable["Hit"]:
    from pi_memory._recall.query import Query

    if not error.strip():
        return []
    by_words = Query(error, None)
    ranking = services.index.rank(by_words, caller.scopes, caller.settings, deadline=deadline, error=True)
    return [dataclasses.replace(hit, reason=FOR_A_FAILURE) for hit in ranking.hits]


def _fitting(
    services: Services,
    caller: Caller,
    action: Action,
    turn: CurrentTurn,
    is_new: Callable[[str], bool],
    deadline: float,
) -> list["Hit"]:
    """The entries that the action fits, the best for the turn's prompt first.

    A broad trigger such as `**/*.py` fits the first file that is read, and would use up the turn. So after
    the best, an entry that fits only by a wildcard must also be among the prompt's leading ones.
    """
    from pi_memory._recall.ranking import Hit

    if not (action.paths or action.commands):
        return []
    entries = [e for e in services.store.entries(caller.scopes) if not e.done and is_new(e.id)]
    cues = services.store.cues.of(entries)
    fits = {
        e: fit for e in entries if (fit := action.fit(e.full_text, cues[e].triggers if e in cues else ()))
    }
    ranked: Sequence[Hit] = ()
    if turn.query and len(fits) > 1:
        query = turn.query if turn.query.known else type(turn.query)(turn.query.text, None)
        ungated = dataclasses.replace(caller.settings, top_k=64, min_relevance=0, mmr_lambda=1)
        ranked = services.index.rank(query, caller.scopes, ungated, deadline=deadline).hits
    known = {hit.entry: hit for hit in ranked}
    bar = ranked[_LEADING - 1].relevance if len(ranked) >= _LEADING else 0
    hits = [known.get(entry) or Hit(entry, 0, 0, 0) for entry in fits]
    hits.sort(key=lambda hit: (hit.relevance, fits[hit.entry].exact, hit.entry.timestamp), reverse=True)
    return [
        dataclasses.replace(hit, reason=fits[hit.entry].reason)
        for place, hit in enumerate(hits)
        if not place or hit.relevance >= bar or fits[hit.entry].exact
    ]


def _from_root(root: Path, cwd: Path, path: str) -> str:
    """A path from the project's root, with forward slashes. Empty for one outside the project."""
    if len(path) > _MAX_PATH_CHARS or "\0" in path:
        return ""
    given = cwd / os.path.expanduser(path.replace("\\", "/"))
    for resolve in (os.path.abspath, os.path.realpath):
        if (full := Path(resolve(given))) != root and full.is_relative_to(root):
            return full.relative_to(root).as_posix()
    return ""
