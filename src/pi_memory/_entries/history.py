"""History: one change a line, each device to its own file. Only a purge alters a line once written."""

import hashlib
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from pi_memory._entries.gate import caseless_key, repeat_key
from pi_memory._entries.model import Actor, Entry, new_id
from pi_memory._safety.secrets import REDACTED, mask
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

PURGED = "[PURGED]"
_QUOTE_BYTES, _OPENING_CHARS = 8, 12
Snapshot = dict[str, Any]
_ID_FIELDS = frozenset({"id", "type", "status", "links", "derivedFrom", "project", "project_id"})
_MERGED_WHY = re.compile(r"(?:merged: see|a repeat of) (\S+)")
_REPLACED_WHY = re.compile(r"replaced: see (\S+)")


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """One change to an entry or a topic. The changes of one step are undone together."""

    id: str
    op: str
    """For an entry: add, edit, remove, forget, purge, reject, conflict or resolve."""
    kind: str = "entry"
    step: str = ""
    at: str = ""
    """UTC."""
    who: str = ""
    session: str = ""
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


def snapshot(entry: Entry) -> Snapshot:
    """An entry as history keeps it, with its secrets masked."""
    return msgspec.structs.asdict(entry) | {"text": mask(entry.text), "context": mask(entry.context)}


def restore(state: Snapshot | None) -> Entry | None:
    """The entry that a snapshot holds; None when there is none, or its text was purged."""
    with suppress(msgspec.ValidationError):
        if state and state.get("text") != PURGED:
            return msgspec.convert(state, Entry)
    return None


def tombstone(text: str, salt: str = "") -> str:
    """A salted hash by which a text can be recognised without being kept."""
    return _salted_hash(mask(text), salt or f"{new_id()}.")


def _salted_hash(text: str, salt: str) -> str:
    """The hash ignores letter case, as the first release does.

    A salt with a dot gets a short hash of the text's `repeat_key` after it, which tells `-D` from `-d`.
    """
    random, dot, _ = salt.partition(".")
    if dot:
        salt = f"{random}.{hashlib.sha256((random + repeat_key(text)).encode()).hexdigest()[:6]}"
    return f"{salt}:{hashlib.sha256((salt + caseless_key(text)).encode()).hexdigest()[:24]}"


def is_tombstone_of(stone: str, text: str) -> bool:
    """Whether a tombstone is that of this text."""
    # Older masking rules may have missed a secret in the text, and hashed it as it stood.
    return any(_salted_hash(form, stone.partition(":")[0]) == stone for form in {mask(text), text})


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
    """The record of every change to entries and topics, on this machine and those that it syncs with."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._step = ""
        self._guard = threading.Lock()
        self._tombstones: dict[Path, tuple[files.Stamp, list[Change]]] = {}

    @contextmanager
    def one_step(self) -> Iterator[None]:
        """Hold the write lock, and record all that happens meanwhile as one step."""
        with self._folder.lock():
            self._step = new_id()
            try:
                yield
            finally:
                self._step = ""

    def record(self, actor: Actor, why: str, changes: Iterable[Change], undoes: str = "") -> list[Change]:
        """Append changes as one step, and return them as written. Snapshots must be masked already."""
        with self._folder.lock():
            device = self._folder.device
            common = {
                "step": self._step or new_id(),
                "at": datetime.now(UTC).isoformat(timespec="microseconds"),
            }
            common |= {"who": actor.who, "session": actor.session, "device": device, "undoes": undoes}
            written = [msgspec.structs.replace(c, **common, why=mask(c.why or why)) for c in changes]
            if written:
                lines = msgspec.json.Encoder().encode_lines(written)
                files.append_lines(self._folder.history / f"{device}.jsonl", lines)
        return written

    def changes(self, containing: str = "") -> list[Change]:
        """Every device's changes, oldest first; with `containing`, those whose line holds that text."""
        found = [change for path in self._files() for change in _read(path, containing)]
        return sorted(found, key=lambda change: change.at)

    def tombstones(self) -> list[Change]:
        """The forgets, purges and rejections that no later step took back."""
        with self._guard:
            found: list[Change] = []
            for path in self._files():
                now = files.stamp(path)
                if path not in self._tombstones or self._tombstones[path][0] != now:
                    self._tombstones[path] = now, _read(path, '"tombstone":""', '"undoes":""', unless=True)
                found += self._tombstones[path][1]
        undone = {(change.undoes, change.id) for change in found}
        return [c for c in found if c.tombstone and (c.op == "purge" or (c.step, c.id) not in undone)]

    def forgettings(self, text: str, scopes: Collection[str]) -> list[Change]:
        """The tombstones of this text in these scopes."""
        here = (stone for stone in self.tombstones() if (stone.before or {}).get("project_id", "") in scopes)
        return [stone for stone in here if _removed(stone, text)]

    def blank(self, ids: Collection[str], texts: Sequence[str]) -> None:
        """Erase the text of these entries, and these texts wherever else history quotes them."""

        def erased(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: inner if key in _ID_FIELDS else erased(inner) for key, inner in value.items()}
            if isinstance(value, list):
                return [erased(inner) for inner in value]
            return without(value, texts) if isinstance(value, str) else value

        def blanked(change: Change) -> Change:
            def own(state: Snapshot) -> Snapshot:
                # Another entry that merely holds these words must still be undoable.
                purged = state.get("id", change.id) in ids or state.get("text") in texts
                return state | {"text": PURGED, "context": ""} if purged else state

            before, after = (
                state and (own(state) if change.kind == "entry" else erased(state))
                for state in (change.before, change.after)
            )
            return msgspec.structs.replace(change, before=before, after=after, why=erased(change.why))

        with self._folder.lock():
            for path in self._files():
                old = path.read_bytes().split(b"\n")
                new = []
                for line in old:
                    if change := decode(line):
                        after = blanked(change)
                        new.append(line if after == change else msgspec.json.encode(after))
                    elif not any(f'"{id_}"'.encode() in line for id_ in ids):
                        new.append(line)
                if new != old:
                    files.write(path, b"\n".join(new))

    def _files(self) -> list[Path]:
        return sorted(self._folder.history.glob("*.jsonl"))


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


def _read(path: Path, *needles: str, unless: bool = False) -> list[Change]:
    """The changes whose line holds every needle or, with `unless`, does not."""
    wanted = [needle.encode(errors="replace") for needle in needles]
    with path.open("rb") as lines:
        chosen = (line for line in lines if all(needle in line for needle in wanted) != unless)
        return [change for line in chosen if (change := decode(line))]
