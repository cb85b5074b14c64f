"""One memory on several machines: git carries the files, and entries and topics merge by id."""

from pi_memory._sync.git import Unreachable
from pi_memory._sync.run import SyncReport, join, sync
from pi_memory._sync.setup import SyncState, is_set_up, seconds_since_sync, state

__all__ = [
    "SyncReport",
    "SyncState",
    "Unreachable",
    "is_set_up",
    "join",
    "seconds_since_sync",
    "state",
    "sync",
]
