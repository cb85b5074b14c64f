"""/memory log, which lists and searches past work."""

from pi_memory._actions.log import log
from pi_memory._services import Caller, Services
from pi_memory._slash.screen import Screen
from pi_memory._wording.log import listing

_SHOWN = 10


def show_log(screen: Screen, services: Services, caller: Caller, query: str) -> None:
    """Show the project's latest work, or that which holds the words."""
    found = log(services, caller, query, limit=_SHOWN)
    more = ["There is more: add words, or run `pi-memory log`."] if found.has_more else []
    screen.say("\n\n".join([listing(found, query), *found.problems, *more]))
