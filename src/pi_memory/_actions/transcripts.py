"""Keep the search index of past sessions current, and erase from it.

`erase_messages` is what a purge calls: it erases for good the messages of given spans of sessions, and those
that quote given texts. The other functions follow the sessions' files, or a client's frames.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from pi_memory._entries.history import matches_any_tombstone
from pi_memory._errors import PiMemoryError
from pi_memory._hosts import host_of
from pi_memory._hosts.base import NotASession, epoch_ms
from pi_memory._learning import intake
from pi_memory._learning.prompts import clipped
from pi_memory._learning.queue import PROCESSED_FILE, QUIET_SECONDS, Queue, QueuedProject
from pi_memory._recall.erasures import Erasures, Span, quoted_words
from pi_memory._recall.tokens import stem
from pi_memory._recall.transcripts import (
    IndexDamaged,
    IndexedMessage,
    IndexedSession,
    TranscriptIndex,
    open_index,
)
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._workspace import files
from pi_memory._workspace.folder import GLOBAL
from pi_memory._workspace.state import Records, digest

JOB = "Indexing past sessions"
MAX_MESSAGE_CHARS = 200_000
_SOURCES_KEPT = 100_000
_LOCK_SECONDS = 300.0
_WORDS_LOOKED_UP = 20
_SETTLE_NS = 50_000_000
"""File times tick coarsely, so a folder this young may change again and keep its stamp."""
_STATEMENT_STARTS = re.compile(r"(?<=[.!?:])\s+|(?<=[。！？：])|\bthat\s+")


class _Source(msgspec.Struct, frozen=True):
    """What the queue said of a session file. It is kept for a rebuild, since the queue forgets."""

    project: QueuedProject | None = None
    subagent: bool = False


def index_turn(services: Services, caller: Caller, prompt: str, reply: str, at: int) -> None:
    """Index a turn that ended `at` these epoch milliseconds, for a client that has no session file."""
    said = {"user": prompt, "assistant": reply}
    messages = [
        IndexedMessage(digest(caller.session, at, role, text), role, text, at) for role, text in said.items()
    ]
    purges = _purged_entries(services)
    with _lock(services), open_index(services.folder) as index:
        name = caller.project.name if caller.project else ""
        session = index.session_of_frames(caller.session, caller.scope, name)
        index.store(session, _storable(messages, caller.session, Erasures(services.folder), purges))


def catch_up(
    services: Services,
    *,
    quiet_seconds: float = 0,
    should_stop: Callable[[], bool] = lambda: False,
    progress: Callable[[str], None] = lambda _: None,
) -> list[str]:
    """Index the sessions that were queued or learned from, and erase those whose files were deleted.

    With nothing new it looks only at a few stamps. A file that was written in the last `quiet_seconds` is
    left for later. Returns a sentence for each file that could not be read; those are tried again next time.
    Raises `PiMemoryError` if the index cannot be used.
    """

    def follow_files() -> list[str]:
        problems = []
        with open_index(services.folder) as index:
            _note_listed_sessions(services, index)
            behind = [file for file in index.files_behind() if not _was_written_within(file, quiet_seconds)]
            for number, file in enumerate(behind, 1):
                if should_stop():
                    break
                if number % 50 == 0:
                    progress(f"Indexing session {number:,} of {len(behind):,}")
                try:
                    _read_if_behind(services, index, file)
                except OSError as error:
                    problems.append(f"{file} cannot be read, so it is not searched: {error.strerror}.")
            _remove_deleted_sessions(services, index)
            if index.needs_scrub():
                with _lock(services):
                    index.scrub()
        return problems

    if not services.folder.root.is_dir():
        return []
    with suppress(IndexDamaged):
        return follow_files()
    services.log.warning("The search index of past sessions was damaged, and is built again.")
    return follow_files()


def try_catch_up(services: Services, should_stop: Callable[[], bool]) -> None:
    """`catch_up` as part of upkeep. It passes over sessions that still go on: a search reads those."""
    with services.jobs.attempt(JOB):
        catch_up(services, quiet_seconds=QUIET_SECONDS, should_stop=should_stop)


def erase_messages(
    services: Services, *, spans: Iterable[tuple[str, int, int]] = (), texts: Iterable[str] = ()
) -> None:
    """Erase, for good, the messages of these spans and every message that quotes one of these texts.

    A span is (session id, since, until) in epoch milliseconds, as in a `Stint`. The messages leave the
    results and the file's bytes, in forks too, and stay out when a session is indexed later or again.
    Raises `PiMemoryError` or `OSError`.
    """
    stretches, forms = (
        [Span(*span) for span in spans],
        {form for text in texts for form in (text, mask(text))},
    )
    with _lock(services), suppress(IndexDamaged):  # which removes the whole file
        erasures = Erasures(services.folder)
        erasures.add(spans=stretches, texts=forms)
        with open_index(services.folder) as index:
            keys = {key for span in stretches for key in index.keys_between(*span)}
            erasures.add(keys=keys)
            for words in filter(None, map(quoted_words, forms)):
                rarest = sorted(set(words), key=len)[-_WORDS_LOOKED_UP:]
                candidates = index.texts_meeting([(stem(word), word) for word in rarest])
                keys.update(key for key, text in candidates if erasures.is_quoted_in(text))
            index.remove_messages(keys)
            index.scrub()


def _note_listed_sessions(services: Services, index: TranscriptIndex) -> None:
    """Note the sessions in the queue and in the list of processed ones, if that file has changed."""
    queue, processed = Queue(services.folder), services.folder.root / PROCESSED_FILE
    if (stamp := _stamp(queue.path)) != index.stamp_of(queue.path):
        listed = {q.sessionFile: _Source(q.project, q.is_real_subagent) for q in queue.sessions()}
        _note(services, index, listed)
        index.keep_stamp(queue.path, stamp)
    # A new index has no stamps, so this is also what rebuilds it.
    if (stamp := _stamp(processed)) != index.stamp_of(processed):
        _note(
            services, index, dict.fromkeys(intake.processed(processed), _Source()) | _sources(services).all()
        )
        index.keep_stamp(processed, stamp)


def _note(services: Services, index: TranscriptIndex, listed: Mapping[str, _Source]) -> None:
    """Keep what is known of these files, and mark those that have changed as behind."""
    stamps = {file: stamp for file in listed if "\0" not in file and (stamp := _stamp(file)) != str(None)}
    known = _sources(services)
    if new := [file for file in stamps if listed[file] != _Source() and known.get(file) != listed[file]]:
        with services.state.transaction():
            for source in set(map(listed.__getitem__, new)):
                known.put_all((file for file in new if listed[file] == source), source)
    index.note_files(
        (
            file,
            stamps[file],
            source.project.ids[0] if source.project else None,
            source.project.name if source.project else "",
        )
        for file, source in listed.items()
        if file in stamps and not source.subagent
    )


def _read_if_behind(services: Services, index: TranscriptIndex, file: str) -> None:
    """Index what is new in one file. It waits while memory is off for its project. Raises `OSError`."""
    purges = _purged_entries(services)
    with _lock(services):
        if not (session := index.session_if_behind(file)):
            return
        path, stamp = Path(file), _stamp(file)
        try:
            host = host_of(path)
            header = host.read_header(path)
            if session.scope is None:
                session = _with_project_at(services, session, header.cwd)
            if services.folder.is_switched_off(session.scope or GLOBAL):
                return
            transcript = host.read_transcript(path)
        except (NotASession, FileNotFoundError):
            index.remove_sessions([session])
            return
        erasures, gone = Erasures(services.folder), index.keys_of(session)
        new, in_spans = list[IndexedMessage](), list[str]()
        for said in transcript.messages_at(transcript.positions):
            message = IndexedMessage(said.key, said.role, said.text, epoch_ms(said.at or header.started))
            if erasures.covers(header.id, message.key, message.at):
                in_spans.append(message.key)
            elif gone.pop(message.key, None) is None:
                new += _storable([message], header.id, erasures, purges)
        erasures.add(keys=in_spans)
        index.remove_messages(in_spans)  # a fork may have brought them in first
        read = session._replace(session=header.id, stamp=stamp)
        index.store(read, new, gone=gone.values(), started=header.started)


def _storable(
    messages: Iterable[IndexedMessage], session: str, erasures: Erasures, purges: Sequence[str]
) -> Iterator[IndexedMessage]:
    """The messages that say something and were not purged, masked."""
    for message in messages:
        if not (text := message.text.strip()) or erasures.covers(session, message.key, message.at):
            continue
        masked = mask(text)  # before it is cut, since half a secret no longer looks like one
        if not any(map(erasures.is_quoted_in, {text, masked})) and not _states_purged_entry(masked, purges):
            yield message._replace(text=clipped(masked, MAX_MESSAGE_CHARS))


def _purged_entries(services: Services) -> list[str]:
    """The tombstones of purged entries. Call it before taking the index's lock, since history has its own."""
    return [change.tombstone for change in services.store.history.tombstones() if change.op == "purge"]


