"""What an entry is, and who may change one."""

import secrets
from datetime import datetime
from typing import Literal

import msgspec

from pi_memory._workspace.folder import is_team

Section = Literal["Preferences", "Conventions", "Findings", "Todos"]
Scope = Literal["global", "project"]
SECTIONS: tuple[Section, ...] = ("Preferences", "Conventions", "Findings", "Todos")
UNDATED = "1970-01-01T00:00:00.000"

_SECTION_NAMES: dict[Section, str] = {
    "Preferences": "pref prefs preference preferences 偏好",
    "Conventions": "conv convention conventions 约定",
    "Findings": "finding findings 发现",
    "Todos": "todo todos to-do to-dos 待办",
}
_SECTION_BY_NAME = {name: section for section, names in _SECTION_NAMES.items() for name in names.split()}


class Entry(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One remembered fact."""

    id: str
    section: Section
    text: str
    context: str = ""
    """The headings and lead-in above it in its file, such as "Git > Never", which may reverse its sense."""
    user: bool = False
    """The user saved it: it is marked `[user]`."""
    timestamp: str = UNDATED
    """Local time of the last change to its text."""
    project_id: str = ""
    """The name of its project's folder under `projects/`; empty if global, and `@team-…` if the team's."""
    file: str = ""
    """Its file, relative to the memory folder or, for a team entry, to the repository."""
    typed: bool = False
    """It was typed into the file by hand, so it has no comment with an id."""
    done: bool = False
    """It is ticked off, and so no longer recalled."""
    stale: str = ""
    """Why it may be outdated, such as "src/old.py is now src/new.py". It is stored in no file."""

    @property
    def scope(self) -> Scope:
        """Whether it holds in one project or in all."""
        return "project" if self.project_id else "global"

    @property
    def team(self) -> bool:
        """Whether it is in a repository's team file. Its scope is then "project"."""
        return is_team(self.project_id)

    @property
    def full_text(self) -> str:
        """Its text after its context, to be read by itself: "Never: Force-push to main"."""
        return f"{self.context.rstrip(':：.。')}: {self.text}" if self.context else self.text

    @property
    def protected(self) -> bool:
        """It is the user's own word, which no model may rewrite or remove. A team entry never is."""
        return self.user or (self.typed and not self.team)


class Actor(msgspec.Struct, frozen=True):
    """Who makes a change: "user", or else "agent", "compaction", "drain", "tracker" and the like."""

    who: str
    session: str = ""
    """The id of the session in which the change is made, if any."""
    client: str = ""
    """The MCP client through which it is made, by its own name."""

    @property
    def is_user(self) -> bool:
        """Whether this is the user, who alone may change protected entries."""
        return self.who == "user"


def section_named(name: str) -> Section | None:
    """The section that a word names, in any letter case (`pref`, `TODOS`, `约定`); else None."""
    return _SECTION_BY_NAME.get(name.casefold())


def new_id() -> str:
    """A random id of twelve hex digits."""
    return secrets.token_hex(6)


def now() -> str:
    """The local time, in the form of an entry's timestamp."""
    return datetime.now().isoformat(timespec="milliseconds")
