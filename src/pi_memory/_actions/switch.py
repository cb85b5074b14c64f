"""The verbs `off` and `on`, and the one test of whether memory is off for a caller."""

from pathlib import Path

from pi_memory._errors import PiMemoryError
from pi_memory._services import Caller, Services
from pi_memory._workspace import files


def off(services: Services, caller: Caller) -> None:
    """Switch memory off for this project, on this machine. Only the user can."""
    caller.require_user("switch memory off")
    services.folder.create()
    if caller.project:
        services.projects.register(caller.project)  # so that the extension can tell without the sidecar
    files.write(_markers(services, caller)[0], "")


def on(services: Services, caller: Caller) -> None:
    """Undo `off`. Only the user can."""
    caller.require_user("switch memory on")
    if caller.project and services.projects.is_switched_off(caller.project):
        services.projects.register(caller.project)  # which makes an earlier remote's switch its own
    for marker in _markers(services, caller):
        marker.unlink(missing_ok=True)


def why_off(services: Services, caller: Caller) -> str:
    """Why this caller is given nothing and leaves nothing, with the way back. Empty while memory is on."""
    if caller.settings.blocked:
        return caller.settings.blocked
    if services.projects.is_switched_off(caller.project):
        return "Memory is off for this project. `pi-memory on` switches it on."
    if caller.settings.off:
        if caller.actor.client:
            return "Memory is off for this session, by PI_MEMORY_OFF."
        return "Memory is off for this session, by /memory off or PI_MEMORY_OFF. /memory on switches it on."
    return ""


def require_usable(services: Services, caller: Caller) -> None:
    """Raise `PiMemoryError` if the settings cannot be read, or if a model asks while memory is off.

    The user's own commands work while it is off.
    """
    if reason := caller.settings.blocked if caller.is_user else why_off(services, caller):
        raise PiMemoryError(reason)


def _markers(services: Services, caller: Caller) -> list[Path]:
    return [services.folder.off_marker(scope) for scope in caller.own_scopes]
