"""What a caller is warned of with every answer, for as long as it holds."""

from pi_memory._services import Caller, Services


def standing_notices(services: Services, caller: Caller) -> list[str]:
    """Faults in the caller's settings, and entries that a change of the repo's remote has left behind."""
    notices = [*caller.settings.notices, *embedder_mismatch(services, caller)]
    if (former := caller.project and caller.project.former) and services.store.entries([former]):
        notices.append(
            "This repo's remote has changed, so it is a new project. To bring the earlier entries along, "
            f"run `pi-memory import {services.folder.scope(former)}`."
        )
    return notices


def embedder_mismatch(services: Services, caller: Caller) -> list[str]:
    """A notice if the caller's settings ask for another embedder than the one that serves all callers."""
    wanted, used = caller.settings.embedder_name, services.settings.embedder_name
    if wanted == used:
        return []
    return [f"The settings ask for the embedder {wanted}, and {used} is in use. Run `pi-memory reindex`."]
