"""What every import shares: adding its entries as one step, and the report."""

import dataclasses
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pi_memory._actions.entries import writing
from pi_memory._entries import gate
from pi_memory._entries.cues import Cues
from pi_memory._entries.model import Entry
from pi_memory._entries.step import Step
from pi_memory._errors import PiMemoryError
from pi_memory._safety.planted import suspicion
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._workspace.folder import GLOBAL


class Imported(msgspec.Struct):
    """What an import took in, or in a dry run would take."""

    entries: int = 0
    topics: int = 0
    repeats: int = 0
    review: int = 0
    """Entries that wait for the user's review."""
    sessions: int = 0
    tokens: int = 0
    """About what draining those sessions will cost."""
    calls: int = 0
    days: int = 0
    """How long that takes in the background, under the helper's daily limits."""
    refused: list[str] = []
    """What cannot be stored, each with its file and line."""
    left_out: list[str] = []
    """What is no fact, is a repeat or waits for review, each with its file and line."""
    warnings: list[str] = []
    added: list[Entry] = []
    """In a dry run, the entries themselves."""


class Incoming(NamedTuple):
    """An entry to import."""

    where: str
    """Its file and line."""
    entry: Entry
    triggers: tuple[str, ...] = ()


def add_entries(
    services: Services,
    caller: Caller,
    name: str,
    incoming: Iterable[Incoming],
    report: Imported,
    *,
    dry_run: bool,
    trusted: bool,
) -> None:
    """Add entries as one step, called "import of `name`", and account for each in the report.

    Unless they are `trusted` they may be a stranger's, and are checked like a model's text.
    """
    doubt_about_context, triggers = cache(suspicion), dict[Entry, tuple[str, ...]]()
    with writing(services, caller, f"import of {name}") as step:
        for each in incoming:
            try:
                text, context = gate.clean(each.entry.text).text, mask(each.entry.context)
                doubt = None if trusted else suspicion(text) or doubt_about_context(context)
                cleaned = each._replace(entry=replace(each.entry, text=text, context=context))
                added = _add_one(services, caller, step, cleaned, report, doubt, dry_run)
            except PiMemoryError as error:
                report.refused.append(f"{each.where}: {error}")
                continue
            if added and dry_run:
                report.added.append(added)
            elif added and each.triggers:
                triggers[added] = each.triggers
        if dry_run:
            step.discard()
    cues = services.store.cues
    had = cues.of(triggers)
    cues.put({entry: Cues(had.get(entry, Cues()).cues, globs) for entry, globs in triggers.items()})


def _add_one(
    services: Services,
    caller: Caller,
    step: Step,
    incoming: Incoming,
    report: Imported,
    doubt: str | None,
    dry_run: bool,
) -> Entry | None:
    """Count one entry in the report, and return it if it is added."""
    where, entry, _ = incoming
    scopes = (GLOBAL, *caller.own_scopes) if entry.project_id in caller.own_scopes else (entry.project_id,)
    twin = step.repeat_of(entry.text, scopes[::-1], ticked=entry.done, context=entry.context)
    # What a model had learned becomes the user's own, if their rules say it too.
    takes_over = twin and entry.user and caller.is_user and not (twin.protected or doubt)
    if twin and not takes_over:
        report.repeats += 1
        which = f"{twin.scope} entry {twin.id}" if twin.file else "an earlier line"
        report.left_out.append(f"{where}: a repeat of {which}")
        return None
    if caller.is_user and not doubt:
        own = twin and twin.file and twin.project_id == entry.project_id
        added = step.replace(twin, entry) if twin and own else step.add(entry)
        report.entries += 1
        return added
    settings = dataclasses.replace(caller.settings, review=caller.settings.review and not caller.is_user)
    if dry_run:
        status, reason = "review" if doubt or settings.review else "saved", doubt or "PI_MEMORY_REVIEW is on"
        entry = replace(entry, user=False)
    else:
        outcome = services.review.offer(
            step, entry.text, entry.section, entry.project_id, caller.project, settings, context=entry.context
        )
        status, reason, entry = outcome.status, outcome.reason, outcome.entry
    if status == "saved":
        report.entries += 1
        return entry
    if status == "review":
        report.review += 1
        report.left_out.append(f"{where}: it waits for `pi-memory review`, since {reason}")
    else:
        report.repeats += 1
        report.left_out.append(f"{where}: {reason or 'a repeat'}")
    return None
