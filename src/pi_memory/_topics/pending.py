"""The ledger with its writes put off: an edit is seen at once, and saved by a background thread."""

import threading
from collections.abc import Callable, Mapping

from pi_memory._entries.model import Actor
from pi_memory._errors import describe
from pi_memory._topics.deferred import Deferred
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.model import Topic
from pi_memory._workspace.jobs import Jobs

_JOB = "Saving a topic"
Edit = Callable[[dict[str, Topic]], None]
"""It is applied to whatever the ledger holds by then, and doing it twice must be the same as once."""


class Pending:
    def __init__(self, ledger: Ledger, writer: Deferred, log: Callable[[str], None], jobs: Jobs) -> None:
        self._ledger, self._writer, self._log, self._jobs = ledger, writer, log, jobs
        self._guard = threading.Lock()
        self._edits: tuple[Edit, ...] = ()
        self._seen: tuple[Mapping[str, Topic], tuple[Edit, ...], dict[str, Topic]] = {}, (), {}

    def topics(self) -> Mapping[str, Topic]:
        """The same object until something changes."""
        with self._guard:
            saved = self._ledger.topics()
            if not self._edits:
                return saved
            if self._seen[0] is not saved or self._seen[1] is not self._edits:
                topics = dict(saved)
                for edit in self._edits:
                    edit(topics)
                self._seen = saved, self._edits, topics
            return self._seen[2]

    def edit(self, actor: Actor, why: str, edit: Edit) -> None:
        with self._guard:
            self._writer.do(lambda: self._save(actor, why, edit))
            self._edits += (edit,)

    def _save(self, actor: Actor, why: str, edit: Edit) -> None:
        try:
            with self._ledger.editing(actor, why) as draft:
                edit(draft.topics)
            self._jobs.record_success(_JOB)
        except Exception as error:
            self._jobs.record_failure(_JOB, "", error)
            self._log(f"ERROR: {why} was not saved: {describe(error)}")
        finally:
            with self._guard:
                self._edits = self._edits[1:]
