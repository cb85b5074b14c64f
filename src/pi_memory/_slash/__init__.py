"""Pi's slash commands. They run in the sidecar, and draw through the extension."""

from pi_memory._actions import auto_sync
from pi_memory._actions.switch import why_off
from pi_memory._errors import PiMemoryError
from pi_memory._services import Caller, Services
from pi_memory._slash import entries, topics
from pi_memory._slash.screen import CallExtension, Screen
from pi_memory._slash.status import StatusWidget


class SlashCommands:
    """The slash commands of one session. It owns the state of their widget."""

    def __init__(self, call: CallExtension) -> None:
        self._call = call
        self._commands = {
            "remember": entries.remember,
            "forget": entries.forget,
            "memory": entries.menu,
            "memory-status": StatusWidget().run,
            "topics": topics.browse,
            "topics-config": topics.configure,
        }

    def run(self, services: Services, caller: Caller, name: str, args: str, *, dialogs: bool) -> None:
        """Run `/name args`. Raises `PiMemoryError`, which the extension shows."""
        if name not in self._commands:
            raise PiMemoryError(f"/{name[:40]} needs a newer pi-memory. Run `pi-memory stop`, and try again.")
        if (reason := why_off(services, caller)) and (name == "remember" or caller.settings.blocked):
            raise PiMemoryError(reason)
        self._commands[name](Screen(self._call, dialogs), services, caller, args.strip())
        auto_sync.after_changes(services, caller)
