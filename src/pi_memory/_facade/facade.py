"""`Facade`: `Memory`, with the fuller answers and further verbs that our own front ends need."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pi_memory._entries.model import Actor, Entry, new_id
from pi_memory._entries.review import Outcome, Proposal
from pi_memory._entries.scope import MAIN
from pi_memory._errors import PiMemoryError
from pi_memory._facade import caps, installing, reviewing, trace, transfer, undoing, writing
from pi_memory._facade.core import View
from pi_memory._facade.memory import Match, Memory
from pi_memory._workspace import installation
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.project import Project
from pi_memory._workspace.settings import Settings

if TYPE_CHECKING:
    from pi_memory._facade.status import Status
    from pi_memory._facade.tools import Tools
    from pi_memory._facade.topics import Desk
    from pi_memory._facade.upkeep import Upkeep


class Facade(Memory):
    @classmethod
    def of(cls, view: View) -> Self:
        """One more caller of parts that are already open."""
        facade = cls.__new__(cls)
        facade._view = view
        return facade

    @property
    def folder(self) -> Folder:
        return self._view.core.folder

    @property
    def settings(self) -> Settings:
        return self._view.settings

    @property
    def project(self) -> Project | None:
        return self._view.project

    def notices(self) -> list[str]:
        """What is wrong with the settings, and where entries are that a new remote has left behind."""
        core, former = self._view.core, self.project and self.project.former
        if not former or not core.store.entries([former]):
            return list(self.settings.notices)
        left = (
            "This repo's remote has changed, so it is a new project. To bring the earlier entries along, run"
        )
        return [*self.settings.notices, f"{left} `pi-memory import {core.folder.scope(former)}`."]

    def troubles(self) -> list[str]:
        """What keeps recall from being whole just now."""
        view = self._view
        return [*view.core.store.problems(view.scopes), *filter(None, [view.core.embedder.problem])]

    def init(self, *, project_file: bool = True) -> list[Path]:
        """Create what is missing of the global workspace and this project's. Returns their MEMORY.md."""
        view, core = self._view, self._view.core
        core.folder.create()
        if view.project:
            core.projects.register(view.project)
        scopes = view.scopes[:2] if project_file else (GLOBAL,)
        for scope in scopes:
            core.store.create(scope)
        caps.refresh(view)
        if sys.platform == "darwin":
            from pi_memory._scheduler import sync_quietly

            sync_quietly(core.folder, view.settings, installation.command())
        return [core.folder.scope(scope) / MAIN for scope in scopes]

    def install(self, *, progress: bool) -> list[str]:
        """Returns what to tell the user, as `uninstall` does."""
        self.init(project_file=False)
        return installing.install(self._view, progress)

    def uninstall(self) -> list[str]:
        return installing.uninstall(self._view)

    def find(self, entry_id: str) -> Entry:
        return writing.find(self._view, entry_id)

    def save(
        self, text: str, section: str | None = None, scope: str | None = None, replaces: str | None = None
    ) -> Outcome:
        if replaces is not None:
            return self.change(replaces, text, section=section, scope=scope)
        return writing.save(self._view, [text], section, scope)[0]

    def change(
        self,
        entry_id: str,
        text: str | None = None,
        *,
        section: str | None = None,
        scope: str | None = None,
        done: bool | None = None,
    ) -> Outcome:
        return writing.change(self._view, entry_id, text, section, scope, done)

    def drop(self, entry_id: str) -> Outcome:
        return writing.forget(self._view, entry_id)

    def close_to(self, entry: Entry) -> Entry | None:
        """The live entry that this one may be a correction of."""
        from pi_memory._recall.index import CLOSE

        near = self._view.core.index.neighbours(entry, self._view.scopes, 1)
        return next((other for other, similarity in near if similarity >= CLOSE), None)

    def supersede(self, old: Entry, new: Entry) -> Entry:
        return writing.supersede(self._view, old, new)

    def take_back(self, step: str | None = None) -> undoing.Undone:
        return undoing.undo(self._view, step)

    def matches(self, query: str, limit: int | None, least: float | None, *, wait: bool) -> list[Match]:
        """Unless it is to `wait` for the embedder, it answers inside the budget, by words if it must."""
        return self._rank(query, limit, least, wait=wait)

    def waiting(self) -> list[Proposal]:
        return reviewing.waiting(self._view)

    def decide(self, proposal_id: str, verdict: reviewing.Verdict) -> Proposal:
        return reviewing.decide(self._view, proposal_id, verdict)

    def last_turn(self) -> trace.Trace:
        self._view.core.catch_up()
        if found := trace.last(self._view, self._view.actor.session):
            return found
        raise PiMemoryError("No turn is on record here yet. Give `why` a prompt to try.")

    def trial(self, prompt: str, *, wait: bool) -> trace.Trace:
        """What a prompt would get in a session that has no cap. Nothing is recorded."""
        from pi_memory._facade import preflight

        return preflight.trial(self._view, prompt, self._prepare(wait=wait))

    def reindex_with(self, progress: Callable[[int, int], None]) -> int:
        return self._view.core.index.complete(None, progress)

    def import_(self, path: Path, section: str | None, scope: str | None, dry_run: bool) -> transfer.Imported:
        if transfer.is_sessions(path):
            return transfer.import_sessions(self._view, path, dry_run)
        return transfer.import_file(self._view, path, section, scope, dry_run)

    def status(self) -> "Status":
        from pi_memory._facade.status import status

        return status(self._view)

    @property
    def topics(self) -> "Desk":
        from pi_memory._facade.topics import Desk

        return Desk(self._view)

    def tools(self) -> "Tools":
        """For an agent that is no Pi session, and so has no budget."""
        from pi_memory._facade.tools import Tools

        session = self._view.actor.session or f"mcp-{new_id()}"
        return Tools(replace(self._view, actor=Actor("agent", session)), wait=True)

    def upkeep(self, progress: Callable[[str], None] | None = None) -> "Upkeep":
        from pi_memory._facade.upkeep import Upkeep

        return Upkeep(self._view, progress)
