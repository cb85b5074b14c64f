"""The verbs that look through memory a page at a time, at a cost that does not grow with its size."""

import dataclasses
import heapq
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pi_memory._actions.hand_edits import look_for_hand_edits
from pi_memory._entries.model import SECTIONS, Entry, Section
from pi_memory._errors import PiMemoryError
from pi_memory._recall.phrases import MAX_QUERY_CHARS
from pi_memory._services import Caller, Services
from pi_memory._workspace.folder import GLOBAL
from pi_memory._workspace.project import Project
from pi_memory._workspace.project_file import with_linked

PAGE_SIZE = 50
_READ_BY_LETTER = 5000
"""A search reads so many of the newest entries, and asks the index which older ones are worth reading."""


class Selection(NamedTuple):
    """Which entries to list."""

    scopes: Sequence[str]
    sections: Sequence[Section] = SECTIONS
    query: str = ""
    """Words that each entry must hold, in any letter case."""
    done: bool = False
    """Those that are ticked off, in place of the open ones."""
    leave_out: frozenset[str] = frozenset()
    """Ids."""


class EntryPage(NamedTuple):
    """Some entries of a selection, newest first."""

    entries: list[Entry]
    has_more: bool


def page(services: Services, selection: Selection, number: int = 1) -> EntryPage:
    """One page of a selection, counted from 1."""
    if len(selection.query) > MAX_QUERY_CHARS:
        raise PiMemoryError(f"A search is at most {MAX_QUERY_CHARS:,} characters. Give a few words.")
    look_for_hand_edits(services, selection.scopes)
    words = selection.query.casefold().split()
    wanted = (
        entry
        for entry in _worth_reading(services, selection)
        if entry.section in selection.sections and entry.id not in selection.leave_out
        if all(word in entry.full_text.casefold() for word in words) or words == [entry.id]
    )
    found = list(islice(wanted, (number - 1) * PAGE_SIZE, number * PAGE_SIZE + 1))
    return EntryPage(services.store.stale.marked(found[:PAGE_SIZE]), len(found) > PAGE_SIZE)


def count_open(services: Services, scopes: Sequence[str]) -> Counter[Section]:
    """How many entries of each section are not ticked off."""
    return sum(map(services.store.count_open, scopes), Counter[Section]())


def project_names(services: Services, caller: Caller) -> dict[str, str]:
    """Every project's name by its id, in the order of the names. The caller's may have no memory yet."""
    known = services.projects.known()
    names = {id_: file.name or id_ for id_, file in known.items() if with_linked([id_], known)[0] == id_}
    if caller.project:
        names[caller.project.id] = caller.project.name
    return dict(sorted(names.items(), key=lambda pair: pair[1].casefold()))


def in_project(services: Services, caller: Caller, project_id: str) -> Caller:
    """The user as if they were in that project's folder. It need not have one on this machine."""
    caller.require_user("look into another project")
    if project_id == GLOBAL:
        return dataclasses.replace(caller, project=None)
    for path in _folders_seen(services, caller, project_id):
        if os.path.isdir(path) and (found := services.projects.find(path)) and project_id in found.ids:
            return dataclasses.replace(caller, project=found)
    if project_id not in (known := services.projects.known()):
        raise PiMemoryError(f"No project has the id {project_id[:60]!r}. Choose one from the list.")
    elsewhere = Project(with_linked([project_id], known), known[project_id].name or project_id, Path())
    return dataclasses.replace(caller, project=elsewhere)


def _folders_seen(services: Services, caller: Caller, project_id: str) -> Iterator[Path]:
    """The working folders that may be a project's: the caller's own, then those visited last."""
    if caller.project and project_id in caller.project.ids:
        yield caller.project.root
    for path, visit in reversed(list(services.projects.visits.read().by_path.items())):
        if project_id in (visit.id, visit.own_id):
            yield Path(path)


def _worth_reading(services: Services, selection: Selection) -> Iterator[Entry]:
    """Entries, newest first, among which are those that are selected."""
    runs = [run for scope in selection.scopes for run in _runs(services, scope, selection)]
    newest, read = heapq.merge(*runs, key=_time_of, reverse=True), set[str]()
    if selection.query and not selection.done:
        for entry in islice(newest, _READ_BY_LETTER):
            read.add(entry.id)
            yield entry
    if len(read) == _READ_BY_LETTER:
        older = services.index.with_words(selection.query, selection.scopes, _READ_BY_LETTER)
        if older is not None:
            by_id = services.store.lookup([selection.query.casefold()], selection.scopes)
            unread = {e.id: e for e in (*older, *by_id.values()) if e.id not in read and not e.done}
            yield from sorted(unread.values(), key=_time_of, reverse=True)
            return
    yield from newest


def _runs(services: Services, scope: str, selection: Selection) -> list[Iterator[Entry]]:
    """Runs of entries, each newest first, among which are all of a scope's that are selected."""
    store = services.store
    if selection.done:
        return [iter(sorted(store.ticked_off(scope), key=_time_of, reverse=True))]
    return [store.newest_first(scope, name, own=own) for name in selection.sections for own in (True, False)]


def _time_of(entry: Entry) -> str:
    return entry.timestamp
