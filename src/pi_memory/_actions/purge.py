"""The verbs that purge: remove an entry or a topic, and erase its words from every file that we keep."""

import re
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from pi_memory._actions.caps import erase_pinned_caps, save_caps
from pi_memory._actions.entries import find, writing
from pi_memory._actions.transcripts import catch_up, erase_messages
from pi_memory._actions.undo import history
from pi_memory._actions.why import erase_traces
from pi_memory._entries.gate import repeat_key
from pi_memory._entries.history import PURGED, Change, tombstone, versions, without
from pi_memory._entries.leftovers import clear_leftovers
from pi_memory._entries.model import Entry
from pi_memory._entries.purged import LINE_ID
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._topics import actions as topic_actions
from pi_memory._topics import browse
from pi_memory._topics import changes as topic_changes
from pi_memory._topics.model import Topic
from pi_memory._topics.sessions import Turn
from pi_memory._workspace import files
from pi_memory._workspace.folder import GLOBAL, Folder

_TELLING_BYTES = 30
"""An opening prompt so long is erased from search wherever it is quoted. A shorter one is too common."""


class Purged(msgspec.Struct, frozen=True):
    """What a purge did."""

    entry: Entry
    """With its text blanked."""
    copies: list[str]
    """The ids of the live copies that went with it."""
    still_in: list[str]
    """The files that hold its words in a way that is not ours to remove: prose, a backup, another entry."""

    @property
    def warning(self) -> str:
        """The sentence that names those files."""
        return f"Its words are still in: {', '.join(self.still_in)}. Take them out, or purge them there too."


def purge(services: Services, caller: Caller, id_: str) -> Purged:
    """Forget an entry, live or already forgotten, and erase its copies and every wording that it has had.

    Only the user can.
    """
    caller.require_user("purge an entry")
    services.jobs.wait_for_queued_jobs()
    services.flush_topics()
    store = services.store
    with services.folder.lock():
        with writing(services, caller, "purge") as step:
            entry = _find_live_or_past(services, caller, id_)
            if entry.team and store.lookup([entry.id], caller.scopes):
                raise PiMemoryError(f"It is in the team file. First run `pi-memory unshare {entry.id}`.")
            copies, strangers = _copies_of(store, entry)
            for stranger in strangers:
                step.rewrite(stranger, stranger)  # gives it an id of its own, or it would inherit this one
            past = _past_versions(store, [entry, *copies])
            for each in {version.id: version for version in (*past, *copies, entry)}.values():
                if live := step.get(each.id, [each.project_id]):
                    step.remove(live, op="purge")
                else:
                    step.note(_purge_record(each))
        ids = list(dict.fromkeys(each.id for each in (entry, *copies, *past)))
        wordings = {text for each in (entry, *copies, *past) for text in (each.text, mask(each.text))}
        texts = sorted(wordings | {" ".join(text.split()) for text in wordings}, key=len, reverse=True)
        store.history.blank(ids, texts)
    erase_copies(services, caller, ids, texts)
    blanked = msgspec.structs.replace(entry, text=PURGED)
    return Purged(blanked, [copy.id for copy in copies], _files_holding(services.folder, texts))


def purge_topic(services: Services, caller: Caller, topic_id: str) -> Topic:
    """Delete a topic, live or already deleted, and erase its words and its sessions' messages.

    Returns it with no word in it. Only the user can.
    """
    caller.require_user("purge a topic")
    services.jobs.wait_for_queued_jobs()
    recorded = services.store.history
    with services.folder.lock():
        live = services.ledger.topics()
        merged = {id_ for topic in live.values() for id_ in topic.merged_from}
        gone = {
            id_: topic
            for id_, topic in topic_changes.deleted(recorded.removals()).items()
            if id_ not in merged
        }
        topic = browse.find(gone | dict(live), topic_id)
        ids = topic_actions.purge(services.ledger, caller.actor, topic)
        recorded.blank(ids, [])
    erase_copies(services, caller, ids, [])
    if not topic.stints or len(topic.source.first_seen.encode()) >= _TELLING_BYTES:
        erase_messages(services, texts=[topic.source.first_seen.removesuffix("…")])
    catch_up(services)  # notes which messages they are, so that the drain leaves out a fork's copies too
    return Topic(id=topic.id, title=PURGED)


