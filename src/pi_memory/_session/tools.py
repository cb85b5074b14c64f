"""The agent's tools, for Pi and for MCP clients. extension/tools.json describes them to the model."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from pi_memory._actions import auto_sync, entries, log, recall, topics
from pi_memory._actions.review import Verdict
from pi_memory._actions.switch import why_off
from pi_memory._entries.review import USERS_OWN, Outcome, Proposal
from pi_memory._errors import PiMemoryError
from pi_memory._learning import news
from pi_memory._recall import render
from pi_memory._services import Caller, Services
from pi_memory._session.context import WITHDRAWN, Marks, digests_of
from pi_memory._session.disputes import dispute_notes
from pi_memory._workspace.installation import EXTENSION

_SEARCH_RESULTS, _TOPICS_LISTED, _PAST_CHARS = 5, 10, 500


class ToolResult(NamedTuple):
    """The text that a tool gives the model, and the marks of the entries and the card in it."""

    message: str
    marks: Marks
    dispute: str = ""
    """The id of a proposal to change the user's entry. A host that can should ask them at once."""


class _SearchArguments(msgspec.Struct, frozen=True):
    query: str
    limit: Annotated[int, msgspec.Meta(ge=1, le=20)] | None = None


class _SaveArguments(msgspec.Struct, frozen=True):
    text: str
    section: str | None = None
    scope: Literal["global", "project"] | None = None
    replaces: str | None = None


class _ForgetArguments(msgspec.Struct, frozen=True):
    id: str


class _TopicArguments(msgspec.Struct, frozen=True):
    id: str | None = None
    title: str | None = None
    status: str | None = None
    decision: str | None = None
    outcome: str | None = None


_ARGUMENTS: dict[str, type] = {
    "memory_search": _SearchArguments,
    "memory_save": _SaveArguments,
    "memory_forget": _ForgetArguments,
    "memory_topic": _TopicArguments,
}


def descriptions() -> dict[str, dict[str, Any]]:
    """Each tool's description and JSON schema, by its name."""
    return msgspec.json.decode((EXTENSION / "tools.json").read_bytes(), type=dict[str, dict[str, Any]])


def call_tool(services: Services, caller: Caller, name: str, arguments: object, *, wait: bool) -> ToolResult:
    """Run a tool as a model. A subagent can only search. Raises `PiMemoryError`, which the model is shown.

    Unless it is to `wait` for the embedder, a search answers inside the preflight budget.
    """
    if reason := why_off(services, caller):
        raise PiMemoryError(reason)
    allowed = ["memory_search"] if caller.subagent else list(_ARGUMENTS)
    if name not in allowed:
        raise PiMemoryError(f"There is no tool {name[:40]!r} here. Use {', '.join(allowed)}.")
    try:
        checked: Any = msgspec.convert(arguments, _ARGUMENTS[name])
    except msgspec.ValidationError as error:
        raise PiMemoryError(f"Bad arguments for {name}: {error}.") from None
    agent = caller.acting_as("agent")
    match checked:
        case _SearchArguments():
            return _search(services, agent, checked, wait)
        case _SaveArguments():
            return _save(services, agent, checked)
        case _ForgetArguments():
            return _forget(services, agent, checked)
        case _:
            result = _topic(services, agent, checked)
            auto_sync.after_changes(services, agent)
            return result


def _search(services: Services, agent: Caller, args: _SearchArguments, wait: bool) -> ToolResult:
    limit, budget_ms = args.limit or _SEARCH_RESULTS, agent.settings.preflight_budget_ms
    matches = recall.search(services, agent, args.query, limit=limit, wait=wait)
    past = log.search_past(
        services, agent, args.query, limit=limit, seconds=None if wait else budget_ms / 1000
    )
    found = [match.entry for match in matches]
    listed = render.listing("The nearest entries, best first; they may not be relevant:", found)
    disputes = dispute_notes(services, agent, {entry.id for entry in found}, {})
    message = render.fenced(listed, disputes.text, _past_work(past.work)) or "Memory holds nothing like that."
    marks = Marks(digests_of(found), disputes=disputes.marks)
    return ToolResult("\n".join([message, *map(render.quoted, past.problems)]), marks)


