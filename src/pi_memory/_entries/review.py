"""What a model may write at once, and the queue of what must wait for the user."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec

from pi_memory._entries import gate
from pi_memory._entries.history import versions
from pi_memory._entries.model import Entry, Section, new_id, now
from pi_memory._entries.step import Step
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError
from pi_memory._safety.planted import suspicion
from pi_memory._safety.secrets import mask
from pi_memory._safety.unsafe_advice import turns_off_a_check
from pi_memory._workspace import files
from pi_memory._workspace.folder import GLOBAL
from pi_memory._workspace.project import Project, scopes_of
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import State, digest

MAX_WAITING = 2000
USERS_OWN = "it would change an entry of the user's own"
"""The reason of a proposal that is a dispute."""
_FORGED_USER_MARK = re.compile(r"\A(?:[\s\ufeff]*\[(?:user\]|[ x]\](?=\s*\[user\])))+", re.I)


class Proposal(msgspec.Struct, frozen=True, kw_only=True):
    """A change that waits for the user. Nothing in it is recalled."""

    id: str
    action: Literal["add", "replace", "forget", "conflict", "stale"]
    entry: Entry
    """What would be saved or forgotten; in a conflict, one of the two versions. A "stale" one is live."""
    other: Entry | None = None
    """What it would replace, or conflicts with."""
    also: tuple[Entry, ...] = ()
    """Further entries that it would replace."""
    reason: str = ""
    who: str = ""
    session: str = ""
    at: str = ""
    """The local time at which it was said."""

    @property
    def targets(self) -> tuple[Entry, ...]:
        """The entries that it would replace or forget."""
        if self.action == "forget":
            return (self.entry,)
        return (self.other, *self.also) if self.other else ()


class Outcome(msgspec.Struct, frozen=True):
    """What became of a text that was to be saved."""

    status: Literal["saved", "repeat", "review", "forgotten"]
    entry: Entry
    masked: tuple[str, ...] = ()
    """The kind of each secret that was masked."""
    reason: str = ""


def scope_for(section: Section, project: Project | None, settings: Settings) -> str:
    """The scope that an entry goes to when nobody names one."""
    return project.id if project and settings.scope == "auto" and section != "Preferences" else GLOBAL


def why_unsafe(entry: Entry) -> str:
    """Why no model may be shown this text of a model's until the user has approved it; else empty."""
    planted = suspicion(entry.text) or suspicion(entry.context)
    return planted or ("it turns off a security check" if turns_off_a_check(entry.full_text) else "")


