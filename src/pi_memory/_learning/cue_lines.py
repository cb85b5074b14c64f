"""Read the `Cue:` and `Trigger:` lines that a model writes below a fact, however it has dressed them."""

import re

from pi_memory._entries import cue_gate
from pi_memory._entries.cues import Cues

_LINE = re.compile(
    r"\s*(?:[-*+•]\s+)?[*_]{0,2}(?:(cues?|线索)|triggers?|触发器?)"
    r" ?\d?[*_]{0,2} ?[:：](?:\*\*(?= ))?(.*)",
    re.I,
)
_BETWEEN_TRIGGERS = re.compile(r"[,;] | \| |[，、；]")
_TRIGGER = re.compile(r"\$.+|(?=\S*[./*]|[!-~]+$)\S+")
_NOTHING = re.compile(r"\W*+(?:none|n/a|无)?\W*+", re.I)
_QUOTES = ' `"“”'


def is_cue_line(line: str) -> bool:
    """Whether a line gives a cue or triggers. "Trigger: the nightly job" is prose, and does not."""
    if not (match := _LINE.fullmatch(line)):
        return False
    return bool(match[1]) or all(_TRIGGER.fullmatch(trigger) for trigger in _triggers_in(match[2]))


def split_cues(bullet: str) -> tuple[str, Cues | None]:
    """A bullet's text without its cue lines, and those of their cues that are fit to keep, if any."""
    first, *rest = bullet.split("\n")
    kept, cues, triggers = [first], list[str](), list[str]()
    for line in rest:
        if not (match := _LINE.fullmatch(line)) or not is_cue_line(line):
            kept.append(line)
        elif not match[1]:
            triggers += _triggers_in(match[2])
        elif not _NOTHING.fullmatch(match[2]):
            cues += (cue.strip(' "“”') for cue in match[2].split(" | "))
    found = cue_gate.clean_from_model(cues, triggers)
    return "\n".join(kept).strip(), found if found.cues else None


def _triggers_in(text: str) -> list[str]:
    return [part.strip(_QUOTES) for part in _BETWEEN_TRIGGERS.split(text) if not _NOTHING.fullmatch(part)]
