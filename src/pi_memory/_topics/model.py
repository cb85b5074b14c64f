"""What a topic is, and how the ledger's JSON reads and writes one. Unknown fields ride along in `extra`."""

import re
import time
import unicodedata
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, get_args

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._workspace.project import Project

T = TypeVar("T")
Json = dict[str, Any]
Status = Literal["in_progress", "blocked", "done", "dropped"]
Kind = Literal["feature", "bug", "upgrade", "refactor", "other"]
STATUSES: tuple[Status, ...] = get_args(Status)
KINDS: tuple[Kind, ...] = get_args(Kind)
MAX_TAGS = 3
MAX_DECISIONS = 8
DORMANT_DAYS = 14
HOME = "~"
"""The `project` of work begun in the home folder."""
_LAST_MS = 32_503_680_000_000  # the year 3000: any later time is a slip, and no platform can print it


class _Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    extra: Json = {}
    """Fields that this version does not know."""

    def as_dict(self) -> Json:
        """The record as the ledger's JSON has it."""
        names = zip(self.__struct_encode_fields__, self.__struct_fields__, strict=True)
        return {key: _plain(getattr(self, name)) for key, name in names if name != "extra"} | self.extra


class Decision(_Record, frozen=True, kw_only=True):
    """One thing that was settled in the course of a topic."""

    at: int = 0
    """Milliseconds since the epoch; 0 when unknown."""
    text: str = ""

    @property
    def by(self) -> str:
        """Who made it: "user", "agent", "reply" (by a rule) or "helper". Older ledgers do not say."""
        return str(self.extra.get("by", ""))


class Source(_Record, frozen=True, kw_only=True):
    """Where a topic began."""

    first_seen: str = ""
    """The prompt that opened the topic."""
    first_session: str = ""
    """The name of that prompt's session."""


class Stint(_Record, frozen=True, kw_only=True):
    """One session's work on a topic."""

    session: str = ""
    turns: str = ""
    """Which of the session's prompts, counted from 1: "1-4,7"."""
    since: int = 0
    """When the first of them came, in milliseconds since the epoch."""
    until: int = 0
    """When the last was answered."""


class Topic(_Record, frozen=True, kw_only=True):
    """One piece of work."""

    id: str
    title: str
    type: Kind = "other"
    tags: tuple[str, ...] = ()
    derived_from: str = ""
    """The id of the topic that this one grew out of."""
    links: tuple[str, ...] = ()
    merged_from: tuple[str, ...] = ()
    """The ids of the topics that were merged into this one."""
    status: Status = "in_progress"
    created: int = 0
    """Milliseconds since the epoch, like `last_updated`; 0 when unknown."""
    last_updated: int = 0
    project: str = ""
    """The folder that the work began in."""
    project_id: str = msgspec.field(default="", name="project_id")
    """Its project's folder in the memory folder; empty for none."""
    decisions: tuple[Decision, ...] = ()
    progress: str = ""
    """Where the work stands."""
    outcome: str = ""
    source: Source = msgspec.field(default_factory=Source)
    stints: tuple[Stint, ...] = ()
    """The sessions that worked on it, the latest last. Older ledgers have none."""
    user_title: bool = False
    """The user chose the title, so no model may change it."""

    @property
    def is_open(self) -> bool:
        """Whether it is neither done nor dropped."""
        return self.status in ("in_progress", "blocked")

    def is_dormant(self, now: int) -> bool:
        """Whether it is open but has been idle so long that "continue" no longer means it."""
        return self.is_open and 0 < self.last_updated < now - DORMANT_DAYS * 86_400_000

    def status_at(self, now: int) -> str:
        """Its status as it is shown, which may be "dormant"."""
        return "dormant" if self.is_dormant(now) else self.status

    @property
    def is_unplaced(self) -> bool:
        """It came from a ledger that named no project, so every project sees it."""
        return not self.project and not self.project_id

    def is_in(self, project: Project | None) -> bool:
        """Whether it is this project's or, for None, the home folder's."""
        return self.project_id in project.ids if project else not self.project_id


class Config(_Record, frozen=True, kw_only=True):
    """The ledger's own settings."""

    model: str | None = None
    """The helper model for topics, as provider/id; None: the usual one."""
    fallback_model: str | None = None
    """Tried when that fails; None: the session's; `__none__`: no second try."""
    thinking: str | None = None
    inject_display: Literal["silent", "debug"] = "silent"
    llm_distill: bool = False
    match_threshold: float = 0.4
    enabled: bool = True