def _states_purged_entry(text: str, tombstones: Sequence[str]) -> bool:
    """Whether a line or a sentence is a purged entry.

    Of an entry that was purged on another machine, or before there was an index, only the tombstone in
    history is left. That tells a whole text, and not a quote inside a longer one.
    """
    if not tombstones:
        return False
    lines = [line.strip("-*•> \t") for line in text.splitlines()]
    statements = {text, *lines}
    for line in lines:
        statements.update(_STATEMENT_STARTS.split(line))
        statements.update(_STATEMENT_STARTS.split(line, maxsplit=1))
    return any(matches_any_tombstone(tombstones, statement.strip("\"'`“”「」 ")) for statement in statements)


def _remove_deleted_sessions(services: Services, index: TranscriptIndex) -> None:
    """Deleting a file changes its folder's stamp, so only folders that changed are looked through."""
    for folder in list(index.folders()):
        if str(stamp := files.stamp(folder)) == index.stamp_of(folder) and stamp:
            continue
        if deleted := [session for session in index.sessions_in(folder) if session.is_deleted]:
            with _lock(services):
                index.remove_sessions(deleted)
        if stamp and abs(time.time_ns() - stamp[0]) > _SETTLE_NS:
            index.keep_stamp(folder, str(stamp))


def _was_written_within(file: str, seconds: float) -> bool:
    with suppress(OSError):
        return 0 <= time.time() - Path(file).stat().st_mtime < seconds
    return False


def _with_project_at(services: Services, session: IndexedSession, cwd: str) -> IndexedSession:
    project = None
    with suppress(PiMemoryError, ValueError):
        project = services.projects.find(cwd) if cwd else None
    return session._replace(scope=project.id if project else GLOBAL, project=project.name if project else "")


def _stamp(path: Path | str) -> str:
    """`files.stamp` as text: its numbers, or "None" when there is no file."""
    with suppress(OSError):
        return " ".join(map(str, files.stamp(path) or [None]))
    return str(None)


def _sources(services: Services) -> Records[_Source]:
    return services.state.records("indexed-sessions", _Source, keep=_SOURCES_KEPT)


def _lock(services: Services) -> AbstractContextManager[None]:
    """Keeps a purge from coming between a writer's look at the erasures and its write."""
    return services.folder.lock("transcripts", _LOCK_SECONDS)
