"""The drain: learn from queued sessions whatever no compaction has exported and no earlier drain has seen."""

import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from itertools import chain, zip_longest
from pathlib import Path

from msgspec.structs import replace

from pi_memory._entries.gate import repeat_key
from pi_memory._entries.model import Actor, Entry
from pi_memory._errors import HelperError, describe
from pi_memory._hosts.base import NotASession, Transcript
from pi_memory._learning import intake, prompts
from pi_memory._learning.export import facts_in, facts_in_reply
from pi_memory._learning.intake import ALIKE, complete_index
from pi_memory._learning.queue import Queue, Queued, QueuedProject
from pi_memory._learning.report import LearningReport, RunOptions
from pi_memory._learning.routing import KeyMissing, caller_for_job
from pi_memory._learning.transcript import Passage, exports, passages, pieces
from pi_memory._llm import estimate_tokens
from pi_memory._llm.helper import Helper
from pi_memory._llm.spend import LimitReached
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._workspace.state import Records, digest

JOB = "Learning from a session"
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 60, 86_400
_FAILURES_IN_OUTAGE, _OUTAGE_SECONDS = 3, 3600
"""A helper that fails for so many sessions in a row is left alone for so long."""
_TRIES_IN_ORDER = 3
"""After so many, a piece that the model will not answer no longer holds up the rest of its session."""
_KNOWN_ENTRIES, _KNOWN_CHARS, _KNOWN_TOKENS = 30, 600, 2000
_QUERIES, _NEIGHBOURS = 24, 4
_LEARNED_KEPT = 1_000_000


def tokens_to_learn(services: Services, transcript: Transcript) -> int:
    """About how many tokens a drain of this session would send, apart from the known entries."""
    system = estimate_tokens(prompts.load("drain", "facts"))
    unlearned = pieces(passages(transcript, exported=False), _learned(services))
    return sum(system + estimate_tokens(_conversation(piece)) for piece in unlearned)


