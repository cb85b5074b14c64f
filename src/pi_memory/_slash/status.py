"""/memory-status, which shows the state of memory in a widget above the editor."""

from pi_memory._actions.status import status
from pi_memory._errors import PiMemoryError
from pi_memory._services import Caller, Services
from pi_memory._slash.screen import Screen
from pi_memory._wording import reports

_WORDS = {
    "refresh": "refresh reload",
    "expand": "expand open show",
    "collapse": "collapse fold min",
    "hide": "hide close off dismiss",
}
_ACTIONS = {word: action for action, words in _WORDS.items() for word in words.split()}


class StatusWidget:
    """One session's widget. It remembers whether it is hidden, collapsed or expanded."""

    def __init__(self) -> None:
        self._state = "hide"

    def run(self, screen: Screen, services: Services, caller: Caller, args: str) -> None:
        """Do what `args` names. Without any, switch between expanded and collapsed."""
        if args and args.lower() not in _ACTIONS:
            raise PiMemoryError(f"Usage: /memory-status [{'|'.join(_WORDS)}]")
        action = _ACTIONS.get(args.lower()) or ("collapse" if self._state == "expand" else "expand")
        if action == "refresh":
            action = "collapse" if self._state == "collapse" else "expand"
        self._state = action
        if action == "hide":
            return screen.widget(None)
        state = status(services, caller)
        whole = [reports.verdict(state), *reports.status(state)]
        screen.widget(whole if action == "expand" else [reports.summary(state)])
        if state.problems and action == "expand":
            screen.say("\n".join(state.problems), "warning")
        if state.notes and action == "expand":
            screen.say("\n".join(state.notes))
        return None
