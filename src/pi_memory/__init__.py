"""Local, long-term memory for the Pi coding agent. Only the names in `__all__` are public."""

from pi_memory._version import __version__

TYPE_CHECKING = False  # a hook has no time to import `typing`, let alone the rest
if TYPE_CHECKING:
    from pi_memory._entries.history import Change
    from pi_memory._entries.model import Entry
    from pi_memory._errors import PiMemoryError
    from pi_memory._memory import Match, Memory

__all__ = ["Change", "Entry", "Match", "Memory", "PiMemoryError", "__version__"]

_MODULES = {
    "Change": "_entries.history",
    "Entry": "_entries.model",
    "PiMemoryError": "_errors",
    "Match": "_memory",
    "Memory": "_memory",
}


def __getattr__(name: str) -> object:
    """Import a public name when it is first used."""
    from importlib import import_module

    if name not in _MODULES:
        raise AttributeError(f"module 'pi_memory' has no attribute {name!r}")
    return getattr(import_module(f"pi_memory.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
