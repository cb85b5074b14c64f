"""The part of consolidation that needs no model: exact repeats, finished todos and overflow files."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from pi_memory._entries.gate import repeat_key
from pi_memory._entries.model import Actor, Entry
from pi_memory._entries.scope import MAIN
from pi_memory._entries.step import Step
from pi_memory._entries.store import Store

ACTOR = Actor("consolidate")
STALE_DAYS = 90


def stale_todos(store: Store, scopes: Sequence[str]) -> list[Entry]:
    """Old todos that we learned and nobody has touched since. The original filed lasting facts there too."""
    limit = (datetime.now() - timedelta(days=STALE_DAYS)).isoformat()
    old = [
        e for e in store.entries(scopes) if e.section == "Todos" and not e.protected and e.timestamp < limit
    ]
    last = {change.id: change for change in store.history.changes_to(entry.id for entry in old)}
    return [
        entry
        for entry in old
        if (change := last.get(entry.id))
        and change.who in ("drain", "compaction")
        and (change.after or {}).get("text") == entry.text
    ]


def removable(entries: Sequence[Entry], stale: Sequence[Entry]) -> list[tuple[Entry, str, str]]:
    """Those of one scope's entries that can go: each with why, or else the id of the copy that stays."""
    found, old = [], set(stale)
    same: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.done:
            # A ticked bullet may have open ones nested in it.
            if entry.section == "Todos" and "[ ]" not in entry.text:
                found.append((entry, "the todo is ticked off", ""))
        elif entry in old:
            found.append((entry, f"the todo is over {STALE_DAYS} days old", ""))
        else:
            same[repeat_key(entry.text), repeat_key(entry.context)].append(entry)
    for copies in same.values():
        keep = min(copies, key=lambda entry: (not entry.protected, entry.section == "Todos"))
        found += [(e, "", keep.id) for e in copies if e is not keep and not e.protected]
    return found


def remove_removable(step: Step, entries: Sequence[Entry], stale: Sequence[Entry]) -> Counter[str]:
    """Remove what `removable` finds, and count it by kind."""
    counts = Counter[str]()
    for entry, why, kept_id in removable(entries, stale):
        step.remove(entry, why, merged_into=kept_id)
        counts["merged" if kept_id else "retired"] += 1
    return counts


def refill(store: Store, scope: str) -> int:
    """Move entries into MEMORY.md while it has room, from the overflow file that is nearest to empty."""
    moved = 0
    while True:
        with store.step(ACTOR, "refill") as step:
            room = store.room(scope)
            overflow = [entries for name, entries in store.files(scope).items() if name != MAIN]
            for entries in sorted(overflow, key=len):
                for entry in entries:
                    # A bullet typed by hand, or under a heading of its own, stays where it was put.
                    if not (entry.typed or entry.context) and (lines := entry.text.count("\n") + 1) <= room:
                        step.refile(entry)
                        room -= lines
                        moved += 1
        if not step.edits:
            return moved
