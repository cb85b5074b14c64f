"""The verb `purge`: forget an entry, and erase its words from every file that we keep."""

from collections.abc import Sequence

import msgspec

from pi_memory._actions.caps import save_caps
from pi_memory._actions.entries import find, writing
from pi_memory._actions.undo import history
from pi_memory._actions.why import erase_traces
from pi_memory._entries.history import PURGED, Change, restore, tombstone, without
from pi_memory._entries.model import Entry
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._workspace import files


def purge(services: Services, caller: Caller, id_: str) -> Entry:
    """Forget an entry, live or already forgotten, and erase every wording that it has had.

    Only the user can. Returns the entry with its text blanked.
    """
    caller.require_user("purge an entry")
    services.jobs.wait_for_queued_jobs()
    services.flush_topics()
    with services.folder.lock():
        past = [
            change
            for change in history(services, caller, id_)
            if change.kind == "entry" and change.id.startswith(id_)
        ]
        states = [entry for c in past for entry in (restore(c.before), restore(c.after)) if entry]
        live = services.store.lookup([past[0].id], services.store.scopes()).get(past[0].id) if past else None
        entry = live or (states[-1] if states else find(services, caller, id_))
        with writing(services, caller, "purge") as step:
            if live or not states:
                step.remove(entry, op="purge")
            else:
                step.note(_purge_record(entry))
            merged = _merged_into(services, entry.id)
            for other in {other.id: other for other in merged}.values():
                step.note(_purge_record(other))
        ids = list(dict.fromkeys(each.id for each in (entry, *merged)))
        wordings = {text for each in (entry, *states, *merged) for text in (each.text, mask(each.text))}
        texts = sorted(wordings | {" ".join(text.split()) for text in wordings}, key=len, reverse=True)
        services.store.history.blank(ids, texts)
    erase_copies(services, caller, ids, texts)
    return msgspec.structs.replace(entry, text=PURGED)


def _purge_record(entry: Entry) -> Change:
    before = {"project_id": entry.project_id, "text": PURGED}
    return Change(id=entry.id, op="purge", before=before, tombstone=tombstone(entry.text))


def _merged_into(services: Services, id_: str) -> list[Entry]:
    """Every state of the entries that went into this one, since they say the same in other words."""
    store, ids = services.store, [id_]
    for target in ids:
        removals = (change for change in store.history.changes(target) if change.op == "remove")
        gone = [c.id for c in removals if c.why.endswith(target) and not c.why.startswith("replaced")]
        ids += set(gone) - set(ids) - store.lookup(gone, store.scopes()).keys()
    changes = (change for other in ids[1:] for change in store.history.changes(other) if change.id == other)
    return [entry for change in changes for entry in (restore(change.before), restore(change.after)) if entry]


def erase_copies(services: Services, caller: Caller, ids: Sequence[str], texts: Sequence[str]) -> None:
    """Erase purged entries from the review queue, traces, logs, saved caps, the index and topics."""
    from pi_memory._topics.actions import scrub

    with services.folder.lock():
        if waiting := services.review.waiting():
            quoted = {*ids, *texts}
            services.review.keep(
                [p for p in waiting if not any(quoted & {e.id, e.text} for e in (p.entry, p.other) if e)]
            )
        # What a killed writer had staged.
        for folder in (services.folder.history, *map(services.folder.scope, services.store.scopes())):
            for leftover in folder.glob(".*.????????.tmp"):
                leftover.unlink()

    def blanked(text: str) -> str:
        return "\n".join(without(line, texts) for line in text.split("\n"))

    erase_traces(services)
    services.jobs.rewrite_failures(blanked)
    services.state.erase_deleted()
    for path in (*services.folder.logs.glob("*.log*"), caller.settings.topic_log):
        old = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        if (new := blanked(old)) != old:
            files.write(path, new)
    save_caps(services, caller, everywhere=True)
    services.index.purge()
    for text in texts:
        scrub(services.ledger, text)
