"""Tell a model which of the user's entries wait for a correction, so that it does not follow them blindly."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from pi_memory._actions import review
from pi_memory._actions.caps import render_cap
from pi_memory._entries.model import Entry
from pi_memory._entries.review import Proposal
from pi_memory._recall import render
from pi_memory._recall.cap import Cap
from pi_memory._services import Caller, Services

SETTLED = ""
"""In place of a proposal's id: the model was told that the entry is no longer disputed."""
_MAX_DISPUTES, _PROPOSAL_CHARS = 10, 1000
_TITLE = "The user has not yet confirmed these changes to their notes. Where it matters which holds, ask:"


class DisputeNotes(NamedTuple):
    """Text for the model, and the `Marks.disputes` that record it."""

    text: str
    marks: dict[str, str]


def dispute_notes(
    services: Services, caller: Caller, in_context: Collection[str], told: Mapping[str, str]
) -> DisputeNotes:
    """What is new about disputes over the entries `in_context`, given the marks that the model was `told`.

    With PI_MEMORY_REVIEW on, no model is shown what another wrote until the user has approved it.
    """
    disputes = [] if caller.settings.review else review.disputes(services, caller)
    disputed = {old.id: (old, p) for p in disputes for old in p.targets if old.id in in_context}
    new = [(old, p) for old, p in disputed.values() if told.get(old.id) != p.id][-_MAX_DISPUTES:]
    ended = [id_ for id_, mark in told.items() if mark != SETTLED and id_ not in disputed]
    lines = [_TITLE, *(_describe(old, proposal) for old, proposal in new)] if new else []
    lines += [f"The note with id {render.quoted(id_)} is no longer disputed." for id_ in ended]
    marks = {old.id: proposal.id for old, proposal in new} | dict.fromkeys(ended, SETTLED)
    return DisputeNotes("\n".join(lines), marks)


def cap_with_disputes(services: Services, caller: Caller) -> Cap:
    """The caller's cap. A subagent gets nothing before its prompts, so its cap says what is disputed."""
    cap = render_cap(services, caller)
    notes = dispute_notes(services, caller, cap.seen, {}).text if caller.subagent else ""
    return replace(cap, text=f"{cap.text}\n\n{notes}") if notes else cap


def _describe(old: Entry, proposal: Proposal) -> str:
    new = proposal.entry
    if proposal.action == "forget" or new.done:
        change = "it is finished" if new.done else "it no longer holds"
    else:
        change = render.quoted(render.brief(new.full_text, _PROPOSAL_CHARS))
    was = render.quoted(render.brief(old.full_text, _PROPOSAL_CHARS))
    return f"- [{old.section}] [disputed] {was} (id {render.quoted(old.id)})\n  Proposed: {change}"
