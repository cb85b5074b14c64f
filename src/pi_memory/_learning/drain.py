"""The drain: learn from queued sessions whatever no compaction has exported and no earlier drain has seen."""

import dataclasses
import time
from collections import Counter
from collections.abc import Container, Sequence
from datetime import date, datetime, timedelta
from itertools import zip_longest
from pathlib import Path

import msgspec

from pi_memory._entries.gate import repeat_key
from pi_memory._entries.model import Entry
from pi_memory._errors import PiMemoryError, describe
from pi_memory._learning import intake, prompts, transcript
from pi_memory._learning.export import facts_in, facts_in_reply
from pi_memory._learning.intake import ALIKE, Parts, Source
from pi_memory._learning.marks import Marks, digest
from pi_memory._learning.queue import Queue, Queued, helper_for, settings_for
from pi_memory._learning.report import Report, Run
from pi_memory._learning.transcript import NotASession, Said, Transcript
from pi_memory._llm import Helper, HelperError, LimitReached, estimate_tokens
from pi_memory._safety.secrets import mask
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Project, scopes_of
from pi_memory._workspace.settings import Settings

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 60, 86_400
_FAILURES_A_MODEL, _OUTAGE_SECONDS = 3, 3600
_TRIES_IN_ORDER = 3
"""After so many, a piece that the model will not answer no longer holds up the rest of its session."""
_KNOWN_ENTRIES, _KNOWN_CHARS, _KNOWN_TOKENS = 30, 600, 2000
_QUERIES, _NEIGHBOURS = 24, 4


def learned_marks(folder: Folder) -> Marks:
    return Marks(folder.local / "learned")


def tokens_to_learn(session: Transcript, learned: Container[str]) -> int:
    """About what would be sent, apart from the known entries."""
    system = estimate_tokens(prompts.load("drain", "facts"))
    return sum(system + estimate_tokens(_conversation(piece)) for piece in session.pieces(learned))


