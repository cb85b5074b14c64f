"""Have the helper model write cues, in batches, for the entries that have none."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from pi_memory._entries import cue_gate
from pi_memory._entries.cues import Cues, is_settled, key_of
from pi_memory._entries.model import Entry
from pi_memory._entries.scope import MAIN
from pi_memory._errors import HelperError, describe
from pi_memory._learning import prompts
from pi_memory._learning.replies import json_in
from pi_memory._learning.report import CueReport, RunOptions
from pi_memory._learning.routing import KeyMissing, caller_for_scope
from pi_memory._llm import spend
from pi_memory._llm.helper import Helper
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._workspace.folder import is_team
from pi_memory._workspace.state import digest

JOB = "Writing cues"
_BATCH_ENTRIES = 10
"""Their answer is about 1,000 tokens, which a slow model writes within the usual time-out."""
_ENTRY_CHARS = 1200
_TRIES = 2
_REST_SECONDS = 3600
_WAIT_SECONDS = 300.0
"""For another process that is writing cues, and would ask about the same entries."""
_KEPT = 10_000


class _Progress(msgspec.Struct):
    """How far one scope has got, so that a run reads only the files that have changed."""

    position: str = ""
    """In the file of cues. If that is rewritten, every entry is looked at again."""
    finished: dict[str, str] = {}
    """The version of each Markdown file in which no entry waits, by name."""


class _Answer(msgspec.Struct):
    entry: int
    cues: list[str]
    triggers: list[str] | None = None


class CueWriter:
    """One run over some scopes, started by `starter`."""

    def __init__(self, services: Services, starter: Caller, options: RunOptions) -> None:
        self._services, self._starter, self._options = services, starter, options
        self._store = services.store
        self._progress = services.state.records("cue-progress", _Progress, keep=_KEPT)
        self._unanswered = services.state.records("cues-unanswered", int, keep=_KEPT)
        """How often a model has answered without cues for an entry. It is not asked for ever."""
        self._failed_at = services.state.records("cues-failed-at", float, keep=_KEPT)
        self._user_asked = options.force and starter.is_user
        self._written = 0
        self._failures: dict[str, str] = {}
        """By helper model."""
        self._notes: list[str] = []

    def run(self, scopes: Sequence[str]) -> CueReport:
        """Write what is missing, each scope's with the helper of its latest session."""
        for scope in scopes:
            is_closed = self._services.folder.is_switched_off(scope) or (
                is_team(scope) and not self._user_asked
            )
            if not is_closed and self._store.count([scope]) and not self._store.problems([scope]):
                self._write_scope(scope)
        notes = tuple(dict.fromkeys(self._notes))
        return CueReport(written=self._written, failures=tuple(self._failures.values()), notes=notes)

    def _write_scope(self, scope: str) -> None:
        services = self._services
        try:
            caller = caller_for_scope(services, self._starter, scope, self._options)
        except KeyMissing as error:
            self._notes.append(str(error))  # no failure: the project's next session brings the key
            return
        if not (caller.settings.write_cues or self._options.force):
            return
        helper = services.helper(caller)
        if not helper and self._options.force:
            self._notes.append(
                "No helper model is known here. Start a session, or set PI_MEMORY_HELPER_MODEL."
            )
        if not helper or helper.label in self._failures or self._is_resting(helper, caller):
            return
        try:
            with services.folder.lock("cues", 0 if self._options.started_by == "sidecar" else _WAIT_SECONDS):
                for batch in self._batches(scope):
                    if self._options.stopped or services.folder.is_switched_off(scope):
                        return
                    self._options.say(f"Asking {helper.label} for the cues of {len(batch)} entries")
                    self._ask(helper, batch)
                    services.jobs.record_success(JOB, scope)
        except spend.LimitReached:
            self._notes.append(
                "The other cues wait for tomorrow: they have had their share of the daily limit."
            )
        except HelperError as error:
            self._failures[helper.label] = describe(error)
            services.jobs.record_failure(JOB, scope, error)
            self._failed_at.put(digest(helper.label), time.time())

    def _is_resting(self, helper: Helper, caller: Caller) -> bool:
        """The sidecar looks for work after every turn, but not soon after a failure, nor past the limit."""
        if self._options.started_by != "sidecar":
            return False
        has_just_failed = 0 <= time.time() - (self._failed_at.get(digest(helper.label)) or 0) < _REST_SECONDS
        return has_just_failed or spend.limit_reached(self._services.state, caller.settings)

    def _batches(self, scope: str) -> Iterator[list[Entry]]:
        batch: list[Entry] = []
        for entry in self._waiting(scope):
            batch.append(entry)
            if len(batch) == _BATCH_ENTRIES:
                yield batch
                batch = []
        if batch:
            yield batch

    def _waiting(self, scope: str) -> Iterator[Entry]:
        """The open entries without cues. A file is parsed when it is reached, and noted if it has none."""
        old, versions = self._progress.get(scope) or _Progress(), self._store.versions(scope)
        changes = self._store.cues.changes(scope, old.position)
        trusted = {} if changes.from_start or self._options.force else old.finished
        new = _Progress(changes.position, {n: v for n, v in versions.items() if trusted.get(n) == v})
        names = [name for name in versions if name not in new.finished]
        have = (
            {line.key for line in self._store.cues.changes(scope).lines if is_settled(line)}
            if names
            else set()
        )
        try:
            for name in sorted(names, key=lambda name: (name == MAIN, name), reverse=True):
                entries = self._store.entries_in(scope, [name])
                waiting = [e for e in entries if not (e.done or key_of(e) in have or self._is_given_up(e))]
                if not waiting:
                    new.finished[name] = versions[name]
                yield from waiting
        finally:
            if new != old:
                self._progress.put(scope, new)

    def _is_given_up(self, entry: Entry) -> bool:
        return not self._options.force and (self._unanswered.get(digest(*key_of(entry))) or 0) >= _TRIES

    def _ask(self, helper: Helper, batch: Sequence[Entry]) -> None:
        """Raises `HelperError` if the answer has no cues at all."""
        found = parse(helper.ask(prompts.load("cues", "cue_rules"), render(batch)), batch)
        self._written += self._store.add_cues(found, user_asked=self._user_asked)
        for key in (digest(*key_of(entry)) for entry in batch if entry not in found):
            self._unanswered.put(key, (self._unanswered.get(key) or 0) + 1)
        if not found:
            raise HelperError(
                f"The helper model {helper.label} answered with no usable cues. Recall works without them. "
                "Choose another model, or set PI_MEMORY_WRITE_CUES=0."
            )


