"""The slash commands for topics: /topics and /topics-config."""

from collections.abc import Callable

from pi_memory._actions import topics
from pi_memory._services import Caller, Services
from pi_memory._slash.screen import Screen
from pi_memory._topics.actions import THINKING_LEVELS
from pi_memory._topics.model import STATUSES, Topic
from pi_memory._wording import topics as words
from pi_memory._wording.entries import count

_SETTINGS, _CLEAR = "Settings…", "Clear all topics…"
_CHOICES = {
    "enabled": ["on", "off"],
    "display": ["silent", "debug"],
    "distill": ["on", "off"],
    "thinking": ["default", *THINKING_LEVELS],
    "model": ["default"],
    "fallback": ["default", "none"],
}


def browse(screen: Screen, services: Services, caller: Caller, query: str) -> None:
    """/topics: list the topics that fit the query, and open the one that the user picks."""
    found, active = topics.list_topics(services, caller, query), topics.active(services, caller)

    def label(item: Topic | str) -> str:
        if isinstance(item, str):
            return item
        return ("* " if active and item.id == active.id else "") + words.line(item)

    if not found or not screen.dialogs:
        nothing = "No topic fits that." if query else "No topics yet. They open as you work."
        screen.say("\n".join(map(label, found)) or nothing)
        return
    items: list[Topic | str] = [*found, _SETTINGS, _CLEAR]
    chosen = screen.pick(count(len(found), "topic"), items, label)
    if isinstance(chosen, Topic):
        _open(screen, services, caller, chosen)
    elif chosen == _SETTINGS:
        configure(screen, services, caller, "")
    elif chosen == _CLEAR:
        _clear(screen, services, caller)


def configure(screen: Screen, services: Services, caller: Caller, args: str) -> None:
    """/topics-config: change a topic setting, asking for whatever `args` leaves out."""
    name, _, value = args.partition(" ")
    if name.lower() in ("on", "off"):
        name, value = "enabled", name
    current = topics.configure(services, caller)
    if screen.dialogs and not name:
        name = screen.pick("Topic settings", list(current), lambda key: f"{key}: {current[key]}") or ""
        if not name:
            return
    if screen.dialogs and not value and name in current:
        choices = _CHOICES.get(name, []) + (screen.models() if name in ("model", "fallback") else [])
        title = f"{name} (now {current[name]})"
        if not (value := (screen.pick(title, choices) if choices else screen.ask(title)) or ""):
            return
    screen.say(
        "\n".join(
            words.settings(topics.configure(services, caller, name.lower(), value) if name else current)
        )
    )


def _open(screen: Screen, services: Services, caller: Caller, topic: Topic) -> None:
    """Show one topic, with all that can be done to it."""

    def apply(change: Callable[[Services, Caller, str, str], Topic], value: str | None) -> None:
        if value is not None:
            screen.say(words.details(change(services, caller, topic.id, value), topics.titles(services)))

    def other(title: str, *, linked: bool | None) -> str | None:
        near = topics.list_topics(services, caller, everywhere=bool(linked))
        found = [t for t in near if t.id != topic.id and linked in (None, t.id in topic.links)]
        if not found:
            screen.say("There is no topic to choose.")
        chosen = screen.pick(title, found, words.line)
        return chosen.id if chosen else None

    def retag(services: Services, caller: Caller, id_: str, text: str) -> Topic:
        return topics.set_tags(services, caller, id_, text.replace(",", " ").replace("，", " ").split())

    def delete() -> None:
        if screen.confirm("Delete this topic?", words.line(topic)):
            deleted = topics.delete(services, caller, topic.id)
            screen.say(f"Deleted {words.line(deleted)}\n/memory undo brings it back.")

    actions: dict[str, Callable[[], object]] = {
        "Switch to it": lambda: screen.say(
            f"Switched to {words.line(topics.switch(services, caller, topic.id))}"
        ),
        "Rename": lambda: apply(topics.rename, screen.ask("New title") or None),
        "Set status": lambda: apply(topics.set_status, screen.pick("Status", STATUSES)),
        "Add a decision": lambda: apply(topics.add_decision, screen.ask("Decision") or None),
        "Set outcome": lambda: apply(topics.set_outcome, screen.edit("Outcome", topic.outcome)),
        "Set tags": lambda: apply(retag, screen.edit("Up to 3 tags", " ".join(topic.tags))),
        "Link": lambda: apply(topics.link, other("Link to", linked=False)),
        "Unlink": lambda: apply(topics.unlink, other("Unlink from", linked=True)),
        "Merge into another": lambda: apply(topics.merge, other("Merge into", linked=None)),
        "Delete": delete,
    }
    screen.act(words.details(topic, topics.titles(services)), actions)


def _clear(screen: Screen, services: Services, caller: Caller) -> None:
    total = count(len(topics.list_topics(services, caller, everywhere=True)), "topic")
    if screen.confirm("Clear all topics?", f"That deletes {total}, of every project.") and screen.confirm(
        "Really clear all topics?", "The settings stay."
    ):
        screen.say(
            f"Deleted {count(topics.clear(services, caller), 'topic')}. /memory undo brings them back."
        )