class Drain:
    """One pass over the queue, started by `starter`. Hold the maintenance lock while it runs."""

    def __init__(self, services: Services, starter: Caller, options: RunOptions) -> None:
        self._services, self._starter, self._options = services, starter, options
        self._learned = _learned(services)
        self._processed_file = services.folder.root / ".memory_shutdown_processed.json"
        self._processed = set(intake.processed(self._processed_file))
        self._failures_in_a_row = Counter[str]()
        self._finished: list[str] = []
        self._report = LearningReport()

    def run(self) -> LearningReport:
        """Learn from every queued session; when the sidecar started it, only from those that are due."""
        queue, options = Queue(self._services.folder), self._options
        sessions, outcomes = queue.sessions(), dict[Queued, Queued | None]()
        try:
            for number, queued in enumerate(sessions, 1):
                due = queued.due()
                if options.stopped or (
                    options.started_by == "sidecar" and (due is None or due > time.time())
                ):
                    self._report += LearningReport(waiting=1)
                    continue
                options.say(f"Session {number} of {len(sessions)}: {Path(queued.sessionFile).name}")
                outcomes[queued] = self._attempt(queued)
        finally:
            if outcomes and not options.dry_run:
                queue.update(outcomes)
            if self._finished:
                self._learned.put_all(map(digest, self._finished), True)
                intake.mark_processed(self._processed_file, self._finished)
        return self._report

    def _attempt(self, queued: Queued) -> Queued | None:
        """Learn from one session, and return what is to stay in the queue for it."""
        jobs, file = self._services.jobs, queued.sessionFile
        try:
            left = self._learn_session(queued)
        except LimitReached as error:
            midnight = datetime.combine(date.today() + timedelta(days=1), datetime.min.time())
            return self._keep_waiting(replace(queued, retryAt=midnight.timestamp()), str(error))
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

    def _learn_session(self, queued: Queued) -> Queued | None:
        if not (path := Path(queued.sessionFile)).exists():
            raise NotASession("A queued session whose file is missing was passed over.")
        transcript = self._starter.host.read_transcript(path)
        if self._original_has_learned(queued):
            if not self._options.dry_run:
                self._mark_learned(chain(*(passages(transcript, exported=side) for side in (True, False))))
                self._finished.append(queued.sessionFile)
            return None
        if self._options.dry_run:
            self._report += LearningReport(sessions=1, tokens=tokens_to_learn(self._services, transcript))
            return queued

        caller = self._caller_for(queued, transcript)
        if any(map(self._services.folder.is_switched_off, caller.own_scopes)):
            later = replace(queued, retryAt=time.time() + _OUTAGE_SECONDS)
            return self._keep_waiting(later, "Sessions wait while memory is off for their project.")
        for compaction_id, export in exports(transcript).items():
            self._report += intake.learn_from_compaction(self._services, caller, compaction_id, export)
        self._mark_learned(passages(transcript, exported=True))

        helper = self._services.helper(caller)
        noted = self._exported_facts_to_check(caller, transcript) if helper and not caller.subagent else []
        unlearned = pieces(chain(noted, passages(transcript, exported=False)), self._learned)
        if waiting := self._learn_pieces(queued, caller, helper, unlearned):
            return waiting
        self._report += LearningReport(sessions=1)
        self._finished.append(queued.sessionFile)
        return None

    def _learn_pieces(
        self, queued: Queued, caller: Caller, helper: Helper | None, unlearned: Iterable[list[Passage]]
    ) -> Queued | None:
        """Return the session's record if it must wait. Raises the first `HelperError`, if any."""
        errors: list[HelperError] = []
        for piece in unlearned:
            if not helper:
                parked = replace(queued, parked=queued.parked or self._options.started_by == "sidecar")
                return self._keep_waiting(
                    parked, "Sessions wait for a helper model. See PI_MEMORY_HELPER_MODEL."
                )
            if self._options.stopped:
                return self._keep_waiting(queued, "The drain was stopped.")
            if self._failures_in_a_row[helper.label] >= _FAILURES_IN_OUTAGE:
                later = replace(queued, retryAt=time.time() + _OUTAGE_SECONDS)
                return self._keep_waiting(later, f"Sessions wait until {helper.label} answers again.")
            try:
                self._learn_piece(caller, helper, piece, Path(queued.sessionFile).name)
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

    def _learn_piece(self, caller: Caller, helper: Helper, piece: Sequence[Passage], file_name: str) -> None:
        shown, listed, room = {}, [], _KNOWN_TOKENS
        for entry in self._nearest_entries(caller, piece):
            text = prompts.clipped(mask(entry.text), _KNOWN_CHARS)
            if (room := room - estimate_tokens(entry.context + text)) < 0:
                break
            shown[entry.id] = entry
            listed.append((entry.context, prompts.fenced("entry", text, id=entry.id, section=entry.section)))
        prompt = f"{prompts.enclosed('known', prompts.with_contexts(listed))}\n\n{_conversation(piece)}"
        if (facts := facts_in_reply(helper.ask(prompts.load("drain", "facts"), prompt))) is None:
            raise HelperError(
                f"The helper model {helper.label} answered with no Memory Export, so it will be asked again. "
                "If that lasts, choose another with PI_MEMORY_HELPER_MODEL."
            )
        self._report += intake.save_facts(self._services, caller, facts, shown, f"session {file_name}")
        self._mark_learned(piece)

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
        # The original took every fork and clone for a subagent.
        originals_fork = queued.model is None and queued.parentSession
        return dataclasses.replace(
            caller_for_job(self._services, self._starter, placed, self._options),
            actor=Actor("drain", transcript.header.id),
            project=project,
            subagent=queued.isSubagent and not originals_fork,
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
            if (key := digest(compaction_id, fact.text)) not in self._learned
        }
        if not keys:
            return []
        index, noted = complete_index(self._services, caller.scopes), []
        for entry in self._services.store.entries(caller.scopes):
            if key := keys.get(repeat_key(entry.text), ""):
                near = index.neighbours(entry, caller.scopes, _NEIGHBOURS)
                if any(alike >= ALIKE and repeat_key(other.text) not in keys for other, alike in near):
                    noted.append(Passage(key, "noted", entry.text))
        self._learned.put_all(set(keys.values()) - {passage.key for passage in noted}, True)
        return noted

    def _nearest_entries(self, caller: Caller, piece: Sequence[Passage]) -> list[Entry]:
        """The entries to show beside a piece: each passage's best match, then each one's second best.

        The user's passages lead. A store that is small enough is shown whole.
        """
        entries = [entry for entry in self._services.store.entries(caller.scopes) if not entry.done]
        if len(entries) <= _KNOWN_ENTRIES and sum(len(entry.full_text) for entry in entries) <= _KNOWN_TOKENS:
            return entries
        index = complete_index(self._services, caller.scopes)
        ungated = dataclasses.replace(caller.settings, min_relevance=0.0, top_k=8)
        queries = sorted(piece, key=lambda passage: passage.role != "assistant")[::-1][:_QUERIES]
        rankings = [index.rank(index.ask(passage.text), caller.scopes, ungated).hits for passage in queries]
        nearest = {hit.entry.id: hit.entry for hits in zip_longest(*rankings) for hit in hits if hit}
        return list(nearest.values())[:_KNOWN_ENTRIES]


def _learned(services: Services) -> Records[bool]:
    """The keys of the passages and session files that have been learned."""
    return services.state.records("learned", bool, keep=_LEARNED_KEPT)


def _conversation(piece: Sequence[Passage]) -> str:
    return prompts.enclosed("conversation", [prompts.fenced(passage.role, passage.text) for passage in piece])
