"""The Health page: what is wrong and its cure, the agents, sync, and what the helper model has spent."""

from pi_memory._actions import status, upkeep
from pi_memory._web.request import PageRequest, Shown
from pi_memory._wording import reports

_DAYS_PLOTTED = 30


def show(request: PageRequest) -> Shown:
    """All that `status` knows, and a month of spend."""
    spend = status.helper_spend(request.services, _DAYS_PLOTTED)
    state = status.status(request.services, request.caller)
    return {
        "state": state,
        "problems": list(filter(None, [state.off, *state.problems])),
        "spend": spend,
        "top": _round_up(max(day.tokens for day in spend.values())),
    }


def sync(request: PageRequest) -> str:
    """Sync now."""
    return reports.sync(upkeep.sync(request.services, request.caller, unattended=True))


def _round_up(tokens: int) -> int:
    """The top of the plot's axis."""
    step = int(10 ** max(len(str(tokens)) - 1, 2))
    return (tokens // step + 1) * step
