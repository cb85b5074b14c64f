"""The slash commands for entries: /remember, /forget and /memory."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from pi_memory._actions import entries, recall, undo, upkeep, why
from pi_memory._actions.purge import purge
from pi_memory._entries.model import SECTIONS, Entry, section_named
from pi_memory._entries.review import Outcome
from pi_memory._errors import PiMemoryError
from pi_memory._recall.render import brief
from pi_memory._services import Caller, Services
from pi_memory._slash import team
from pi_memory._slash.help import menu_label, show_help
from pi_memory._slash.log import show_log
from pi_memory._slash.review import review_waiting, show_new
from pi_memory._slash.screen import Screen
from pi_memory._slash.viewer import open_viewer
from pi_memory._wording import changes as change_words
from pi_memory._wording import entries as words
from pi_memory._wording import reports

_FOUND = 10
_HISTORY_SHOWN = 30
_LABEL_CHARS = 90
_LABELLED = re.compile(r"([\w-]{1,20})(?::(?!\S)|：)\s*(.*)", re.S)
_FIRST_WORD = re.compile(r"(\S*)\s*(.*)", re.S)


def remember(screen: Screen, services: Services, caller: Caller, args: str) -> None:
    """/remember: save a fact, then offer to let it replace an entry that is very like it."""
    section = scope = None
    while True:
        word, rest = _split_first_word(args)
        labelled = _LABELLED.match(args)
        # "Convention over configuration" begins with a word of the fact, and not with a section.
        if not section and word == word.lower() and section_named(word):
            section = word
        elif not section and labelled and section_named(labelled[1]):
            section, rest = labelled[1], labelled[2]
        elif not scope and word.lower() in ("--global", "--project"):
            scope = word[2:].lower()
        else:
            break
        args = rest
    if not args:
        screen.say("Usage: /remember [preferences|conventions|findings|todos] [--global|--project] text")
        return
    # Saved before any question, so that a closed terminal loses nothing.
    result = entries.remember(services, caller, args, section=section, scope=scope)
    screen.say(words.outcome(result) + ("\n/memory undo takes it back." if result.status == "saved" else ""))
    new = result.entry
    if (
        result.status != "saved"
        or not screen.dialogs
        or not (old := recall.find_close_entry(services, caller, new))
    ):
        return
    both = f"Earlier: {brief(old.full_text, 400)}\nNew: {brief(new.text, 400)}\n\nNo keeps both."
    if screen.confirm("Replace a close entry?", both):
        screen.say(f"Replaced: {words.line(entries.supersede(services, caller, old, new), 200)}")


def forget(screen: Screen, services: Services, caller: Caller, args: str) -> None:
    """/forget: remove the entry with this id, or one that the user picks from a search."""
    word, rest = _split_first_word(args)
    erase, query = (True, rest) if word == "--purge" else (False, args)
    if not query:
        screen.say("Usage: /forget [--purge] words, or an id")
        return
    entry = None
    if re.fullmatch(r"[0-9a-f]{6,12}", query):
        with suppress(PiMemoryError):
            entry = entries.find(services, caller, query)
    if entry := entry or _pick(screen, "Forget which entry?", _search(services, caller, query)):
        _forget(screen, services, caller, entry, erase=erase)


def menu(screen: Screen, services: Services, caller: Caller, args: str) -> None:
    """/memory: run the action that the first word names, or else search for the words."""
    actions: dict[str, Callable[[Screen, Services, Caller, str], None]] = {
        "browse": _browse,
        "search": _find,
        "ui": open_viewer,
        "log": show_log,
        "new": show_new,
        "review": partial(review_waiting, open_entry=_open),
        "undo": _undo,
        "history": _history,
        "why": _why,
        "trust": team.trust,
        "untrust": team.untrust,
        "sync": _sync,
        "help": show_help,
    }
    word, rest = _split_first_word(args)
    if not args and screen.dialogs:
        word = screen.pick("Memory", list(actions), menu_label) or ""
        if not word:
            return
    if action := actions.get("help" if word in ("--help", "-h", "?") else word.lower() or "browse"):
        action(screen, services, caller, rest)
    else:
        _find(screen, services, caller, args)


def _split_first_word(args: str) -> tuple[str, str]:
    match = _FIRST_WORD.match(args)
    return (match[1], match[2]) if match else ("", "")


def _search(services: Services, caller: Caller, query: str) -> list[Entry]:
    return [match.entry for match in recall.search(services, caller, query, limit=_FOUND, wait=False)]


def _pick(screen: Screen, title: str, found: Sequence[Entry]) -> Entry | None:
    """Have the user choose an entry. Without dialogs, only list them."""
    label = partial(words.line, chars=_LABEL_CHARS)
    if found and screen.dialogs:
        return screen.pick(title, found, label)
    screen.say("\n".join(map(label, found)) or "No entries found.")
    return None


def _browse(screen: Screen, services: Services, caller: Caller, _: str) -> None:
    newest = sorted(entries.list_entries(services, caller), key=lambda entry: entry.timestamp)[::-1]
    if entry := _pick(screen, f"{words.count(len(newest), 'entry', 'entries')}, newest first", newest):
        _open(screen, services, caller, entry)


def _find(screen: Screen, services: Services, caller: Caller, query: str) -> None:
    query = query or screen.ask("Search memory for")
    if query and (
        entry := _pick(screen, f"Nearest to: {brief(query, 60)}", _search(services, caller, query))
    ):
        _open(screen, services, caller, entry)


def _open(screen: Screen, services: Services, caller: Caller, entry: Entry) -> None:
    """Show one entry, with all that can be done to it."""

    def report(outcome: Outcome) -> None:
        screen.say(words.outcome(outcome, "Changed"))

    def edit() -> None:
        if (text := screen.edit("Edit the entry", entry.text)) is not None:
            report(entries.edit(services, caller, entry.id, text))

    def move() -> None:
        if section := screen.pick("Move to", [name for name in SECTIONS if name != entry.section]):
            report(entries.edit(services, caller, entry.id, section=section))

    def tick() -> None:
        report(entries.edit(services, caller, entry.id, done=not entry.done))

    def rescope() -> None:
        report(entries.edit(services, caller, entry.id, scope="global" if entry.project_id else "project"))

    actions: dict[str, Callable[[], object]] = {"Edit": edit}
    if entry.section == "Todos" or entry.done:
        actions["Reopen" if entry.done else "Tick off"] = tick
    actions["Move to another section"] = move
    if entry.team:
        actions["Take out of the team file"] = partial(team.unshare, screen, services, caller, entry)
    else:
        actions["Make global" if entry.project_id else "Move to this project"] = rescope
    if caller.project and not entry.team:
        actions["Share with the team"] = partial(team.share, screen, services, caller, entry)
    actions["History"] = partial(_history, screen, services, caller, entry.id)
    actions["Hide for me" if entry.team else "Forget"] = partial(
        _forget, screen, services, caller, entry, erase=False
    )
    if not entry.team:
        actions["Erase for good"] = partial(_forget, screen, services, caller, entry, erase=True)
    screen.act(words.details(entry), actions)


def _forget(screen: Screen, services: Services, caller: Caller, entry: Entry, *, erase: bool) -> None:
    shown = words.line(entry, 400)
    if erase:
        if not screen.dialogs or screen.confirm_for_good("Erase this entry? That cannot be undone.", shown):
            screen.say(words.purged(purge(services, caller, entry.id)))
        return
    question = "Hide this team entry for yourself?" if entry.team else "Forget this entry?"
    if not screen.dialogs or screen.confirm(question, shown):
        outcome = entries.forget(services, caller, entry.id)
        screen.say(f"{words.outcome(outcome)}\n/memory undo brings it back.")


def _undo(screen: Screen, services: Services, caller: Caller, step: str) -> None:
    if screen.dialogs:
        changes = undo.preview(services, caller, step or None)
        if not screen.confirm("Take this back?", change_words.to_undo(changes)):
            return
        step = changes[0].step  # the one that was shown, even if another has been made since
    screen.say(change_words.undone(undo.undo(services, caller, step or None)))


def _history(screen: Screen, services: Services, caller: Caller, id_: str) -> None:
    changes = undo.history(services, caller, id_ or None, latest=_HISTORY_SHOWN)
    screen.say(change_words.history(changes[-_HISTORY_SHOWN:]))


def _sync(screen: Screen, services: Services, caller: Caller, _: str) -> None:
    screen.say(reports.sync(upkeep.sync(services, caller)))


def _why(screen: Screen, services: Services, caller: Caller, prompt: str) -> None:
    screen.say(reports.trace(why.why(services, caller, prompt or None, wait=False)))
