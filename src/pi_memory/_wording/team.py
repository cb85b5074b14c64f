"""Team memory in words."""

from collections.abc import Sequence

from pi_memory._entries import team_file
from pi_memory._entries.model import Entry
from pi_memory._entries.review import Outcome
from pi_memory._wording.entries import count, line, masking
from pi_memory._workspace.folder import TEAM_FOLDER

UNTRUSTED = f"{team_file.PATH} is no longer read. `pi-memory trust` starts again."


def trusted(entries: int) -> str:
    """The confirmation of `trust`."""
    return f"{team_file.PATH} is read from now on: {count(entries, 'entry', 'entries')} in use."


def shared(outcomes: Sequence[Outcome]) -> str:
    """Each entry whole, as the team will read it."""
    lines = [
        f"{'Shared' if each.status == 'saved' else 'Already shared'}: {line(each.entry)}{masking(each)}"
        for each in outcomes
    ]
    return "\n".join([*lines, f"Commit {TEAM_FOLDER}/ to pass that on."])


def unshared(entries: Sequence[Entry]) -> str:
    """The confirmation of `unshare`."""
    lines = [f"Yours alone again: {line(entry, 200)}" for entry in entries]
    return "\n".join([*lines, f"Commit {TEAM_FOLDER}/ to take that from the team. Git's history keeps it."])
