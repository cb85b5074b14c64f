"""Tell the next session what was learned. Only ids are kept, so a purge has nothing to erase here."""

from collections.abc import Sequence

import msgspec

from pi_memory._entries.model import Entry
from pi_memory._recall.render import brief
from pi_memory._services import Services
from pi_memory._workspace.state import Records

_MAX_UNTOLD = 5000
_QUOTE_CHARS = 80


class _News(msgspec.Struct, frozen=True):
    untold: tuple[tuple[str, str], ...] = ()
    """The scope and id of each learned entry that no session has heard of."""
    told: frozenset[str] = frozenset()
    """The ids of the waiting proposals that a session has heard of."""


def record_learned(services: Services, learned: Sequence[Entry]) -> None:
    """Keep these entries for the next `take_news` in their scopes."""
    with services.state.transaction():
        news = _table(services).get("") or _News()
        untold = dict.fromkeys([*news.untold, *((entry.project_id, entry.id) for entry in learned)])
        _table(services).put("", _News(tuple(untold)[-_MAX_UNTOLD:], news.told))


def take_news(services: Services, scopes: Sequence[str]) -> str:
    """One line on what was learned or held for review in these scopes since the last call; else empty."""
    proposals = services.review.waiting()
    waiting = {proposal.id for proposal in proposals if proposal.entry.project_id in scopes}
    with services.state.transaction():
        news = _table(services).get("") or _News()
        ids, unheard = [id_ for scope, id_ in news.untold if scope in scopes], waiting - news.told
        if not ids and not unheard:
            return ""
        untold = tuple(pair for pair in news.untold if pair[0] not in scopes)
        _table(services).put("", _News(untold, (news.told | unheard) & {p.id for p in proposals}))
    live, sentences = services.store.lookup(ids, scopes), []
    if learned := [live[id_] for id_ in ids if id_ in live]:
        more = f" and {len(learned) - 1:,} more" if len(learned) > 1 else ""
        sentences.append(f'Learned "{brief(learned[-1].text, _QUOTE_CHARS)}"{more}.')
    if unheard:
        count = "1 change waits" if len(waiting) == 1 else f"{len(waiting):,} changes wait"
        sentences.append(f"{count} for /memory review.")
    return " ".join(sentences)


def _table(services: Services) -> Records[_News]:
    return services.state.records("news", _News, keep=1)
