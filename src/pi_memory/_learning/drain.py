"""The drain: learn from queued sessions whatever no compaction has exported and no earlier drain has seen."""

import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from pi_memory._entries.gate import repeat_key
from pi_memory._entries.model import Actor
from pi_memory._errors import HelperError, describe
from pi_memory._hosts import host_of
from pi_memory._hosts.base import NotASession, Transcript
from pi_memory._learning import intake
from pi_memory._learning.cost import BACKLOG_SHARE, Cost
from pi_memory._learning.export import facts_in, facts_in_reply
from pi_memory._learning.intake import ALIKE, complete_index
from pi_memory._learning.parts import Part, entries_to_show, request_for, time_of, unlearned_parts
from pi_memory._learning.purged import without_purged
from pi_memory._learning.queue import IMPORT, PROCESSED_FILE, Queue, Queued, QueuedProject
from pi_memory._learning.report import LearningReport, RunOptions
from pi_memory._learning.routing import KeyMissing, caller_for_job
from pi_memory._learning.rule_files import RuleFiles
from pi_memory._learning.transcript import Passage, exports, learned_keys, local_time, passages
from pi_memory._llm.helper import Helper
from pi_memory._llm.spend import LimitReached, spent_today
from pi_memory._recall.erasures import Erasures
from pi_memory._services import Caller, Services
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import digest

JOB = "Learning from a session"
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 60, 86_400
_FAILURES_IN_OUTAGE, _OUTAGE_SECONDS = 3, 3600
"""A helper that fails for so many sessions in a row is left alone for so long."""
_TRIES_IN_ORDER = 3
"""After so many, a part that the model will not answer no longer holds up the rest of its session."""
_SHORT_SESSION_CALLS = 3
_NEIGHBOURS = 4


class _IsLong(Exception):
    """A session needs so many calls that it must let the short ones go first."""

    def __init__(self, calls: int) -> None:
        self.calls = calls


