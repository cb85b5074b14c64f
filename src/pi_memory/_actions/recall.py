"""The verbs that find entries by a prompt or a query, and the one that fills the index."""

import dataclasses
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from pi_memory._actions.hand_edits import look_for_hand_edits
from pi_memory._entries.model import Entry
from pi_memory._errors import PiMemoryError
from pi_memory._services import Caller, Services

if TYPE_CHECKING:
    from pi_memory._recall.ranking import Hit

MAX_LIMIT = 1000
MAX_RECALL_CHARS = 24_000
FULL = "the message is full"
IN_CONTEXT = "already in context"


class Match(msgspec.Struct, frozen=True):
    """An entry that a prompt or a query found."""

    entry: Entry
    relevance: float
    """From 0 to 1."""


def recall(
    services: Services,
    caller: Caller,
    prompt: str,
    *,
    limit: int | None = None,
    min_relevance: float | None = None,
    wait: bool,
) -> list[Match]:
    """The entries that pass the threshold, best first. What is None comes from the caller's settings.

    Unless it is to `wait` for the embedder, it answers inside the preflight budget, by words if it must.
    """
    if limit is not None and not 1 <= limit <= MAX_LIMIT:
        raise PiMemoryError(f"The limit must be between 1 and {MAX_LIMIT}.")
    settings = dataclasses.replace(
        caller.settings,
        top_k=limit or caller.settings.top_k,
        min_relevance=caller.settings.min_relevance if min_relevance is None else min_relevance,
    )
    look_for_hand_edits(services, caller.scopes)
    deadline = prepare_index(services, caller, wait=wait)
    ranking = services.index.rank(services.index.ask(prompt), caller.scopes, settings, deadline=deadline)
    marked = services.store.stale.marker()
    return [Match(marked(hit.entry), float(hit.relevance)) for hit in ranking.hits]


def search(services: Services, caller: Caller, query: str, *, limit: int, wait: bool) -> list[Match]:
    """The nearest entries, best first: `recall` without the threshold."""
    return recall(services, caller, query, limit=limit, min_relevance=0, wait=wait)


def find_close_entry(services: Services, caller: Caller, entry: Entry) -> Entry | None:
    """The live entry that this one is so like that it may be a correction of it."""
    from pi_memory._recall.index import CLOSE

    near = services.index.neighbours(entry, caller.scopes, 1)
    return next((other for other, similarity in near if similarity >= CLOSE and not other.team), None)


def reindex(services: Services, caller: Caller, progress: Callable[[int, int], None] | None = None) -> int:
    """Give every entry of every project its vector, by the caller's embedder. Returns how many there are."""
    if caller.settings.embedder_name != services.settings.embedder_name:
        services.switch_embedder(caller.settings)
    return services.index.complete(None, progress)


def recall_problems(services: Services, caller: Caller) -> list[str]:
    """Messages about unreadable memory files or a failed embedder."""
    return [*services.store.problems(caller.scopes), *filter(None, [services.embedder.problem])]


def prepare_index(services: Services, caller: Caller, *, wait: bool) -> float | None:
    """Get the index ready, and return a query's deadline on `time.monotonic`; None after a `wait`."""
    if not wait:
        services.index.warm(caller.scopes)
        return time.monotonic() + caller.settings.preflight_budget_ms / 1000
    if problems := services.store.problems(caller.scopes):
        raise PiMemoryError(problems[0])
    if services.store.count(caller.scopes):
        with suppress(PiMemoryError):  # `recall_problems` reports it, and recall goes by words
            services.index.complete(caller.scopes)
    return None


def select_for_message(hits: Sequence["Hit"], in_context: Container[str]) -> tuple[list["Hit"], list["Hit"]]:
    """Split hits into those that the model is to be given and those left out, each with its reason."""
    taken, left_out, room = [], [], MAX_RECALL_CHARS
    for hit in hits:
        if hit.entry.id in in_context:
            left_out.append(dataclasses.replace(hit, reason=IN_CONTEXT))
        elif (room := room - len(hit.entry.full_text)) < 0:
            left_out.append(dataclasses.replace(hit, reason=FULL))
        else:
            taken.append(hit)
    return taken, left_out
