"""History: the record of changes, one a line. Only a purge alters a line once its step is written."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from pi_memory._entries import history_files
from pi_memory._entries.gate import caseless_key, repeat_key
from pi_memory._entries.history_index import HistoryIndex, Stamps
from pi_memory._entries.model import Actor, Entry, new_id
from pi_memory._safety.secrets import REDACTED, mask
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.state import State

PURGED = "[PURGED]"
HAND = Actor("hand")
"""Who made a change that was found in the Markdown, and that no command had made."""
_NOT_ADD_OR_EDIT = "op NOT IN ('add', 'edit')"
"""SQLite uses the index of the rarer operations only for a query that says this."""
_QUOTE_BYTES, _OPENING_CHARS = 8, 12
Snapshot = dict[str, Any]
_ID_FIELDS = frozenset(
    {"id", "type", "status", "links", "derivedFrom", "mergedFrom", "stints", "project", "project_id", "by"}
)
_MERGED_WHY = re.compile(r"(?:merged: see|a repeat of) (\S+)")
_REPLACED_WHY = re.compile(r"replaced: see (\S+)")


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """One change to an entry or a topic. The changes of one step are undone together."""

    id: str
    op: str
    """For an entry: add, edit, remove, forget, purge, reject, conflict, resolve, hide or allow."""
    kind: str = "entry"
    step: str = ""
    at: str = ""
    """UTC."""
    who: str = ""
    session: str = ""
    client: str = ""
    """The MCP client that made it, if one did."""
    device: str = ""
    why: str = ""
    before: Snapshot | None = None
    after: Snapshot | None = None
    undoes: str = ""
    """The step that this one takes back."""
    tombstone: str = ""
    """`salt:hash` of a text that must not be learned again."""
    merged_into: str = ""
    """For a removal: the entry that says the same, and was kept instead."""
    replaced_by: str = ""
    """For a removal: the entry that corrects this one."""
    order: int = 0
    """Higher than that of every change its machine had seen, whatever the clock said; 0 in older lines."""


def snapshot(entry: Entry) -> Snapshot:
    """An entry as history keeps it, with its secrets masked."""
    fields = msgspec.structs.asdict(entry)
    del fields["stale"]
    return fields | {"text": mask(entry.text), "context": mask(entry.context)}


def restore(state: Snapshot | None) -> Entry | None:
    """The entry that a snapshot holds; None when there is none, or its text was purged."""
    with suppress(msgspec.ValidationError):
        if state and state.get("text") != PURGED:
            return msgspec.convert(state, Entry)
    return None


def tombstone(text: str) -> str:
    """A salted hash by which a text can be recognised without being kept."""
    return _salted_hash(mask(text), f"{new_id()}.")


def _salted_hash(text: str, salt: str) -> str:
    """The hash ignores letter case, as the first release does.

    A salt with a dot gets a short hash of the text's `repeat_key` after it, which tells `-D` from `-d`.
    """
    random, dot, _ = salt.partition(".")
    if dot:
        salt = f"{random}.{hashlib.sha256((random + repeat_key(text)).encode()).hexdigest()[:6]}"
    return f"{salt}:{_caseless_hash(salt, caseless_key(text))}"


def is_tombstone_of(stone: str, text: str) -> bool:
    """Whether a tombstone is that of this text."""
    # Older masking rules may have missed a secret in the text, and hashed it as it stood.
    return any(_salted_hash(form, stone.partition(":")[0]) == stone for form in {mask(text), text})


def matches_any_tombstone(stones: Iterable[str], masked_text: str) -> bool:
    """Whether a text is that of one of these tombstones, in any letter case. Quick enough for many texts."""
    key = caseless_key(masked_text)
    parts = (stone.partition(":") for stone in stones)
    return any(_caseless_hash(salt, key) == hashed for salt, _, hashed in parts)


def _caseless_hash(salt: str, key: str) -> str:
    return hashlib.sha256((salt + key).encode()).hexdigest()[:24]


def _removed(change: Change, text: str) -> bool:
    """Whether a forget, purge or rejection was of this text, under today's masking rules or older ones."""
    if is_tombstone_of(change.tombstone, text):
        return True
    before = restore(change.before) if REDACTED in text else None
    return before is not None and repeat_key(mask(before.text)) == repeat_key(text)


