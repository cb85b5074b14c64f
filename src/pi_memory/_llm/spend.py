"""The helper model's daily limits, counted in one place for every process of a memory folder."""

from datetime import date, timedelta

import msgspec

from pi_memory._errors import HelperError
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import Records, State

_DAYS_KEPT = 400


class LimitReached(HelperError):
    """Today's calls or tokens are spent."""

    def __init__(self) -> None:
        super().__init__(
            "The helper model has reached its daily limit, so its work waits for tomorrow. "
            "To go on today, raise PI_MEMORY_HELPER_DAILY_CALLS or PI_MEMORY_HELPER_DAILY_TOKENS."
        )


class Spend(msgspec.Struct, frozen=True):
    """One day's use of the helper model. Failed calls count."""

    calls: int = 0
    tokens: int = 0


def spent_today(state: State) -> Spend:
    """What has been spent since local midnight."""
    return _days(state).get(str(date.today())) or Spend()


def spent_by_day(state: State, days: int) -> dict[date, Spend]:
    """The spend of each of the last so many days, ending with today."""
    kept, today = _days(state).all(), date.today()
    wanted = (today - timedelta(days=back) for back in reversed(range(days)))
    return {day: kept.get(str(day), Spend()) for day in wanted}


def limit_reached(state: State, settings: Settings) -> bool:
    """Whether either of the daily limits in these settings is used up."""
    spent = spent_today(state)
    return spent.calls >= settings.helper_daily_calls or spent.tokens >= settings.helper_daily_tokens


def reserve(state: State, settings: Settings, tokens: int) -> None:
    """Count a call before it is made, so that racing callers cannot all take the last one.

    Raises `LimitReached`.
    """
    with state.transaction():
        if limit_reached(state, settings):
            raise LimitReached
        add(state, 1, tokens)


def add(state: State, calls: int, tokens: int, day: date | None = None) -> None:
    """Add to a day's spend, or today's. `tokens` is negative where a call took fewer than were reserved."""
    with state.transaction():
        spent = _days(state).get(key := str(day or date.today())) or Spend()
        _days(state).put(key, Spend(spent.calls + calls, max(spent.tokens + tokens, 0)))


def _days(state: State) -> Records[Spend]:
    return state.records("spend", Spend, keep=_DAYS_KEPT)