def _find_live_or_past(services: Services, caller: Caller, id_: str) -> Entry:
    """The live entry whose id begins so, or else its last state in history."""
    past = [c for c in history(services, caller, id_) if c.kind == "entry" and c.id.startswith(id_)]
    live = services.store.lookup([past[0].id], services.store.scopes()) if past else {}
    states = [*(version for version in versions(past) if version.id == past[0].id), *live.values()]
    return states[-1] if states else find(services, caller, id_)


def _copies_of(store: Store, entry: Entry) -> tuple[list[Entry], list[Entry]]:
    """The live copies of an entry, and the entries that only share its comment.

    A copy says the same, or has the same comment in another file. Another project's entry is its own. In
    the same file, a line with the same comment and other words is a new fact that was typed over a copy.
    """
    scopes = store.scopes() if entry.project_id == GLOBAL else [GLOBAL, entry.project_id]
    key = repeat_key(mask(entry.text))
    copies = [each for each in store.entries(scopes) if each != entry and repeat_key(mask(each.text)) == key]
    strangers: list[Entry] = []
    for each in store.with_same_comment(entry):
        if each not in copies:
            is_copy = each.file != entry.file and not LINE_ID.fullmatch(entry.id)
            (copies if is_copy else strangers).append(each)
    return copies, strangers


def _past_versions(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    """Every recorded state of these entries, and of those that say the same in other words.

    Those are the entries that were merged into them, and a typed bullet under the ids of its earlier words.
    """
    removals, found = store.history.removals(), list[Entry]()
    ids = new = {entry.id for entry in entries}
    while new:
        changes = store.history.changes_to(new)
        related = {version.id for version in versions(c for c in changes if c.op == "edit")}
        related |= {removal.id for removal in removals if removal.merged_into in new}
        new = related - ids - store.lookup(related, store.scopes()).keys()
        ids = ids | new
        found += [version for version in versions(changes) if version.id in ids]
    return found


def _purge_record(entry: Entry) -> Change:
    before = {"project_id": entry.project_id, "text": PURGED}
    return Change(id=entry.id, op="purge", before=before, tombstone=tombstone(entry.text))


def _files_holding(folder: Folder, texts: Sequence[str]) -> list[str]:
    """The files beside the Markdown and history, whatever their names, that have one of these texts."""
    phrases = (r"\s+".join(map(re.escape, text.rstrip(".。!！").split())) for text in texts)
    pattern = re.compile(f"(?<![a-z0-9])(?:{'|'.join(filter(None, phrases)) or '(?!)'})(?![a-z0-9])", re.I)
    candidates = {*folder.root.glob("*"), *folder.projects.glob("*/*"), *folder.history.glob("*")}
    candidates.update(folder.root.glob("*/*.md"))  # the user may keep a folder of copies
    found = []
    for path in sorted(candidates):
        erased = (path.parent, path.suffix) == (folder.history, ".jsonl")
        with suppress(OSError):
            small = path.is_file() and path.stat().st_size <= files.MAX_FILE_BYTES
            if small and not erased and pattern.search(path.read_bytes().decode(errors="replace")):
                found.append(path.relative_to(folder.root).as_posix())
    return found


def erase_copies(services: Services, caller: Caller, ids: Sequence[str], texts: Sequence[str]) -> None:
    """Erase purged entries and topics from every place but the Markdown and history."""
    services.store.cues.erase(services.store.scopes(), set(ids))
    services.store.stale.erase(set(ids))
    with services.folder.lock():
        if waiting := services.review.waiting():
            quoted = {*ids, *texts}
            services.review.keep(
                [p for p in waiting if not any(quoted & {e.id, e.text} for e in (p.entry, *p.targets))]
            )
    clear_leftovers(services.folder)

    def blanked(text: str) -> str:
        return "\n".join(without(line, texts) for line in text.split("\n"))

    def is_purged(turn: Turn) -> bool:
        return turn.topic in ids or any(blanked(text) != text for text in turn.texts)

    erase_traces(services)
    services.topics.forget_turns(is_purged)
    erase_pinned_caps(services, ids)
    services.jobs.rewrite_failures(blanked)
    services.state.erase_deleted()
    for path in (*services.folder.logs.glob("*.log*"), caller.settings.topic_log):
        old = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        if (new := blanked(old)) != old:
            files.write(path, new)
    save_caps(services, caller, everywhere=True)
    services.index.purge()
    for text in texts:
        topic_actions.scrub(services.ledger, text)
    stints = topic_changes.purged_stints(services.store.history.changes_to(ids))
    erase_messages(services, spans=[(s.session, s.since, s.until) for s in stints], texts=texts)