def render(batch: Sequence[Entry]) -> str:
    """The entries as the model is shown them, numbered from 1."""
    fenced = (
        (e.context, prompts.fenced("entry", prompts.clipped(mask(e.text), _ENTRY_CHARS), number=str(number)))
        for number, e in enumerate(batch, 1)
    )
    return "\n".join(prompts.with_contexts(fenced))


def parse(reply: str, batch: Sequence[Entry]) -> dict[Entry, Cues]:
    """The cues in a reply that are fit to keep. One broken line costs only its own entry."""
    reply, found = prompts.unfenced(reply), {}
    values = json_in(reply) or [value for line in reply.split("\n") for value in json_in(line)]
    for row in _rows(values):
        with suppress(msgspec.ValidationError):
            answer = msgspec.convert(row, _Answer, strict=False)
            cues = cue_gate.clean_from_model(answer.cues, answer.triggers or ())
            if cues.cues and 1 <= answer.entry <= len(batch):
                found[batch[answer.entry - 1]] = cues
    return found


def _rows(values: Sequence[object]) -> Iterator[object]:
    """The answers, also where a model has put them into a list, or that into an object."""
    for value in values:
        if isinstance(value, dict) and len(value) == 1:
            [value] = value.values()
        yield from value if isinstance(value, list) else [value]
