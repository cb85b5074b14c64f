"""The verbs that list and edit topics. An id may be shortened while it is unique.

The user may name any project's topic; a model only those of its own project.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pi_memory._actions.why import last_session
from pi_memory._services import Caller, Services
from pi_memory._topics import actions, browse
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.model import Topic, now_ms


def list_topics(
    services: Services, caller: Caller, query: str = "", *, everywhere: bool = False
) -> list[Topic]:
    """The topics that fit `query` (words, or tag:x): open ones first, then the newest."""
    everywhere = everywhere and caller.is_user
    return browse.listed(_ledger(services).topics(), caller.project, query, everywhere=everywhere)


def find(services: Services, caller: Caller, topic_id: str) -> Topic:
    """The topic with this id, or with the only id that begins so."""
    return browse.find(
        {topic.id: topic for topic in list_topics(services, caller, everywhere=True)}, topic_id
    )


def titles(services: Services) -> Mapping[str, str]:
    """Every topic's title by its id, to show links and lineage with."""
    return {id_: topic.title for id_, topic in _ledger(services).topics().items()}


def active(services: Services, caller: Caller) -> Topic | None:
    """The topic that the caller's session is on."""
    return services.topics.active(caller.session)


def switch(services: Services, caller: Caller, topic_id: str) -> Topic:
    """Make it the topic that "continue" resumes, and that of this session or else of the project's last."""
    topic = find(services, caller, topic_id)
    with services.ledger.editing(caller.actor, "switch") as draft:
        topic = replace(browse.find(draft.topics, topic.id), last_updated=now_ms())
        draft.topics[topic.id] = topic
    if session := caller.session or last_session(services, caller):
        services.topics.switch(session, topic.id)
    return topic


def rename(services: Services, caller: Caller, topic_id: str, title: str) -> Topic:
    """Give it a new title. A model cannot change one that the user chose."""
    return actions.rename(services.ledger, caller.actor, find(services, caller, topic_id).id, title)


def set_status(services: Services, caller: Caller, topic_id: str, status: str) -> Topic:
    """Make it in_progress, blocked, done or dropped."""
    return actions.set_status(services.ledger, caller.actor, find(services, caller, topic_id).id, status)


def add_decision(services: Services, caller: Caller, topic_id: str, text: str) -> Topic:
    """Add a decision, which the topic's card will carry."""
    return actions.add_decision(services.ledger, caller.actor, find(services, caller, topic_id).id, text)


def set_outcome(services: Services, caller: Caller, topic_id: str, text: str) -> Topic:
    """Say how the work ended. An empty text clears the outcome."""
    return actions.set_outcome(services.ledger, caller.actor, find(services, caller, topic_id).id, text)


def set_tags(services: Services, caller: Caller, topic_id: str, tags: Sequence[str]) -> Topic:
    """Replace its tags, of which it may have three."""
    return actions.set_tags(services.ledger, caller.actor, find(services, caller, topic_id).id, tags)


def link(services: Services, caller: Caller, topic_id: str, other_id: str) -> Topic:
    """Link two topics both ways, and return the first."""
    return actions.link(services.ledger, caller.actor, *_whole_ids(services, caller, topic_id, other_id))


def unlink(services: Services, caller: Caller, topic_id: str, other_id: str) -> Topic:
    """Remove the link between two topics, and return the first."""
    return actions.unlink(services.ledger, caller.actor, *_whole_ids(services, caller, topic_id, other_id))


def merge(services: Services, caller: Caller, topic_id: str, into_id: str) -> Topic:
    """Fold the first topic into the second, and return the second."""
    return actions.merge(services.ledger, caller.actor, *_whole_ids(services, caller, topic_id, into_id))


def delete(services: Services, caller: Caller, topic_id: str) -> Topic:
    """Delete a topic and every reference to it. Only the user can."""
    caller.require_user("delete a topic")
    return actions.delete(_ledger(services), caller.actor, topic_id)


def clear(services: Services, caller: Caller) -> int:
    """Delete the topics of every project, and return how many there were. Only the user can."""
    caller.require_user("clear the topics")
    return actions.clear(_ledger(services), caller.actor)


def configure(services: Services, caller: Caller, name: str | None = None, value: str = "") -> dict[str, str]:
    """Return the topic settings, after changing the one that is named. Only the user can change one."""
    if not name:
        return actions.settings(_ledger(services).config())
    caller.require_user("change how topics are tracked")
    return actions.settings(actions.configure(_ledger(services), caller.actor, name, value))


def _ledger(services: Services) -> Ledger:
    services.flush_topics()
    return services.ledger


def _whole_ids(services: Services, caller: Caller, first: str, second: str) -> tuple[str, str]:
    return find(services, caller, first).id, find(services, caller, second).id
