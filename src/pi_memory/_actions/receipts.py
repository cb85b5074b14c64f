"""Take back a whole act of the user's: its step of history, and what it took out of the inbox.

History holds only changes to entries and topics, so `undo` alone would not ask a question again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pi_memory._actions import undo
from pi_memory._actions.caps import try_save_caps
from pi_memory._entries.model import Entry
from pi_memory._entries.review import Proposal
from pi_memory._learning import news
from pi_memory._services import Caller, Services


@dataclass
class Receipt:
    """What one act changed."""

    step: str = ""
    """Empty if it changed no entry and no topic."""
    decided: Proposal | None = None
    seen: list[Entry] = field(default_factory=list)
    """The learned entries that it marked as looked at."""

    def __bool__(self) -> bool:
        return bool(self.step or self.decided or self.seen)


@contextmanager
def one_act(services: Services) -> Iterator[Receipt]:
    """Record all changes inside the block as one step. The block notes what it decided or has seen."""
    receipt, history = Receipt(), services.store.history
    with history.one_step() as step:
        yield receipt
    if history.step(step):
        receipt.step = step
    if receipt.seen:
        news.mark_seen(services, {entry.id for entry in receipt.seen})


def take_back(services: Services, caller: Caller, receipt: Receipt) -> list[str]:
    """Undo an act. Returns the ids of what was changed since, and so left as it is."""
    caller.require_user("take that back")
    kept = undo.undo(services, caller, receipt.step).kept if receipt.step else []
    if receipt.seen:
        news.record_learned(services, receipt.seen, announce=False)
    if receipt.decided and not kept:
        _ask_again(services, caller, receipt.decided)
    return kept


def _ask_again(services: Services, caller: Caller, proposal: Proposal) -> None:
    """A conflict and a team entry are not in the queue: they come back with the undo of their step."""
    if proposal.action == "stale":
        services.store.stale.dismiss(proposal.entry, dismissed=False)
        try_save_caps(services, caller)
    elif proposal.action != "conflict" and not proposal.entry.team:
        with services.folder.lock():
            others = [other for other in services.review.waiting() if other.id != proposal.id]
            services.review.keep(sorted([*others, proposal], key=lambda each: each.at))
