"""Local, long-term memory for the Pi coding agent. Only the names in `__all__` are public."""

from pi_memory._entries.history import Change
from pi_memory._entries.model import Entry
from pi_memory._errors import PiMemoryError
from pi_memory._memory import Match, Memory
from pi_memory._version import __version__

__all__ = ["Change", "Entry", "Match", "Memory", "PiMemoryError", "__version__"]
