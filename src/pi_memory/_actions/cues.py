"""The verbs that show and set an entry's cues and triggers."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec

from pi_memory._actions.entries import find, visible_scopes
from pi_memory._entries import cue_gate
from pi_memory._entries.cues import Cues
from pi_memory._entries.model import Entry
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services


class EntryCues(msgspec.Struct, frozen=True, gc=False):
    """An entry's cues and triggers as the user reads and gives them. A list that is not given stays."""

    id: str
    cues: tuple[str, ...] | None = None
    triggers: tuple[str, ...] | None = None


def show_cues(services: Services, caller: Caller, entry_id: str) -> EntryCues:
    """The cues and triggers that hold for an entry now. They are never shown to a model."""
    caller.require_user("see an entry's cues")
    entry = find(services, caller, entry_id)
    found = services.store.cues.of([entry]).get(entry, Cues())
    return EntryCues(entry.id, found.cues, found.triggers)


def set_cues(services: Services, caller: Caller, json_lines: Iterable[bytes]) -> int:
    """Set cues from JSON lines, each an `EntryCues`: all, or none if one is refused. Returns the count."""
    caller.require_user("set an entry's cues")
    store, given = services.store, dict(_read(json_lines))
    with services.folder.lock(), store.cached_reads():
        # Where scopes share an id, the first one wins, as in `find`.
        exact = store.lookup((each.id for each in given.values()), visible_scopes(services, caller)[::-1])
        entries: dict[int, Entry] = {}
        for number, each in given.items():
            with _naming_line(number):
                entries[number] = exact.get(each.id) or find(services, caller, each.id)
        old = store.cues.of(entries[n] for n, each in given.items() if None in (each.cues, each.triggers))
        new: dict[Entry, Cues] = {}
        for number, each in given.items():
            kept = new.get(entry := entries[number]) or old.get(entry, Cues())
            new[entry] = Cues(
                kept.cues if each.cues is None else each.cues,
                kept.triggers if each.triggers is None else each.triggers,
                by_user=True,
            )
        store.cues.put(new)
    return len(new)


def cues_as_json(cues: Cues | None) -> dict[str, object]:
    """The fields that an entry gains in an export; none if it has no cues on record."""
    if not cues:
        return {}
    return {"cues": list(map(mask, cues.cues)), "triggers": list(map(mask, cues.triggers))}


def cues_from_json(row: object) -> Cues | None:
    """The cues of an exported entry, through the gate. Raises `PiMemoryError` if they are malformed."""
    try:
        given = msgspec.convert(row, EntryCues)
    except msgspec.ValidationError as error:
        raise PiMemoryError(f"{error}.") from None
    if given.cues is None and given.triggers is None:
        return None
    return cue_gate.clean(given.cues or (), given.triggers or ())


def _read(json_lines: Iterable[bytes]) -> Iterator[tuple[int, EntryCues]]:
    """Each line that is not blank, through the gate, with its number."""
    decode = msgspec.json.Decoder(EntryCues).decode
    for number, line in enumerate(json_lines, 1):
        if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        with _naming_line(number):
            try:
                each = decode(line)
            except (ValueError, RecursionError) as error:
                shape = '{"id": "…", "cues": ["…"], "triggers": ["…"]}'
                raise PiMemoryError(f"{error}. Give one {shape} on each line, in UTF-8.") from None
            if each.cues is None and each.triggers is None:
                raise PiMemoryError("It has neither `cues` nor `triggers`.")
            clean = cue_gate.clean(each.cues or (), each.triggers or ())
        yield number, EntryCues(each.id, each.cues and clean.cues, each.triggers and clean.triggers)


@contextmanager
def _naming_line(number: int) -> Iterator[None]:
    try:
        yield
    except PiMemoryError as error:
        raise PiMemoryError(f"No cues were set. Line {number}: {error}") from None
