"""The Inbox page: what waits for the user's verdict, and what was learned since they last looked."""

from contextlib import suppress

from pi_memory._actions import browse, entries, review
from pi_memory._actions.receipts import Receipt
from pi_memory._entries.review import USERS_OWN, Proposal
from pi_memory._errors import PiMemoryError
from pi_memory._learning import news
from pi_memory._web.pages.entries import named
from pi_memory._web.request import PageRequest, Shown
from pi_memory._workspace.state import digest

_SHOWN = 30
"""Of each kind. The others move up as these are dealt with."""
_VERDICTS: dict[str, tuple[review.Verdict, str]] = {
    "approve": ("approve", "Approved the change to {}."),
    "reject": ("reject", "Rejected the change to {}."),
    "keep-both": ("keep-both", "Kept both versions of {}."),
    "holds": ("approve", "Took the mark off {}."),
}


def show(request: PageRequest) -> Shown:
    """Every project's proposals, conflicts and news, and this project's outdated entries."""
    waiting = review.waiting(request.services, request.caller)
    return {
        "proposals": [each for each in waiting if each.action not in ("conflict", "stale")],
        "conflicts": [each for each in waiting if each.action == "conflict"],
        "stale": [each for each in waiting if each.action == "stale"],
        "learned": _unseen(request)[::-1],
        "shown": _SHOWN,
        "USERS_OWN": USERS_OWN,
        "version_of": version_of,
    }


def count_waiting(request: PageRequest) -> int:
    """The number beside the page's name. The page itself says what cannot be read."""
    with suppress(PiMemoryError, OSError):
        return len(review.waiting(request.services, request.caller)) + len(_unseen(request))
    return 0


def decide(request: PageRequest, receipt: Receipt) -> str:
    """Give a verdict on something that waits."""
    if request.text("verdict") not in _VERDICTS:
        raise PiMemoryError(f"A verdict is one of {', '.join(_VERDICTS)}.")
    verdict, said = _VERDICTS[request.text("verdict")]
    proposal = _as_it_was_shown(request)
    review.decide(request.services, request.caller, proposal.id, verdict)
    receipt.decided = proposal
    return said.format(named([proposal.entry]))


def settle(request: PageRequest, _: Receipt) -> str:
    """End a sync conflict by forgetting one of its two versions."""
    conflict = _as_it_was_shown(request)
    unwanted = conflict.other if request.text("keep") == "second" and conflict.other else conflict.entry
    there = browse.in_project(request.services, request.caller, unwanted.project_id)
    return f"Forgot {named([entries.forget(request.services, there, unwanted.id).entry])}."


def version_of(proposal: Proposal) -> str:
    """A digest that changes with any of the entries that a proposal is about."""
    return digest(*map(entries.version_of, [proposal.entry, *proposal.targets]))


def _as_it_was_shown(request: PageRequest) -> Proposal:
    """The proposal that a button belongs to. Raises `PiMemoryError` if the page is out of date."""
    waiting = {each.id: each for each in review.waiting(request.services, request.caller)}
    if not (proposal := waiting.get(request.text("id"))):
        raise PiMemoryError("That no longer waits: it was decided elsewhere. Load the page again.")
    if request.text("version") != version_of(proposal):
        raise PiMemoryError(
            "That entry has changed meanwhile. Load the page again, and decide on what it says now."
        )
    return proposal


def keep(request: PageRequest, receipt: Receipt) -> str:
    """Take learned entries out of the inbox, and leave them in memory."""
    receipt.seen = [each.entry for each in _chosen(request)]
    return f"Kept {named(receipt.seen)}."


def drop(request: PageRequest, receipt: Receipt) -> str:
    """Forget a learned entry, and bring back what it replaced."""
    learned = _chosen(request)[0]
    there = browse.in_project(request.services, request.caller, learned.entry.project_id)
    review.drop_learned(request.services, there, learned)
    receipt.seen = [learned.entry]
    return f"Dropped {named(receipt.seen)}{', and brought back the old' if learned.replaced else ''}."


def _unseen(request: PageRequest) -> list[news.Learned]:
    return news.unseen(request.services, request.services.store.scopes())


def _chosen(request: PageRequest) -> list[news.Learned]:
    ids = set(request.fields.getlist("id"))
    if not (chosen := [each for each in _unseen(request) if each.entry.id in ids]):
        raise PiMemoryError("That is no longer new: it was dealt with elsewhere. Load the page again.")
    return chosen
