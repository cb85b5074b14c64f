"""The project's AGENTS.md and CLAUDE.md. The agent reads them anyway, so what they say is not learned."""

import re
from contextlib import suppress

from pi_memory._entries.gate import caseless_key
from pi_memory._llm import estimate_tokens
from pi_memory._safety.secrets import mask
from pi_memory._workspace.project import Project

_NAMES = ("AGENTS.md", "CLAUDE.md")
_MAX_BYTES = 200_000
_SHOWN_TOKENS = 800
_BULLET = re.compile(r"\A(?:[-*+•]|\d{1,3}[.)])\s+")


class RuleFiles:
    """The masked lines of the files at a project's root."""

    def __init__(self, project: Project | None) -> None:
        texts = dict.fromkeys(_read(project, name) for name in _NAMES) if project else {}
        self._lines = [line.strip() for text in texts for line in text.splitlines() if line.strip()]
        self._lead_ins: list[int | None] = []
        """For each line, the heading or lead-in above it, which may reverse its sense."""
        lead_in = None
        for number, line in enumerate(self._lines):
            self._lead_ins.append(None if line.startswith("#") else lead_in)
            if line.startswith("#") or line.rstrip("*").endswith((":", "：")):
                lead_in = number
        self._keys = {caseless_key(_BULLET.sub("", line)) for line in self._lines}

    def says(self, text: str) -> bool:
        """Whether one of the lines is this very text."""
        return caseless_key(text) in self._keys

    def nearest_to(self, text: str) -> str:
        """As many lines as there is room for, in their order. Those that share most terms with `text` win."""
        from pi_memory._recall.tokens import tokens

        terms, chosen, room = set(tokens(text)) if self._lines else set(), set[int](), _SHOWN_TOKENS
        shared = [len(terms.intersection(tokens(line))) for line in self._lines]
        for number in sorted(range(len(shared)), key=lambda number: -shared[number]):
            wanted = {each for each in (number, self._lead_ins[number]) if each is not None} - chosen
            if (size := sum(estimate_tokens(self._lines[each]) + 1 for each in wanted)) <= room:
                chosen |= wanted
                room -= size
        return "\n".join(self._lines[number] for number in sorted(chosen))


def _read(project: Project, name: str) -> str:
    """Empty for a link out of the project: a cloned repository must not have other files sent."""
    with suppress(OSError, RuntimeError):
        path = (project.root / name).resolve()
        if path.is_relative_to(project.root.resolve()) and path.suffix.lower() == ".md" and path.is_file():
            with path.open("rb") as file:
                return mask(file.read(_MAX_BYTES).decode("utf-8-sig", "replace"))
    return ""
