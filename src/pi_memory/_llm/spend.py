"""The daily limits, counted in one file for every process of a memory folder."""

from datetime import date

import msgspec

from pi_memory._llm.call import LimitReached
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

_FILE = "spend.json"


class Spend(msgspec.Struct, frozen=True):
    calls: int = 0
    tokens: int = 0


def spent_today(folder: Folder) -> Spend:
    return files.read_state(folder.local / _FILE, dict[date, Spend], {}).get(date.today(), Spend())


def limit_reached(folder: Folder, settings: Settings) -> bool:
    spent = spent_today(folder)
    return spent.calls >= settings.helper_daily_calls or spent.tokens >= settings.helper_daily_tokens


def reserve(folder: Folder, settings: Settings, tokens: int) -> None:
    """Count a call before it is made, so that callers who race cannot all take the last one."""
    with folder.lock("spend"):
        if limit_reached(folder, settings):
            raise LimitReached(
                "The helper model has reached its daily limit. Work waits for tomorrow, "
                "or raise PI_MEMORY_HELPER_DAILY_CALLS and PI_MEMORY_HELPER_DAILY_TOKENS."
            )
        add(folder, 1, tokens)


def add(folder: Folder, calls: int, tokens: int) -> None:
    with folder.lock("spend"):
        spent = spent_today(folder)
        total = Spend(spent.calls + calls, max(spent.tokens + tokens, 0))
        files.write_state(folder.local / _FILE, {date.today(): total})