_decoder = msgspec.json.Decoder(Change)


def decode(line: bytes) -> Change | None:
    """The change on one line of a history file; None if the line is torn or spoiled."""
    with suppress(ValueError, RecursionError):
        return _with_successor(_decoder.decode(line))
    return None


def _with_successor(change: Change) -> Change:
    """Fill in `merged_into` or `replaced_by` for a line of the first release, which had them in `why`."""
    if change.op != "remove" or change.merged_into or change.replaced_by:
        return change
    if found := _MERGED_WHY.fullmatch(change.why):
        return msgspec.structs.replace(change, merged_into=found[1])
    if found := _REPLACED_WHY.fullmatch(change.why):
        return msgspec.structs.replace(change, replaced_by=found[1])
    return change


def why_removed(merged_into: str, replaced_by: str) -> str:
    """The `why` of a removal in favour of another entry, worded so that the first release can read it."""
    return f"merged: see {merged_into}" if merged_into else f"replaced: see {replaced_by}"


class History:
    """The record of every change to entries and topics, on this machine and those that it syncs with.

    Lists of changes are oldest first, in an order that a wrong clock cannot upset. All but `changes` and
    `blank` go through an index, and so cost the same however long history is.
    """

    def __init__(self, folder: Folder, state: State) -> None:
        self._folder = folder
        self._index = HistoryIndex(folder.history, state)
        self._step = ""
        self._has_recorded = False
        self._tombstones: tuple[Stamps, list[Change]] = {}, []

    @contextmanager
    def one_step(self) -> Iterator[str]:
        """Hold the write lock, and record all that happens meanwhile as one step. Yields that step's id."""
        with self._folder.lock():
            self._step = new_id()
            try:
                yield self._step
            finally:
                self._step = ""

    def record(
        self, actor: Actor, why: str, changes: Iterable[Change], undoes: str = "", *, step: str = ""
    ) -> list[Change]:
        """Append changes as one step, and return them as written. Snapshots must be masked already.

        `step` is an id for the step, which then stays apart from any `one_step` block around it.
        """
        if not (changes := list(changes)):
            return []
        with self._folder.lock():
            now, device = datetime.now(UTC), self._folder.device
            common = {
                "step": step or self._step or new_id(),
                "at": now.isoformat(timespec="microseconds"),
                "order": max(history_files.microseconds(now), self._index.last_order() + 1),
                "who": actor.who,
                "session": actor.session,
                "client": actor.client,
                "device": device,
                "undoes": undoes,
            }
            written = [msgspec.structs.replace(c, **common, why=mask(c.why or why)) for c in changes]
            history_files.append(self._folder.history, device, list(map(msgspec.json.encode, written)))
            self._has_recorded = True
        return written

    def take_has_recorded(self) -> bool:
        """Whether this process has recorded a change since it last asked."""
        if has_recorded := self._has_recorded:
            self._has_recorded = False
        return has_recorded

    def index_new_lines(self) -> None:
        """Bring the index up to date now, rather than at the next look-up."""
        self._index.update()

    def end(self) -> history_files.End:
        """Where this machine's next change will go. `history_files.truncate` drops all recorded since."""
        return history_files.end_of(self._folder.history, self._folder.device)

    def changes(self) -> list[Change]:
        """Every device's changes. This reads all of history."""
        placed: list[tuple[int, Change]] = []
        last_orders: dict[str, int] = {}
        for name in history_files.names(self._folder.history):
            device = history_files.device_of(name)
            with open(self._folder.history / name, "rb") as lines:
                for change in decode_all(lines):
                    order = history_files.order_of(change.order, change.at, last_orders.get(device, 0))
                    last_orders[device] = max(order, last_orders.get(device, 0))
                    placed.append((order, change))
        return [change for _, change in sorted(placed, key=lambda pair: pair[0])]

    def changes_to(self, ids: Iterable[str]) -> list[Change]:
        """The changes to the entries or topics with exactly these ids."""
        wanted = json.dumps(list(ids))
        return self._where("id IN (SELECT value FROM json_each(?))", wanted) if wanted != "[]" else []

    def changes_named(self, prefix: str) -> list[Change]:
        """The changes whose id, or whose step's id, begins with this."""
        first = prefix.encode(errors="replace").decode()
        return self._where("id BETWEEN ? AND ? OR step BETWEEN ? AND ?", *[first, first + "\U0010ffff"] * 2)

    def step(self, step_id: str) -> list[Change]:
        """The changes of one step."""
        return self._where("step = ?", step_id)

    def latest(self, count: int) -> list[Change]:
        """The last few changes, leaving out those of the topic tracker, which come with every turn."""
        return self._where("who != 'tracker'", limit=count)

    def removals(self) -> list[Change]:
        """Every removal that left no tombstone, such as that of an entry merged into another."""
        return self._where(f"{_NOT_ADD_OR_EDIT} AND op = 'remove'")

    def conflicts(self) -> list[Change]:
        """The conflicts that sync has recorded, and that the user has not resolved by keeping both."""
        found = self._where(f"{_NOT_ADD_OR_EDIT} AND op IN ('conflict', 'resolve')")
        undone = self.undone_steps() if found else set()
        resolved = {change.id for change in found if change.op == "resolve" and change.step not in undone}
        return [change for change in found if change.op == "conflict" and change.id not in resolved]

    def standing(self, ops: Sequence[str]) -> list[Change]:
        """The changes with one of these `op`, none of them "add" or "edit", that were not undone."""
        found = self._where(f"{_NOT_ADD_OR_EDIT} AND op IN (SELECT value FROM json_each(?))", json.dumps(ops))
        undone = self.undone_steps() if found else ()
        return [change for change in found if change.step not in undone]

    def last_own_step(self) -> list[Change]:
        """The step that a plain `undo` takes back; empty if there is none.

        That is this machine's latest step that is neither an undo nor undone. Steps of the tracker and of
        sync do not count, since nobody asked for them. An edit by hand counts only if it removed entries,
        so that a plain `undo` never discards what the user typed.
        """
        condition = (
            "who != 'tracker' AND who != 'sync' AND (who != ? OR op = 'remove') AND device = ? "
            "AND undoes = '' AND step NOT IN (SELECT value FROM json_each(?))"
        )
        undone = json.dumps(list(self.undone_steps()))
        found = self._where(condition, HAND.who, self._folder.device, undone, limit=1)
        return self.step(found[0].step) if found else []

    def undone_steps(self) -> set[str]:
        """The steps that were taken back, by an undo that was not itself taken back."""
        undone: set[str] = set()
        for change in reversed(self._where("undoes != ''")):
            if change.step not in undone:
                undone.add(change.undoes)
        return undone

    def tombstones(self) -> list[Change]:
        """The forgets, purges and rejections that no later step took back."""
        stamps = self._index.stamps()
        if stamps != self._tombstones[0]:
            found = self._where(
                f"{_NOT_ADD_OR_EDIT} AND op IN ('forget', 'purge', 'reject') AND (op = 'purge' OR NOT EXISTS "
                "(SELECT 1 FROM history_lines AS undo WHERE undo.undoes != '' "
                "AND undo.undoes = history_lines.step AND undo.id = history_lines.id))"
            )
            self._tombstones = stamps, [change for change in found if change.tombstone]
        return self._tombstones[1]

    def purges(self) -> list[Change]:
        """Every purge of an entry or a topic."""
        return self._where(f"{_NOT_ADD_OR_EDIT} AND op = 'purge'")

    def forgettings(self, text: str, scopes: Collection[str]) -> list[Change]:
        """The tombstones of this text in these scopes."""
        here = (change for change in self.tombstones() if scope_of(change) in scopes)
        return [change for change in here if _removed(change, text)]

    def blank(self, ids: Collection[str], texts: Sequence[str]) -> None:
        """Erase the words of these entries or topics, and these texts wherever else history quotes them."""
        # A line with none of these cannot change, and is not decoded. `\u` may spell any character.
        quoted = (msgspec.json.encode(word)[1:-1] for word in (*ids, *(t[:_OPENING_CHARS] for t in texts)))
        needles = {b"\\u", *quoted}
        with self._folder.lock():
            for name in history_files.names(self._folder.history):
                old = (self._folder.history / name).read_bytes()
                if found := [needle for needle in needles if needle in old]:
                    lines = (
                        _blanked(line, ids, texts) if any(needle in line for needle in found) else line
                        for line in old.split(b"\n")
                    )
                    if (new := b"\n".join(line for line in lines if line is not None)) != old:
                        files.write(self._folder.history / name, new)

    def _where(self, condition: str, *parameters: object, limit: int = -1) -> list[Change]:
        return decode_all(self._index.lines(condition, *parameters, limit=limit))