def _past_work(found: list[log.Work]) -> str:
    def line(work: log.Work) -> str:
        who = f"topic {work.topic}" if work.kind == "topic" else work.role
        return f"- {render.quoted(f'[{who}, {work.at[:10]}] {render.brief(work.text, _PAST_CHARS)}')}"

    title = "Past work with those words. It was said or decided then, and may no longer hold:"
    return "\n".join([title, *map(line, found)]) if found else ""


def _save(services: Services, agent: Caller, args: _SaveArguments) -> ToolResult:
    outcome = entries.remember(
        services, agent, args.text, section=args.section, scope=args.scope, replaces=args.replaces or None
    )
    if outcome.status == "review":
        return _waits_for_review(outcome)
    if outcome.status == "saved":
        with services.jobs.attempt("Noting what was learned"):
            news.record_learned(services, [outcome.entry], announce=False)
    entry, said = outcome.entry, "Saved" if outcome.status == "saved" else "Already in memory"
    masked = " A secret in it was masked." if outcome.masked else ""
    message = f"{said}: id {entry.id}, {entry.scope} {entry.section}.{masked}"
    return ToolResult(message, Marks(digests_of([entry])))


def _forget(services: Services, agent: Caller, args: _ForgetArguments) -> ToolResult:
    outcome = entries.forget(services, agent, args.id)
    if outcome.status == "review":
        return _waits_for_review(outcome)
    return ToolResult(f"Forgot {outcome.entry.id}.", Marks({outcome.entry.id: WITHDRAWN}))


def _topic(services: Services, agent: Caller, args: _TopicArguments) -> ToolResult:
    """Switch to a topic and edit it as asked, then show its card and the other open topics."""
    topic = topics.switch(services, agent, args.id) if args.id else topics.active(services, agent)
    edits = [
        (topics.rename, args.title),
        (topics.add_decision, args.decision),
        (topics.set_outcome, args.outcome),
        (topics.set_status, args.status),
    ]
    for edit, value in edits:
        if value and not topic:
            raise PiMemoryError("No topic is active. Give an id: a call without arguments lists them.")
        if value and topic:
            topic = edit(services, agent, topic.id, value)
    others = [other for other in topics.list_topics(services, agent) if other.is_open and other != topic]
    listed = "".join(
        f"\n- {render.quoted(f'{other.title} (id {other.id})')}" for other in others[:_TOPICS_LISTED]
    )
    card = services.topics.card(topic) if topic else None
    current = render.quoted(f"{card.text}\nId: {topic.id}") if card and topic else "No topic is active."
    message = render.fenced(current, listed and f"Other open topics:{listed}")
    return ToolResult(message, Marks(card=card.mark if card else ""))


def _waits_for_review(outcome: Outcome) -> ToolResult:
    message = f"Not done yet: it waits for the user's review (`pi-memory review`), since {outcome.reason}."
    return ToolResult(message, Marks(), outcome.entry.id if outcome.reason == USERS_OWN else "")


def after_verdict(services: Services, caller: Caller, proposal: Proposal, verdict: Verdict) -> ToolResult:
    """What a tool gives the model in place of "it waits", once the user has answered."""
    if verdict == "reject":
        return ToolResult("The user rejected that change. Their note stands as it was.", Marks())
    ids = [entry.id for entry in (*proposal.targets, proposal.entry)]
    live = list(services.store.lookup(ids, caller.scopes).values())
    said = "The user approved that change." if verdict == "approve" else "The user kept both notes."
    message = f"{said} In memory now: id {', '.join(entry.id for entry in live)}." if live else said
    gone = {entry.id: WITHDRAWN for entry in proposal.targets}
    return ToolResult(message, Marks(gone | digests_of(live)))
