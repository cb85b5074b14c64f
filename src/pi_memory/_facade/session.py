"""`Session`: the events in the life of one agent session."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pi_memory._errors import PiMemoryError
from pi_memory._facade import caps
from pi_memory._facade.core import View
from pi_memory._facade.facade import Facade
from pi_memory._recall.cap import Cap
from pi_memory._recall.render import brief
from pi_memory._workspace import installation

if TYPE_CHECKING:
    from pi_memory._llm import Bridge


class Greeting(NamedTuple):
    news: str
    notices: list[str]
    status: str


@dataclass(frozen=True)
class Session:
    view: View
    file: str = ""
    model: str = ""
    cwd: str = ""
    subagent: bool = False
    bridge: "Bridge | None" = None

    def start(self) -> None:
        self.view.core.later(partial(Facade.of(self.view).init, project_file=False))
        if not self.subagent:
            self.view.core.index.warm(self.view.scopes)
            self.view.core.later(lambda: self.view.core.topics.warm(self.view.project))

    def greeting(self, *, seen: bool) -> Greeting:
        """News is told once, so it is kept for a session whose user will have `seen` it."""
        view = self.view
        news = view.core.learner.news(view.project) if seen and not self.subagent else ""
        return Greeting(news, installation.originals(view.settings.pi_dir), self.status_line())

    def status_line(self) -> str:
        with suppress(PiMemoryError, OSError):  # preflight reports a ledger that cannot be read
            if not self.subagent and (topic := self.view.core.topics.active(self.view.actor.session)):
                return f"topic: {brief(topic.title, 48)}"
        return ""

    def cap(self) -> Cap:
        return caps.render(self.view, subagent=self.subagent)

    def settle(self, prompt: str, reply: str) -> None:
        """The agent has answered."""
        from pi_memory._facade.preflight import spoken

        view, core = self.view, self.view.core
        self.enqueue("settled")
        if self.subagent:
            return
        core.later(self._keep_current)
        if job := core.topics.settle(view.actor.session, view.project, spoken(prompt), reply):
            core.aside(partial(core.topics.refine, job, view.settings, self.model, self.bridge))

    def ingest(self, compaction: str, export: str) -> None:
        view, core = self.view, self.view.core

        def learn() -> None:
            core.learner.ingest(
                export, compaction, view.actor.session, view.project, view.settings, self.subagent
            )
            caps.refresh(view, everywhere=True)

        core.later(learn)

    def enqueue(self, reason: str) -> None:
        """Have the session drained. One that has written no file has nothing to learn from."""
        if self.file:
            self.view.core.logged(partial(self._enqueue, reason))

    def _enqueue(self, reason: str) -> None:
        from pi_memory._learning import Queued

        settings = self.view.settings
        queued = Queued(
            self.file,
            reason,
            self.subagent,
            model=self.model or None,
            helper=settings.helper_model,
            cwd=self.cwd or None,
            review=settings.review,
            scope=settings.scope,
        )
        if os.path.exists(self.file):
            self.view.core.learner.enqueue(queued)

    def _keep_current(self) -> None:
        if self.view.project:
            self.view.core.projects.register(self.view.project)
        caps.refresh(self.view)
