"""What a caller is warned of with every answer, for as long as it holds."""

from pi_memory._actions.adopt import left_behind
from pi_memory._actions.team import team_notices
from pi_memory._services import Caller, Services


def standing_notices(services: Services, caller: Caller) -> list[str]:
    """Faults in the caller's settings or team file, and entries that the project may have left behind."""
    offers = [other.offer for other in left_behind(services, caller.project)]
    return [
        *caller.settings.notices,
        *embedder_mismatch(services, caller),
        *offers,
        *team_notices(services, caller),
    ]


def embedder_mismatch(services: Services, caller: Caller) -> list[str]:
    """A notice if the caller's settings ask for another embedder than the one that serves all callers."""
    wanted, used = caller.settings.embedder_name, services.settings.embedder_name
    if wanted == used:
        return []
    return [f"The settings ask for the embedder {wanted}, and {used} is in use. Run `pi-memory reindex`."]
