"""/memory trust and /memory untrust, the offer of trust at a session's start, and sharing from the menu."""

from pi_memory._actions import team
from pi_memory._entries import team_file
from pi_memory._entries.model import Entry
from pi_memory._recall.render import brief
from pi_memory._services import Caller, Services
from pi_memory._slash.screen import Screen
from pi_memory._wording import team as words
from pi_memory._wording.entries import count

OFFER = "offer"
"""The argument of `/memory trust` with which the extension has the user asked, if they never were."""
_ENTRIES_SHOWN = 5


def trust(screen: Screen, services: Services, caller: Caller, args: str) -> None:
    """/memory trust: show what the team file holds, and ask whether to read it."""
    if args == OFFER and not (screen.dialogs and team.is_undecided(services, caller)):
        return
    if screen.dialogs and not _agrees(screen, services, caller):
        if team.is_undecided(services, caller):
            team.untrust(services, caller)
            screen.say("The team file is not read. /memory trust changes that.")
        return
    caller = team.trust(services, caller)
    used = services.store.count([caller.team_scope])
    screen.say("\n".join([words.trusted(used), *team.team_notices(services, caller)]))


def untrust(screen: Screen, services: Services, caller: Caller, _: str) -> None:
    """/memory untrust: stop reading the team file."""
    team.untrust(services, caller)
    screen.say(words.UNTRUSTED)


def share(screen: Screen, services: Services, caller: Caller, entry: Entry) -> None:
    """Move one entry into the team file."""
    shared = team.share(services, caller, [entry.id])
    screen.say("\n".join([words.shared(shared.outcomes), *shared.warnings]))


def unshare(screen: Screen, services: Services, caller: Caller, entry: Entry) -> None:
    """Move one entry out of it."""
    screen.say(words.unshared(team.unshare(services, caller, [entry.id])))


def _agrees(screen: Screen, services: Services, caller: Caller) -> bool:
    entries = team.preview(services, caller)
    first = [f"- {brief(entry.full_text, 100)}" for entry in entries[:_ENTRIES_SHOWN]]
    about = f"{team_file.PATH} has {count(len(entries), 'entry', 'entries')}."
    caution = "Whoever can commit here writes them. Yes gives them, and later changes, to the model."
    return screen.confirm("Use this repository's team memory?", "\n".join([about, *first, "", caution]))