def topic_from(row: object) -> Topic:
    """Read either of the original's shapes. A field of the wrong type takes its default; no text is cut."""
    if not isinstance(row, Mapping) or not all(_get(row, key, "").strip() for key in ("id", "title")):
        raise PiMemoryError('A topic must be a JSON object with an "id" and a "title".')
    status, kind = _word(row, "status").replace("completed", "done"), _word(row, "type")
    source = _get(row, "source", dict[str, Any]())
    return Topic(
        id=row["id"],
        title=row["title"],
        type=kind if kind in KINDS else "other",
        tags=_names(row, "tags"),
        derived_from=_get(row, "derivedFrom", ""),
        links=_names(row, "links"),
        merged_from=_names(row, "mergedFrom"),
        status=status if status in STATUSES else "in_progress",
        created=_time(row, "created"),
        last_updated=_time(row, "lastUpdated") or _time(row, "created"),
        project=_get(row, "project", ""),
        project_id=_get(row, "project_id", ""),
        decisions=tuple(filter(None, map(_decision_from, _items(row, "decisions")))),
        progress=_get(row, "progress", ""),
        outcome=_get(row, "outcome", ""),
        source=Source(
            first_seen=_get(source, "firstSeen", _get(row, "source", "")),
            first_session=_get(source, "firstSession", ""),
            extra=_unknown(source, Source),
        ),
        stints=stints_from(row),
        user_title=_get(row, "userTitle", False),
        extra=_unknown(row, Topic),
    )


def config_from(row: object) -> Config:
    """Read the ledger's settings. A field of the wrong type takes its default."""
    if not isinstance(row, Mapping):
        return Config()
    threshold = row.get("matchThreshold")
    return Config(
        model=_get(row, "model", "") or None,
        fallback_model=_get(row, "fallbackModel", "") or None,
        thinking=_get(row, "thinking", "") or None,
        inject_display="debug" if row.get("injectDisplay") == "debug" else "silent",
        llm_distill=_get(row, "llmDistill", False),
        match_threshold=threshold if isinstance(threshold, int | float) and 0 < threshold <= 1 else 0.4,
        enabled=_get(row, "enabled", True),
        extra=_unknown(row, Config),
    )


def stints_from(row: Mapping[str, Any]) -> tuple[Stint, ...]:
    """Read the stints of a topic's JSON."""
    return tuple(_stint_from(item) for item in _items(row, "stints") if isinstance(item, Mapping))


def now_ms() -> int:
    """The time as the ledger holds it: milliseconds since the epoch."""
    return time.time_ns() // 1_000_000


def _decision_from(item: object) -> Decision | None:
    if isinstance(item, Mapping):
        return Decision(at=_time(item, "at"), text=_get(item, "text", ""), extra=_unknown(item, Decision))
    return Decision(text=item) if isinstance(item, str) else None


def _stint_from(row: Mapping[str, Any]) -> Stint:
    return Stint(
        session=_get(row, "session", ""),
        turns=_get(row, "turns", ""),
        since=_time(row, "since"),
        until=_time(row, "until"),
        extra=_unknown(row, Stint),
    )


def _get(row: Mapping[str, Any], key: str, default: T) -> T:
    value = row.get(key)
    return value if isinstance(value, type(default)) else default


def _word(row: Mapping[str, Any], key: str) -> str:
    """One of a fixed set of words, however it was typed."""
    return "_".join(re.findall("[a-z]+", unicodedata.normalize("NFKC", _get(row, key, "")).lower()))


def _items(row: Mapping[str, Any], key: str) -> list[object]:
    value = row.get(key)
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def _names(row: Mapping[str, Any], key: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for item in _items(row, key) if isinstance(item, str)))


def _time(row: Mapping[str, Any], key: str) -> int:
    value = row.get(key)
    return int(value) if isinstance(value, int | float) and 0 < value < _LAST_MS else 0


def _unknown(row: Mapping[str, Any], record: type[_Record]) -> Json:
    known = record.__struct_encode_fields__
    return {key: value for key, value in row.items() if key == "extra" or key not in known}


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.as_dict() if isinstance(value, _Record) else value
