"""The turn that each session is in: its prompt, and what has been recalled since.

This is kept in memory only. After a restart, the rest of a turn goes on as one without a prompt.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pi_memory._recall.query import Query

_SESSIONS_KEPT = 256


@dataclass
class CurrentTurn:
    """One prompt and the tool calls that follow it. Hold `lock` while choosing entries for a tool call."""

    query: "Query | None" = None
    """The last prompt that said what the work is: "go on" leaves the one before it."""
    recalled_for_prompt: int = 0
    recalled_for_tools: set[str] = field(default_factory=set)
    """The ids of the entries that went into tool results."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def recalled(self) -> int:
        """How many entries the turn has recalled so far."""
        return self.recalled_for_prompt + len(self.recalled_for_tools)


class Turns:
    """The current turns of the latest sessions. Any thread may use it."""

    def __init__(self) -> None:
        self._turns: OrderedDict[str, CurrentTurn] = OrderedDict()
        self._lock = threading.Lock()

    def begin(self, session: str, query: "Query", recalled: int) -> None:
        """A prompt has come, and has recalled this many entries."""
        self._keep(session, CurrentTurn(self.current(session).query if query.filler else query, recalled))

    def current(self, session: str) -> CurrentTurn:
        """The session's turn. Requests that name no session share none."""
        return self._keep(session, None)

    def _keep(self, session: str, new: CurrentTurn | None) -> CurrentTurn:
        with self._lock:
            old = self._turns.pop(session, None)
            turn = new or old or CurrentTurn()
            if session:
                self._turns[session] = turn
            if len(self._turns) > _SESSIONS_KEPT:
                self._turns.popitem(last=False)
            return turn