class Drain:
    """One run. Hold the maintenance lock."""

    def __init__(self, parts: Parts, settings: Settings, run: Run) -> None:
        self._parts, self._settings, self._run = parts, settings, run
        self._folder = parts.store.folder
        self._learned = learned_marks(self._folder)
        self._processed_file = self._folder.root / ".memory_shutdown_processed.json"
        self._processed = set(intake.processed(self._processed_file))
        self._failures = Counter[str]()
        self._finished: list[str] = []
        self._report = Report()

    def all(self) -> Report:
        queue = Queue(self._folder)
        sessions, outcomes = queue.sessions(), dict[Queued, Queued | None]()
        try:
            for number, queued in enumerate(sessions, 1):
                due = queued.due()
                if self._run.stopped or (self._run.automatic and (due is None or due > time.time())):
                    self._report += Report(waiting=1)
                    continue
                self._run.say(f"Session {number} of {len(sessions)}: {Path(queued.sessionFile).name}")
                outcomes[queued] = self._attempt(queued)
        finally:
            if outcomes and not self._run.dry:
                queue.update(outcomes)
            if self._finished:
                self._learned.add(map(digest, self._finished))
                intake.mark_processed(self._processed_file, self._finished)
        return self._report

    def _attempt(self, queued: Queued) -> Queued | None:
        """What is to stay in the queue for this session."""
        try:
            return self._session(queued)
        except LimitReached as error:
            midnight = datetime.combine(date.today() + timedelta(days=1), datetime.min.time())
            return self._wait(msgspec.structs.replace(queued, retryAt=midnight.timestamp()), str(error))
        except NotASession as error:
            self._report += Report(notes=(str(error),))
            return None
        except (PiMemoryError, OSError) as error:
            self._report += Report(
                failed=1, failures=(f"{Path(queued.sessionFile).name}: {describe(error)}",)
            )
            return _backed_off(queued)

    def _wait(self, queued: Queued, why: str) -> Queued:
        self._report += Report(waiting=1, notes=(why,))
        return queued

    def _session(self, queued: Queued) -> Queued | None:
        if not (path := Path(queued.sessionFile)).exists():
            self._report += Report(notes=("A queued session whose file is missing was passed over.",))
            return None
        session = transcript.read(path)
        # A line that names no model is the original's, and so is a processed session that we have not marked.
        ours = queued.model is not None or digest(queued.sessionFile) in self._learned
        if not ours and queued.sessionFile in self._processed:
            if not self._run.dry:
                self._learned.add(s.key for covered in (True, False) for s in session.said(covered=covered))
                self._finished.append(queued.sessionFile)
            return None
        if self._run.dry:
            self._report += Report(sessions=1, tokens=tokens_to_learn(session, self._learned))
            return queued
        settings = settings_for(queued, self._settings, self._run)
        # The original took every fork and clone for a subagent.
        subagent = queued.isSubagent and not (queued.model is None and queued.parentSession)
        source = Source(session.id, self._project(queued, session), settings, subagent)
        for compaction_id, export in session.exports:
            self._report += intake.ingest(self._parts, export, compaction_id, source)
        self._learned.add(said.key for said in session.said(covered=True))
        helper = helper_for(self._folder, settings, queued.model or session.model, self._run)
        noted = self._noted(session, source) if helper and not subagent else []
        errors: list[HelperError] = []
        for piece in session.pieces(self._learned, noted):
            if not helper:
                parked = msgspec.structs.replace(queued, parked=queued.parked or self._run.automatic)
                return self._wait(parked, "Sessions wait for a helper model. See PI_MEMORY_HELPER_MODEL.")
            if self._run.stopped:
                return self._wait(queued, "The drain was stopped.")
            if self._failures[helper.model] >= _FAILURES_A_MODEL:
                later = msgspec.structs.replace(queued, retryAt=time.time() + _OUTAGE_SECONDS)
                return self._wait(later, f"Sessions wait until {helper.model} answers again.")
            try:
                self._learn(piece, helper, source, path)
                self._failures[helper.model] = 0
            except LimitReached:
                raise
            except HelperError as error:
                # A session that has failed before may be at fault itself, and must not hold up the others.
                self._failures[helper.model] += not queued.failures
                errors.append(error)
                if queued.failures < _TRIES_IN_ORDER or len(errors) == _FAILURES_A_MODEL:
                    break
        if errors:
            raise errors[0]
        self._report += Report(sessions=1)
        self._finished.append(queued.sessionFile)
        return None

    def _project(self, queued: Queued, session: Transcript) -> Project | None:
        cwd, origin = session.cwd or queued.cwd, queued.project
        if cwd and origin and not Path(cwd).is_dir():
            return Project(origin.ids, origin.name, Path(cwd), origin.remote)
        return self._parts.projects.find(cwd) if cwd else None

    def _noted(self, session: Transcript, source: Source) -> list[Said]:
        """Exported facts that look like other entries. A compaction is shown none, so it can replace none."""
        keys = {
            repeat_key(f.text): digest(id_, f.text)
            for id_, export in session.exports
            for f in facts_in(export)
        }
        if not (keys := {text: key for text, key in keys.items() if key not in self._learned}):
            return []
        scopes, noted = scopes_of(source.project), []
        index = self._parts.complete_index(scopes)
        for entry in self._parts.store.entries(scopes):
            if key := keys.get(repeat_key(entry.text)):
                near = index.neighbours(entry, scopes, _NEIGHBOURS)
                if any(alike >= ALIKE and repeat_key(other.text) not in keys for other, alike in near):
                    noted.append(Said(key, "noted", entry.text))
        self._learned.add(set(keys.values()) - {said.key for said in noted})
        return noted

    def _learn(self, piece: Sequence[Said], helper: Helper, source: Source, path: Path) -> None:
        shown, listed, room = {}, [], _KNOWN_TOKENS
        for entry in self._nearest(piece, source):
            text = prompts.clipped(mask(entry.text), _KNOWN_CHARS)
            if (room := room - estimate_tokens(text)) < 0:
                break
            shown[entry.id] = entry
            listed.append(prompts.fenced("entry", text, id=entry.id, section=entry.section))
        prompt = f"{prompts.enclosed('known', listed)}\n\n{_conversation(piece)}"
        if (facts := facts_in_reply(helper.ask(prompts.load("drain", "facts"), prompt))) is None:
            raise HelperError(f"{helper.model} answered with no Memory Export. The session stays queued.")
        self._report += intake.save(self._parts, facts, shown, source, "drain", f"session {path.name}")
        self._learned.add(said.key for said in piece)

    def _nearest(self, piece: Sequence[Said], source: Source) -> list[Entry]:
        """Each message's best match first, then each one's second best, the user's messages leading."""
        scopes = scopes_of(source.project)
        entries = [entry for entry in self._parts.store.entries(scopes) if not entry.done]
        if len(entries) <= _KNOWN_ENTRIES and sum(len(entry.text) for entry in entries) <= _KNOWN_TOKENS:
            return entries
        index = self._parts.complete_index(scopes)
        ungated = dataclasses.replace(source.settings, min_relevance=0.0, top_k=8)
        queries = sorted(piece, key=lambda said: said.role != "assistant")[::-1][:_QUERIES]
        rankings = [index.rank(index.ask(said.text), scopes, ungated).hits for said in queries]
        nearest = {hit.entry.id: hit.entry for hits in zip_longest(*rankings) for hit in hits if hit}
        return list(nearest.values())[:_KNOWN_ENTRIES]


def _conversation(piece: Sequence[Said]) -> str:
    return prompts.enclosed("conversation", [prompts.fenced(said.role, said.text) for said in piece])


def _backed_off(queued: Queued) -> Queued:
    delay = min(FIRST_RETRY_SECONDS * 4 ** min(queued.failures, 10), LAST_RETRY_SECONDS)
    return msgspec.structs.replace(queued, failures=queued.failures + 1, retryAt=time.time() + delay)
