"""Have the store look for edits made by hand, on behalf of a request that only reads."""

from collections.abc import Iterable
from contextlib import suppress

from pi_memory._errors import PiMemoryError
from pi_memory._services import Caller, Services
from pi_memory._workspace import files


def look_for_hand_edits(services: Services, scopes: Iterable[str] | None = None, wait: float = 0) -> None:
    """Record hand edits, unless the files of `scopes` are as they were at the last look.

    Never raises, and waits only `wait` seconds for another writer: that one records them itself.
    """
    if not services.folder.local.is_dir():
        return  # reading adds nothing to a folder that has never been used
    if scopes is None or services.store.changed_since_noticed(scopes):
        with services.jobs.attempt("Recording edits made by hand"), suppress(files.Busy):
            services.store.notice_hand_edits(wait)


def take_hand_edit_notices(services: Services, caller: Caller) -> list[str]:
    """What the user has yet to be told of hand edits. A model is told nothing, and leaves it for them."""
    with suppress(PiMemoryError, OSError):  # `status` reports a state database that cannot be used
        return services.store.hand_edits.take_untold() if caller.is_user else []
    return []
