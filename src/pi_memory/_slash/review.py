"""The dialogs in which the user judges what a model wrote: /memory review, /memory new, and a dispute."""

import time
from collections.abc import Callable, Sequence

from pi_memory._actions import entries, review
from pi_memory._actions.review import Verdict
from pi_memory._entries.model import Entry
from pi_memory._entries.review import Proposal
from pi_memory._learning import news
from pi_memory._services import Caller, Services
from pi_memory._slash.screen import Screen
from pi_memory._wording import entries as words

TURN_WAITS_SECONDS = 60
"""How long a turn waits for the user's answer before it goes on with the entry disputed."""
_SKIP, _OPEN = "Skip", "Edit or forget it"
_KEEP, _EDIT, _HERE_ONLY, _KEEP_THE_REST = "Keep", "Edit", "This project only", "Keep all the rest"


def review_waiting(
    screen: Screen,
    services: Services,
    caller: Caller,
    _: str,
    *,
    open_entry: Callable[[Screen, Services, Caller, Entry], None],
) -> None:
    """/memory review: go through all that waits. `open_entry` offers all that can be done to an entry."""
    waiting = review.waiting(services, caller)
    if not waiting or not screen.dialogs:
        screen.say("\n".join(map(words.proposal, waiting)) or "Nothing waits for review.")
        return
    for number, proposal in enumerate(waiting, 1):
        title, verdicts = f"Review {number} of {len(waiting)}", _verdicts(proposal)
        services.review.note_asked([proposal])
        others = [_OPEN, _SKIP] if proposal.action == "stale" else [_SKIP]
        if not (chosen := screen.pick(f"{title}\n{words.question(proposal)}", [*verdicts, *others])):
            break
        if chosen in verdicts:
            review.decide(services, caller, proposal.id, verdicts[chosen])
        elif chosen == _OPEN:
            open_entry(screen, services, caller, proposal.entry)
    screen.say(f"Still waiting for review: {len(review.waiting(services, caller)):,}.")


def ask_in_turn(screen: Screen, services: Services, caller: Caller, proposal: Proposal) -> Verdict | None:
    """Ask about a change that the agent has just proposed. A question that times out is put again later."""
    verdicts, began = _verdicts(proposal), time.monotonic()
    title = f"{words.question(proposal)}\nThe agent waits for your answer."  # Pi adds the time left
    chosen = screen.pick(title, [*verdicts, _SKIP], seconds=TURN_WAITS_SECONDS)
    if time.monotonic() - began < TURN_WAITS_SECONDS - 1:
        services.review.note_asked([proposal])
    if verdict := verdicts.get(chosen or ""):
        review.decide(services, caller, proposal.id, verdict)
    return verdict


def ask_between_turns(screen: Screen, services: Services, caller: Caller) -> None:
    """Ask once about each dispute that arose while the user was not there. Esc puts off all of them."""
    for proposal in review.unasked_disputes(services, caller):
        verdicts = _verdicts(proposal)
        if not (chosen := screen.pick(words.question(proposal), [*verdicts, _SKIP])):
            services.review.note_asked(review.unasked_disputes(services, caller))
            return
        services.review.note_asked([proposal])
        if chosen in verdicts:
            review.decide(services, caller, proposal.id, verdicts[chosen])


def _verdicts(proposal: Proposal) -> dict[str, Verdict]:
    if proposal.action == "stale":
        return {"It still holds": "approve"}
    verdicts: dict[str, Verdict] = {"Approve": "approve", "Reject": "reject"}
    if proposal.action == "replace" and not proposal.entry.done:
        verdicts["Keep both"] = "keep-both"
    return verdicts


def show_new(screen: Screen, services: Services, caller: Caller, _: str) -> None:
    """/memory new: go through what was learned since the user last looked. Esc leaves the rest for later."""
    learned = news.unseen(services, caller.scopes)
    if not learned or not screen.dialogs:
        screen.say("\n\n".join(map(words.learned, learned)) or "Nothing new since you last looked.")
        _mark_seen(services, learned)
        return
    at = 0
    while at < len(learned):
        entry, drop = learned[at].entry, "Drop, and bring back the old" if learned[at].replaced else "Drop"
        options = [_KEEP, _EDIT, *([_HERE_ONLY] if caller.project and not entry.project_id else []), drop]
        if at + 1 < len(learned):
            options.append(_KEEP_THE_REST)
        chosen = screen.pick(f"New {at + 1} of {len(learned)}\n{words.learned(learned[at])}", options)
        if not chosen:
            break
        if chosen == _EDIT:
            if (text := screen.edit("Edit the entry", entry.text)) is None:
                continue
            entries.edit(services, caller, entry.id, text)
        elif chosen == _HERE_ONLY:
            entries.edit(services, caller, entry.id, scope="project")
        elif chosen == drop:
            review.drop_learned(services, caller, learned[at])
        until = len(learned) if chosen == _KEEP_THE_REST else at + 1
        _mark_seen(services, learned[at:until])
        at = until
    left = len(learned) - at
    screen.say(
        f"{left:,} left for /memory new." if left else "That was all. /memory undo takes a change back."
    )


def _mark_seen(services: Services, learned: Sequence[news.Learned]) -> None:
    if learned:
        news.mark_seen(services, {each.entry.id for each in learned})
