"""What stands above a bullet and gives it its sense: headings, a lead-in, a parent bullet.

Those make the entry's section and its context. "Force-push to main" under `## Never` has the context "Never".
The rules go by form, so they hold in every language. Only `forbids` knows words, to keep more than they do.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pi_memory._entries import inline
from pi_memory._entries.blocks import announces_list, without_emphasis, words_of
from pi_memory._entries.model import Section, section_named

MAX_CONTEXT_CHARS = 500
_SEPARATOR = " > "
_EMPTY_TITLE = re.compile(r"memory|\S+\.md", re.I)
_FORBIDDING = re.compile(
    r"\b(?:never|not|don['’]?ts?|avoid|deprecated|forbidden|banned)\b|禁止|严禁|不要|不得|不能|避免|[废已]弃|弃用",
    re.I,
)
_MARK_LAYERS = 4


class Heading(NamedTuple):
    """A heading, and what it means for the bullets below it."""

    depth: int
    section: Section | None
    """The section that they are in, by this heading or an outer one."""
    context: str
    opens_section: bool


class Outline:
    """The headings and the lead-in that apply at one line, as a file is read from the top.

    `has_title` says that the file has a single level-1 heading, at its top. The title of a file is no context
    for the bullets under a section's own heading, unless it forbids them.
    """

    def __init__(self, has_title: bool) -> None:
        self._has_title = has_title
        self.headings: list[Heading] = []
        """Those that this line is under, outermost first."""
        self._labels: list[str] = []
        self.lead_in = ""
        """The prose directly above the current list."""
        self.announced = False
        """The lead-in has the form of one, and is not just the paragraph that happens to come before."""
        self._caption = ""
        self._listed = False
        self.section: Section = "Findings"
        self.heading_context = ""
        self.context = ""
        """That of the headings and the lead-in together."""

    def enter_heading(self, depth: int, title: str) -> None:
        """Pass a heading."""
        while self.headings and self.headings[-1].depth >= depth:
            self.headings.pop()
            self._labels.pop()
        outer = self.headings[-1].section if self.headings else None
        opened = _section_of(words_of(title), depth, nested=bool(outer))
        own = label(title)
        if depth == 1 and _EMPTY_TITLE.fullmatch(own):
            own = ""
        elif depth == 1 and forbids(own):
            self._has_title = False
        self._labels.append(own)
        sections = [*(heading.opens_section for heading in self.headings), bool(opened)]
        in_own_section = any(opens and not text for opens, text in zip(sections, self._labels, strict=True))
        under_title = self._has_title and bool(self.headings) and self.headings[0].depth == 1
        context = joined(*self._labels[1 if under_title and in_own_section else 0 :])
        self.headings.append(Heading(depth, opened or outer, context, bool(opened)))
        self.section, self.heading_context = opened or outer or "Findings", context
        self.end_list()

    def enter_prose(self, paragraph: str) -> None:
        """Pass a paragraph, which leads in to whatever list comes next."""
        # A bold line, or one such as "Never:", holds like a heading over the prose between it and its list.
        caption = "" if self._listed else self._caption
        self.announced = announces_list(paragraph)
        if without_emphasis(paragraph) != paragraph or (
            self.announced and forbids(paragraph) and not caption
        ):
            self._caption = self.lead_in = label(paragraph)
        else:
            self._caption, self.lead_in = caption, joined(caption, label(paragraph))
        self.context, self._listed = joined(self.heading_context, self.lead_in), False

    def enter_bullet(self) -> None:
        """Pass a bullet."""
        self._listed = True

    def end_list(self) -> None:
        """Pass something after which the lead-in no longer applies."""
        self.lead_in = self._caption = ""
        self.announced = self._listed = False
        self.context = self.heading_context

    @property
    def directly_in_section(self) -> bool:
        """Whether the nearest heading is one that opens a section."""
        return bool(self.headings) and self.headings[-1].opens_section

    def free_depth(self) -> int:
        """The level at which a section's heading, added here, would be under no context."""
        outermost = self.headings[0] if self.headings else None
        return 1 if outermost and outermost.depth == 1 and outermost.context and not self._has_title else 2


def label(text: str) -> str:
    """A heading, lead-in or parent bullet as a context gives it: on one line, without Markdown's marks.

    Empty for the bare name of a section, and for a text that is nothing but spaces and marks.
    """
    text = _clipped(" ".join(inline.split_comments(text)[0].split()))
    for _ in range(_MARK_LAYERS):
        text = inline.unescape(without_emphasis(text.strip("# ").removeprefix("> ")))
        if text.endswith((":", "：")):
            text = without_emphasis(text[:-1]) + text[-1]
    return "" if is_section_name(text) else text


def forbids(text: str) -> bool:
    """Whether a heading or lead-in may turn what follows into its opposite, so that it must not be lost."""
    return bool(_FORBIDDING.search(text))


def is_section_name(title: str) -> bool:
    """Whether a heading is the name of a section and no more."""
    words = words_of(title)
    return len(words) == 1 and bool(section_named(words[0]))


def joined(*labels: str) -> str:
    """One context of these parts, outermost first."""
    return _clipped(_SEPARATOR.join(filter(None, labels)))


def _clipped(text: str) -> str:
    """At most `MAX_CONTEXT_CHARS`: the middle goes. It is cut at spaces, so that no secret is halved."""
    if len(text) <= MAX_CONTEXT_CHARS:
        return text
    half = MAX_CONTEXT_CHARS // 2 - 2
    return f"{text[:half].rsplit(' ', 1)[0]} … {text[-half:].split(' ', 1)[-1]}"


def _section_of(words: Sequence[str], depth: int, nested: bool) -> Section | None:
    """The section that a heading of these words opens, if any.

    Inside a section (`nested`) only a bare name opens another, so that "Git conventions" can be part of it.
    """
    if nested or (len(words) == 1 and words[0].isascii()):
        return section_named(words[0]) if len(words) == 1 else None
    candidates = words[-1:] if depth == 1 else words[:3]
    parts = (part for word in candidates for part in ([word] if word.isascii() else [word[-2:], word[:2]]))
    return next(filter(None, map(section_named, parts)), None)
