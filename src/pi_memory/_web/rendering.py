"""The templates, and the filters by which they show stored text, times and authors."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pi_memory._actions.entries import version_of
from pi_memory._entries.model import SECTIONS
from pi_memory._hosts import HOSTS
from pi_memory._recall.render import brief
from pi_memory._recall.tokens import CJK
from pi_memory._safety.secrets import mask
from pi_memory._safety.terminal import printable
from pi_memory._version import __version__
from pi_memory._wording.changes import author
from pi_memory._wording.entries import count

_HAN = re.compile("[\u4e00-\u9fff]")
_WORD = re.compile(rf"([^\W{CJK}]+|.)", re.S)
_COMPARED_WORDS = 1000


def render(template: str, variables: Mapping[str, object]) -> str:
    """A page's HTML."""
    return _TEMPLATES.get_template(f"{template}.html").render(variables)


def _text(text: str, query: str = "") -> Markup:
    """Stored text, with its secrets masked and the words of a search marked."""
    words = "|".join(map(re.escape, sorted(query.split(), key=len, reverse=True)))
    pieces = re.split(f"({words})", mask(text), flags=re.I) if words else [mask(text)]
    return _in_its_language(_every_other(pieces, Markup("<mark>{}</mark>")))


def _compared(text: str, other: str) -> Markup:
    """Stored text, with the words marked that another lacks. Of two unlike texts, none is marked."""
    ours, theirs = (_WORD.findall(mask(each)) for each in (text, other))
    matcher = difflib.SequenceMatcher(None, ours, theirs, autojunk=False)
    if len(ours) + len(theirs) > _COMPARED_WORDS or matcher.ratio() < 0.6:
        return _text(text)
    pieces, end = [""], 0
    for start, _, size in matcher.get_matching_blocks():
        pieces += ["".join(ours[end:start]), "".join(ours[start : (end := start + size)])]
    return _in_its_language(_every_other(pieces, Markup("<mark>{}</mark>")))


def _message(sentence: str) -> Markup:
    """One of our own messages, with what it has between backticks set as code."""
    return _every_other(re.split(r"`([^`]+)`", mask(sentence)), Markup("<code>{}</code>"))


def _every_other(pieces: list[str], element: Markup) -> Markup:
    """The pieces as text, with every second one inside an element."""
    return Markup().join(element.format(p) if at % 2 and p else p for at, p in enumerate(pieces))


def _in_its_language(html: Markup) -> Markup:
    return Markup('<span lang="zh">{}</span>').format(html) if _language(html) == "zh" else html


def _language(text: str) -> str:
    """A browser picks the font and the line breaks for Chinese by `lang`."""
    return "zh" if _HAN.search(text) else "en"


def _day(time: str | int) -> str:
    """A time's day: "Today", "3 Mar" or "3 Mar 2024"."""
    if not (at := _local(time)):
        return "Undated"
    day, today = at.date(), date.today()
    written = f"{day.day} {day:%b}" + (f" {day.year}" if day.year != today.year else "")
    return {0: "Today", 1: "Yesterday"}.get((today - day).days, written)


def _clock(time: str | int) -> str:
    """A time's hour and minute."""
    return f"{at:%H:%M}" if (at := _local(time)) else ""


def _local(time: str | int) -> datetime | None:
    """An ISO time or epoch milliseconds in the local zone; None if it is unknown or malformed."""
    with suppress(ValueError, OverflowError, OSError):
        at = datetime.fromtimestamp(time / 1000) if isinstance(time, int) else datetime.fromisoformat(time)
        if at.year > 1970:
            return at.astimezone()
    return None


def _harmless(value: object) -> object:
    """No character that reorders a line, or that cannot be encoded, reaches a page."""
    return type(value)(printable(value)) if isinstance(value, str) else value


_TEMPLATES = Environment(
    loader=PackageLoader("pi_memory._web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_harmless,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"SECTIONS": SECTIONS, "VERSION": __version__, "count": count}
_TEMPLATES.filters |= {
    "text": _text,
    "compared": _compared,
    "message": _message,
    "masked": mask,
    "brief": brief,
    "language": _language,
    "day": _day,
    "clock": _clock,
    "agent": lambda name: HOSTS[name].title if name in HOSTS else name,
    "author": author,
    "number": "{:,}".format,
    "version": version_of,
}
