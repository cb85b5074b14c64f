"""The ledger with its writes put off: an edit is seen at once, and saved by a background job."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait

from pi_memory._entries.model import Actor
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.model import Topic
from pi_memory._workspace.jobs import Jobs

Edit = Callable[[dict[str, Topic]], None]
"""It is applied to whatever the ledger holds by then, and doing it twice must be the same as once."""


class PendingEdits:
    """The tracker's edits that the ledger's file does not hold yet, so that no prompt waits for its lock."""

    def __init__(self, ledger: Ledger, jobs: Jobs) -> None:
        self._ledger, self._jobs = ledger, jobs
        self._lock = threading.Lock()
        self._edits: tuple[Edit, ...] = ()
        self._last_save: list[Future[object]] = []
        self._seen: tuple[Mapping[str, Topic], tuple[Edit, ...], dict[str, Topic]] = {}, (), {}

    def topics(self) -> Mapping[str, Topic]:
        """Every topic with the edits applied: the same object until something changes."""
        with self._lock:
            saved = self._ledger.topics()
            if not self._edits:
                return saved
            if self._seen[0] is not saved or self._seen[1] is not self._edits:
                topics = dict(saved)
                for edit in self._edits:
                    edit(topics)
                self._seen = saved, self._edits, topics
            return self._seen[2]

    def add(self, actor: Actor, why: str, edit: Edit) -> None:
        """Apply an edit now, and have it saved as one step of history."""

        def save() -> None:
            try:
                with self._ledger.editing(actor, why) as draft:
                    edit(draft.topics)
            finally:
                with self._lock:
                    self._edits = self._edits[1:]

        with self._lock:
            self._edits += (edit,)
            self._last_save = [self._jobs.run_in_order("Saving a topic", save)]

    def wait_until_saved(self) -> None:
        """Return once the file holds every edit so far."""
        wait(self._last_save)