def scope_of(change: Change) -> str:
    """The scope that a changed entry is in afterwards, or was in if it is gone."""
    return str((change.after or change.before or {}).get("project_id", ""))


def versions(changes: Iterable[Change]) -> list[Entry]:
    """Each state of an entry that these changes hold, except those whose text was purged."""
    states = (state for c in changes if c.kind == "entry" for state in (c.before, c.after))
    return [entry for state in states if (entry := restore(state))]


def decode_all(lines: Iterable[bytes]) -> list[Change]:
    """The changes on these lines, less the torn or spoiled ones."""
    return [change for line in lines if (change := decode(line))]


def _blanked(line: bytes, ids: Collection[str], texts: Sequence[str]) -> bytes | None:
    """A line without the purged text. None for a torn line of a purged entry, which can only be dropped."""
    if not (change := decode(line)):
        return None if any(f'"{id_}"'.encode() in line for id_ in ids) else line

    def erased(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: inner if key in _ID_FIELDS else erased(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [erased(inner) for inner in value]
        if not (value and isinstance(value, str)):
            return value
        return PURGED if change.kind != "entry" and change.id in ids else without(value, texts)

    def erased_entry(state: Snapshot) -> Snapshot:
        # Another entry that merely holds these words must still be undoable.
        purged = state.get("id", change.id) in ids or state.get("text") in texts
        if not purged:
            return state
        return state | {"text": PURGED} | ({"context": ""} if state.get("context") else {})

    # As a dict, so that the line keeps exactly the fields that its writer gave it.
    old = msgspec.json.decode(line)
    new = old | ({"why": without(change.why, texts)} if change.why else {})
    for key in ("before", "after"):
        if old.get(key):
            new[key] = erased_entry(old[key]) if change.kind == "entry" else erased(old[key])
    return line if new == old else msgspec.json.encode(new)


def without(value: str, texts: Iterable[str]) -> str:
    """`value` with each quote of these texts, whole or cut short by `…`, replaced by `[PURGED]`.

    A text as short as one common word is replaced only where it is the whole value.
    """
    for text in texts:
        if value == text:
            return PURGED
        if text in value and (len(text.encode()) >= _QUOTE_BYTES or any(map(str.isdigit, text))):
            value = re.sub(rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])", PURGED, value)
        at = value.rfind(text[:_OPENING_CHARS]) if value.endswith("…") else -1
        if at >= 0 and text.startswith(value[at:-1].rstrip()):
            value = value[:at] + PURGED
    return value
