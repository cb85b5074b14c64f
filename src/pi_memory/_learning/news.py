"""Tell the user what was learned. Only ids are kept, so a purge has nothing to erase here."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pi_memory._entries.history import Change, restore
from pi_memory._entries.model import Entry
from pi_memory._recall.render import brief
from pi_memory._services import Services
from pi_memory._workspace.state import Records

_MAX_KEPT = 5000
_QUOTE_CHARS = 80


class Learned(NamedTuple):
    """An entry that a model wrote, and the changes by which it took the place of others."""

    entry: Entry
    replacements: list[Change]

    @property
    def replaced(self) -> list[Entry]:
        """Those others, as they were."""
        return [old for change in self.replacements if (old := restore(change.before))]


class _News(msgspec.Struct, frozen=True):
    untold: tuple[tuple[str, str], ...] = ()
    """The scope and id of each learned entry that no session has heard of."""
    told: frozenset[str] = frozenset()
    """The ids of the waiting proposals that a session has heard of."""
    unseen: tuple[str, ...] = ()
    """The ids of the learned entries that the user has not looked at, oldest first."""


def record_learned(services: Services, learned: Sequence[Entry], *, announce: bool = True) -> None:
    """Keep these entries for `unseen`, and if `announce`, for the next `take_news` in their scopes."""
    with services.state.transaction():
        news = _read(services)
        untold = dict.fromkeys([*news.untold, *((e.project_id, e.id) for e in learned if announce)])
        unseen = dict.fromkeys([*news.unseen, *(entry.id for entry in learned)])
        _table(services).put("", _News(tuple(untold)[-_MAX_KEPT:], news.told, tuple(unseen)[-_MAX_KEPT:]))


def unseen(services: Services, scopes: Sequence[str]) -> list[Learned]:
    """What was learned in these scopes since the user last looked, oldest first."""
    return _still_learned(services, _read(services).unseen, scopes)


def mark_seen(services: Services, ids: Collection[str]) -> None:
    """The user has looked at these entries, so they are no longer news."""
    with services.state.transaction():
        news = _read(services)
        untold = tuple(pair for pair in news.untold if pair[1] not in ids)
        _table(services).put("", _News(untold, news.told, tuple(i for i in news.unseen if i not in ids)))


def take_news(services: Services, scopes: Sequence[str], *, in_pi: bool) -> str:
    """One line on what was learned or held for review in these scopes since the last call; else empty.

    It points to a slash command `in_pi`, and otherwise to the command line.
    """
    proposals = services.review.waiting()
    waiting = {proposal.id for proposal in proposals if proposal.entry.project_id in scopes}
    with services.state.transaction():
        news = _read(services)
        ids, unheard = [id_ for scope, id_ in news.untold if scope in scopes], waiting - news.told
        if not ids and not unheard:
            return ""
        untold = tuple(pair for pair in news.untold if pair[0] not in scopes)
        told = (news.told | unheard) & {proposal.id for proposal in proposals}
        _table(services).put("", replace(news, untold=untold, told=told))
    learned, sentences = _still_learned(services, ids, scopes), []
    if added := [each for each in learned if not each.replaced]:
        sentences.append(f"Learned {_quote(added[-1].entry)}{_and_more(added)}.")
    if changed := [each for each in learned if each.replaced]:
        old, new = _quote(changed[-1].replaced[0]), _quote(changed[-1].entry)
        sentences.append(f"Replaced {old} with {new}{_and_more(changed)}.")
    if learned:
        sentences.append("See /memory new." if in_pi else "See the inbox of `pi-memory ui`.")
    if unheard:
        count = "1 change waits" if len(waiting) == 1 else f"{len(waiting):,} changes wait"
        sentences.append(f"{count} for {'/memory review' if in_pi else '`pi-memory review`'}.")
    return " ".join(sentences)


def _still_learned(services: Services, ids: Sequence[str], scopes: Sequence[str]) -> list[Learned]:
    """Those of these entries that are live, and that the user has not made their own."""
    if not ids or not (live := services.store.lookup(ids, scopes)):
        return []
    history = services.store.history
    written = {change.id: change for change in history.changes_to(live) if _wrote_the_text(change)}
    replacements = {id_: [change] if change.before else [] for id_, change in written.items()}
    for removal in history.removals():
        if (change := written.get(removal.replaced_by)) and change.step == removal.step:
            replacements[change.id].append(removal)
    entries = (live[id_] for id_ in ids if id_ in live)
    return [Learned(e, replacements.get(e.id, [])) for e in entries if not (e.protected or e.done)]


def _wrote_the_text(change: Change) -> bool:
    """Whether a change gave an entry its words. To undo a removal only brings them back."""
    if not change.after or (change.undoes and not change.before):
        return False
    return change.after.get("text") != (change.before or {}).get("text")


def _quote(entry: Entry) -> str:
    return f'"{brief(entry.full_text, _QUOTE_CHARS)}"'


def _and_more(learned: Sequence[Learned]) -> str:
    return f" and {len(learned) - 1:,} more" if len(learned) > 1 else ""


def _read(services: Services) -> _News:
    return _table(services).get("") or _News()


def _table(services: Services) -> Records[_News]:
    return services.state.records("news", _News, keep=1)