class Review:
    """Decides whether a model's change is made at once, and keeps those that must wait for the user."""

    def __init__(self, store: Store, state: State) -> None:
        self._store = store
        self._asked = state.records("asked", bool, keep=MAX_WAITING)
        self._decided = state.records("decided", str, keep=MAX_WAITING)
        self._last_read: tuple[object, list[Proposal]] = None, []
        self._path = store.folder.local / "review.jsonl"

    def offer(
        self,
        step: Step,
        text: str,
        section: Section,
        scope: str,
        project: Project | None,
        settings: Settings,
        *,
        replaces: Entry | None = None,
        also_replaces: Sequence[Entry] = (),
        at: str = "",
        why: str = "",
        context: str = "",
        done: bool = False,
    ) -> Outcome:
        """Save a model's text in `step`, or queue it for review, or drop it as a repeat or as forgotten.

        `replaces` is the entry that it corrects, and `also_replaces` are others that go with that one. `at`
        is when it was said, if not now. `context` is the one in which the text is to be read, and `done`
        ticks it off. Raises `PiMemoryError` if the gate refuses the text.
        """
        text = _FORGED_USER_MARK.sub("", text)
        masked = gate.clean(text)
        entry = Entry(
            id=new_id(),
            section=section,
            text=masked.text,
            context=context,
            timestamp=at or now(),
            project_id=scope,
            done=done,
        )
        scopes = {scope, *scopes_of(project)}
        repeat = None if done else step.repeat_of(entry.text, scopes, context=context)
        if repeat and replaces and repeat.id == replaces.id and _differ_in_case(repeat.text, entry.text):
            repeat = None  # the letter case is what it corrects
        untrue = [old for old in (replaces, *also_replaces) if old and not (repeat and old.id == repeat.id)]
        if repeat and not untrue:
            return Outcome("repeat", repeat)
        # An agent may save again what only an agent had forgotten.
        tombstones = self._store.history.forgettings(entry.text, scopes)
        if masked.kinds:  # older masking rules may have left the forgotten text as it stood
            tombstones += self._store.history.forgettings(text, scopes)
        if not all(tombstone.who == step.actor.who == "agent" for tombstone in tombstones):
            return Outcome("forgotten", entry, reason="the user had it forgotten")
        if reason := why_unsafe(entry) or self._reason_to_wait(untrue, settings):
            self._hold(step, "replace" if untrue else "add", entry, untrue, reason)
            return Outcome("review", entry, masked.kinds, reason)
        if repeat:
            for old in untrue:
                step.remove(old, why, replaced_by=repeat.id)
            return Outcome("repeat", repeat)
        saved = step.correct(untrue[0], entry, why) if untrue else step.add(entry, why)
        for old in untrue[1:]:
            step.remove(old, replaced_by=saved.id)
        return Outcome("saved", saved, masked.kinds)

    def retract(
        self,
        step: Step,
        entry: Entry,
        settings: Settings,
        op: str = "forget",
        why: str = "",
        *,
        merged_into: str = "",
        replaced_by: str = "",
    ) -> str:
        """Remove an entry for a model, or queue the removal for review.

        Returns why it must wait; empty if it was removed. The other arguments are those of `Step.remove`.
        """
        if reason := self._reason_to_wait([entry], settings):
            self._hold(step, "forget", entry, [], reason)
        else:
            step.remove(entry, why, op, merged_into=merged_into, replaced_by=replaced_by)
        return reason

    def waiting(self) -> list[Proposal]:
        """The queued proposals, oldest first."""
        text, (last_text, found) = files.read_text(self._path), self._last_read
        if text != last_text:  # every prompt looks here for disputes
            found = []
            for line in text.split("\n"):
                with suppress(ValueError):
                    found.append(msgspec.json.decode(line, type=Proposal))
            self._last_read = text, found
        return list(found)

    def note_asked(self, proposals: Sequence[Proposal]) -> None:
        """The user has been shown these, so no dialog opens by itself for them again."""
        self._asked.put_all((proposal.id for proposal in proposals), True)

    def was_asked(self, proposal: Proposal) -> bool:
        """Whether the user has been shown it."""
        return proposal.id in self._asked

    def note_decided(self, proposal: Proposal) -> None:
        """The user has just given their verdict on it."""
        self._decided.put_all((digest(proposal.session, old.id) for old in proposal.targets), now())

    def was_decided_since(self, entry: Entry, session: str, time: str) -> bool:
        """Whether, after this local time, the user decided on a session's proposal to change the entry."""
        return (self._decided.get(digest(session, entry.id)) or "") > time

    def keep(self, proposals: Sequence[Proposal]) -> None:
        """Replace the queue with these proposals. Hold the write lock from reading the queue until here."""
        files.write(self._path, msgspec.json.Encoder().encode_lines(proposals))

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Hold the write lock, and take back what the block has queued if it raises."""
        with self._store.folder.lock():
            before = self.waiting()
            try:
                yield
            except PiMemoryError:
                if self.waiting() != before:
                    self.keep(before)
                raise

    def is_users_own(self, entry: Entry) -> bool:
        """Whether an entry is protected, or has words that no command gave it.

        The second finds edits by hand that were not seen as they happened, such as before an upgrade.
        """
        if entry.protected:
            return True
        recorded = [version.text.split() for version in versions(self._store.history.changes_to([entry.id]))]
        return bool(recorded) and mask(entry.text).split() not in recorded

    def _reason_to_wait(self, changed: Sequence[Entry], settings: Settings) -> str:
        if any(map(self.is_users_own, changed)):
            return USERS_OWN
        return "PI_MEMORY_REVIEW is on" if settings.review else ""

    def _hold(
        self,
        step: Step,
        action: Literal["add", "replace", "forget"],
        entry: Entry,
        replaced: Sequence[Entry],
        why: str,
    ) -> None:
        """Queue a proposal, unless the same one already waits. Of two for one entry, the later stays."""
        entry, replaced = masked_entry(entry), list(map(masked_entry, replaced))
        waiting = self.waiting()
        same = action, entry.project_id, gate.repeat_key(entry.full_text)
        if any((p.action, p.entry.project_id, gate.repeat_key(p.entry.full_text)) == same for p in waiting):
            return
        if len(waiting) >= MAX_WAITING:
            raise PiMemoryError(f"Not saved: {MAX_WAITING:,} changes already wait. Run `pi-memory review`.")
        who, session = step.actor.who, step.actor.session
        proposal = Proposal(
            id=entry.id,
            action=action,
            entry=entry,
            other=replaced[0] if replaced else None,
            also=tuple(replaced[1:]),
            reason=why,
            who=who,
            session=session,
            at=now() if action == "forget" else entry.timestamp,
        )
        rivals = [other for other in waiting if _compete(proposal, other)]
        if any(_made_at(other) > _made_at(proposal) for other in rivals):
            return
        if earlier := {other.id for other in rivals if _made_at(other) < _made_at(proposal)}:
            self.keep([*(other for other in waiting if other.id not in earlier), proposal])
        else:
            files.append_lines(self._path, msgspec.json.encode(proposal) + b"\n")


def _compete(one: Proposal, other: Proposal) -> bool:
    """Whether two proposals are versions of one correction, as when a tool and then the drain make it.

    Two of consolidation's stand apart, since each holds a different fact that it took out of memory.
    """
    same_place = one.session == other.session or one.entry.project_id == other.entry.project_id
    same_entry = {old.id for old in one.targets} & {old.id for old in other.targets}
    return same_place and bool(same_entry) and not one.who == other.who == "consolidate"


def _made_at(proposal: Proposal) -> str:
    return proposal.at or proposal.entry.timestamp


def _differ_in_case(one: str, other: str) -> bool:
    """Whether two repeats differ in the case of more than their first letter."""
    return any(a != b for a, b in zip("".join(one.split())[1:], "".join(other.split())[1:], strict=False))


def masked_entry(entry: Entry) -> Entry:
    """An entry with the secrets in its text and context masked."""
    return msgspec.structs.replace(entry, text=mask(entry.text), context=mask(entry.context))
