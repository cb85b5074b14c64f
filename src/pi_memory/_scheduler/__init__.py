"""Have the system's scheduler run `maintenance` once a day."""

from pi_memory._scheduler.schedule import remove, sync, sync_quietly

__all__ = ["remove", "sync", "sync_quietly"]