class Drain:
    """One pass over the queue, started by `starter`. Hold the maintenance lock while it runs."""

    def __init__(self, services: Services, starter: Caller, options: RunOptions) -> None:
        self._services, self._starter, self._options = services, starter, options
        self._learned, self._cost = learned_keys(services.state), Cost(services)
        self._numbers: dict[Queued, str] = {}
        self._processed_file = services.folder.root / PROCESSED_FILE
        self._processed = set(intake.processed(self._processed_file))
        self._failures_in_a_row = Counter[str]()
        self._finished: list[str] = []
        self._report = LearningReport()

    def run(self) -> LearningReport:
        """Learn from every queued session; when the sidecar started it, only from those that are due."""
        queue, outcomes = Queue(self._services.folder), dict[Queued, Queued | None]()
        sessions = queue.sessions()
        self._numbers = {queued: f"{n} of {len(sessions)}" for n, queued in enumerate(sessions, 1)}
        try:
            for imported in (False, True):
                self._take_in_turn([q for q in sessions if (q.reason == IMPORT) == imported], outcomes)
        finally:
            if outcomes and not self._options.dry_run:
                queue.update(outcomes)
            if self._finished:
                self._learned.put_all(map(digest, self._finished), True)
                intake.mark_processed(self._processed_file, self._finished)
        return self._report + LearningReport(tokens=self._cost.tokens)

    def _take_in_turn(self, sessions: Sequence[Queued], outcomes: dict[Queued, Queued | None]) -> None:
        """The short sessions in the order of the queue, then the long ones, the shortest first."""
        calls_of_long: dict[Queued, int] = {}
        for queued in sessions:
            due = queued.due()
            if self._options.started_by == "sidecar" and (due is None or due > time.time()):
                self._report += LearningReport(waiting=1)
                continue
            try:
                outcomes[queued] = self._attempt(queued, only_if_short=True)
            except _IsLong as long:
                calls_of_long[queued] = long.calls
        for queued in sorted(calls_of_long, key=calls_of_long.__getitem__):
            outcomes[queued] = self._attempt(queued, only_if_short=False)

    def _attempt(self, queued: Queued, *, only_if_short: bool) -> Queued | None:
        """Learn from one session, and return what is to stay in the queue for it. Raises `_IsLong`."""
        jobs, file = self._services.jobs, queued.sessionFile
        if self._options.stopped:
            self._report += LearningReport(waiting=1)
            return queued
        self._options.say(f"Session {self._numbers[queued]}: {Path(file).name}")
        try:
            left = self._learn_session(queued, only_if_short)
        except _IsLong:
            raise
        except LimitReached as error:
            return self._keep_until_tomorrow(queued, str(error))
        except KeyMissing as error:
            jobs.record_failure(JOB, file, error)
            return self._keep_waiting(replace(queued, waitsForKey=True), str(error))
        except NotASession as error:
            self._report += LearningReport(notes=(str(error),))
            left = None
        except Exception as error:  # one session must not hold up the others, whatever is wrong with it
            jobs.record_failure(JOB, file, error)
            self._report += LearningReport(failed=1, failures=(f"{Path(file).name}: {describe(error)}",))
            delay = min(FIRST_RETRY_SECONDS * 4 ** min(queued.failures, 10), LAST_RETRY_SECONDS)
            return replace(
                queued, failures=queued.failures + 1, retryAt=time.time() + delay, waitsForKey=False
            )
        if not left and not self._options.dry_run:
            jobs.record_success(JOB, file)
        return left

    def _keep_waiting(self, queued: Queued, why: str) -> Queued:
        self._report += LearningReport(waiting=1, notes=(why,))
        return queued

    def _keep_until_tomorrow(self, queued: Queued, why: str) -> Queued:
        midnight = datetime.combine(date.today() + timedelta(days=1), datetime.min.time())
        return self._keep_waiting(replace(queued, retryAt=midnight.timestamp()), why)

    def _learn_session(self, queued: Queued, only_if_short: bool) -> Queued | None:
        if not (path := Path(queued.sessionFile)).exists():
            raise NotASession("A queued session whose file is missing was passed over.")
        transcript = without_purged(host_of(path).read_transcript(path), Erasures(self._services.folder))
        if self._original_has_learned(queued):
            if not self._options.dry_run:
                self._mark_learned(chain(*(passages(transcript, exported=side) for side in (True, False))))
                self._finished.append(queued.sessionFile)
            return None
        if self._options.dry_run:
            self._count_cost(queued, transcript)
            return queued

        caller = self._caller_for(queued, transcript)
        if self._services.projects.is_switched_off(caller.project):
            later = replace(queued, retryAt=time.time() + _OUTAGE_SECONDS)
            return self._keep_waiting(later, "Sessions wait while memory is off for their project.")
        for compaction_id, export in exports(transcript).items():
            at = _time_of_compaction(transcript, compaction_id)
            self._report += intake.learn_from_compaction(self._services, caller, compaction_id, export, at)
        self._mark_learned(passages(transcript, exported=True))

        helper = self._services.helper(caller)
        noted = self._exported_facts_to_check(caller, transcript) if helper and not caller.subagent else []
        parts = unlearned_parts(transcript, caller, self._learned, noted)
        if only_if_short and len(parts) > _SHORT_SESSION_CALLS:
            raise _IsLong(len(parts))
        is_backlog = queued.reason == IMPORT or not only_if_short
        if waiting := self._learn_parts(queued, caller, helper, parts, is_backlog):
            return waiting
        self._report += LearningReport(sessions=1)
        self._finished.append(queued.sessionFile)
        return None

    def _count_cost(self, queued: Queued, transcript: Transcript) -> None:
        try:
            caller = self._caller_for(queued, transcript)
        except KeyMissing:  # it costs as much once the key is there
            caller = self._starter
        self._cost.add(transcript, caller)
        self._report += LearningReport(sessions=1)

    def _learn_parts(
        self, queued: Queued, caller: Caller, helper: Helper | None, parts: Sequence[Part], is_backlog: bool
    ) -> Queued | None:
        """Return the session's record if it must wait. Raises the first `HelperError`, if any."""
        errors: list[HelperError] = []
        for part in parts:
            if not helper:
                parked = replace(queued, parked=queued.parked or self._options.started_by == "sidecar")
                return self._keep_waiting(
                    parked, "Sessions wait for a helper model. See PI_MEMORY_HELPER_MODEL."
                )
            if self._options.stopped:
                return self._keep_waiting(queued, "Learning was stopped.")
            if is_backlog and self._backlog_has_had_its_share(caller.settings):
                why = "Long and imported sessions go on tomorrow, to leave room for today's."
                return self._keep_until_tomorrow(queued, why)
            if self._failures_in_a_row[helper.label] >= _FAILURES_IN_OUTAGE:
                later = replace(queued, retryAt=time.time() + _OUTAGE_SECONDS)
                return self._keep_waiting(later, f"Sessions wait until {helper.label} answers again.")
            try:
                self._learn_part(caller, helper, part, Path(queued.sessionFile).name)
                self._failures_in_a_row[helper.label] = 0
            except LimitReached:
                raise
            except HelperError as error:
                # A session that has failed before may be at fault itself, so it is no sign of an outage.
                if not queued.failures:
                    self._failures_in_a_row[helper.label] += 1
                errors.append(error)
                if queued.failures < _TRIES_IN_ORDER or len(errors) == _FAILURES_IN_OUTAGE:
                    break
        if errors:
            raise errors[0]
        return None

    def _learn_part(self, caller: Caller, helper: Helper, part: Part, file_name: str) -> None:
        known, rules = entries_to_show(self._services, caller, part), RuleFiles(caller.project)
        if (facts := facts_in_reply(helper.ask(*request_for(part, known, rules)))) is None:
            raise HelperError(
                f"The helper model {helper.label} answered with no Memory Export, so it will be asked again. "
                "If that lasts, choose another with PI_MEMORY_HELPER_MODEL."
            )
        shown = {entry.id: entry for entry in known}
        began = local_time(part.passages[0].at)
        origin = intake.Origin(f"session {file_name}", part.at, rules, shown, part.has_users_words, began)
        self._report += intake.save_facts(self._services, caller, facts, origin)
        self._mark_learned(part.passages)

    def _backlog_has_had_its_share(self, settings: Settings) -> bool:
        """Whether the rest of today's limit is kept for sessions yet to come. A drain by hand may use it."""
        spent = spent_today(self._services.state)
        return self._options.started_by != "user" and (
            spent.calls >= BACKLOG_SHARE * settings.helper_daily_calls
            or spent.tokens >= BACKLOG_SHARE * settings.helper_daily_tokens
        )

    def _mark_learned(self, done: Iterable[Passage]) -> None:
        self._learned.put_all((passage.key for passage in done), True)

    def _original_has_learned(self, queued: Queued) -> bool:
        """Whether @chendpoc/pi-memory queued and processed it. Its lines name no model."""
        ours = queued.model is not None or digest(queued.sessionFile) in self._learned
        return not ours and queued.sessionFile in self._processed

    def _caller_for(self, queued: Queued, transcript: Transcript) -> Caller:
        """The session as it was: its own project, model and helper. Raises `KeyMissing`."""
        cwd, noted = transcript.header.cwd or queued.cwd, queued.project
        project = self._services.projects.find(cwd) if cwd else None
        if cwd and noted:
            project = self._services.projects.as_noted(noted.ids, noted.name, Path(cwd), project)
        placed = replace(queued, project=QueuedProject.of(project))
        return dataclasses.replace(
            caller_for_job(self._services, self._starter, placed, self._options),
            actor=Actor("drain", transcript.header.id),
            project=project,
            subagent=queued.is_real_subagent,
            model=queued.model or transcript.model,
        )

    def _exported_facts_to_check(self, caller: Caller, transcript: Transcript) -> list[Passage]:
        """The session's exported facts that look like other entries, for the helper to check.

        A compaction is shown no entries, so it cannot say that a fact replaces one. The drain can.
        """
        keys = {
            repeat_key(fact.text): key
            for compaction_id, export in exports(transcript).items()
            for fact in facts_in(export)
            if fact.text and (key := digest(compaction_id, fact.text)) not in self._learned
        }
        if not keys:
            return []
        index, noted = complete_index(self._services, caller.scopes), []
        for entry in self._services.store.entries(caller.scopes):
            if key := keys.get(repeat_key(entry.text), ""):
                near = index.neighbours(entry, caller.scopes, _NEIGHBOURS)
                if any(alike >= ALIKE and repeat_key(other.text) not in keys for other, alike in near):
                    noted.append(Passage(key, "noted", entry.text, entry.timestamp))
        self._learned.put_all(set(keys.values()) - {passage.key for passage in noted}, True)
        return noted


def _time_of_compaction(transcript: Transcript, compaction_id: str) -> str:
    """When the last of the messages that it summarised was said."""
    summarised = {at for each in transcript.compactions if each.id == compaction_id for at in each.summarised}
    last = transcript.messages_at([at for at in transcript.positions if at in summarised][-1:])
    return time_of(transcript, (message.at for message in last))
