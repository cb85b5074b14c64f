"""The plain rules that give a prompt its topic at once.

A session stays on its topic unless the user says otherwise. Likeness to another topic never moves a turn,
because on real conversations that is wrong nine times in ten. It only recalls that topic's card.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pi_memory._recall.query import Query
from pi_memory._topics import matching, phrases
from pi_memory._topics.matching import TopicIndex
from pi_memory._topics.model import Topic, now_ms
from pi_memory._topics.sessions import SessionTopics
from pi_memory._workspace.project import Project

FOLLOWS_ON = ("stay", "hot", "continue", "unsure", "closing")
"""The rules by which a turn merely stays where the one before it was."""
_LEAST_TERMS_TO_RECALL = 3


class Choice(NamedTuple):
    """A prompt's topic, and the rule that chose it."""

    topic: Topic | None
    how: str
    """off, greeting, continue, named, closing, switched, new, hot, stay, unsure or none."""
    score: float = 1.0
    related: Topic | None = None
    """Other work that looks alike. Nothing is filed under it."""

    @property
    def gives_card(self) -> bool:
        """A new topic has nothing to tell, and an "unsure" prompt went back to something unknown."""
        return self.how not in ("new", "unsure")


def choose(
    prompt: Query,
    session: SessionTopics,
    topics: Mapping[str, Topic],
    index: TopicIndex,
    project: Project | None,
    threshold: float,
) -> Choice:
    """Apply the first rule that fits. For "new" there is no topic yet: the caller opens it."""
    text, active = prompt.text, topics.get(session.active)
    if phrases.is_greeting(text):
        return Choice(None, "greeting")
    if phrases.says_continue(text):
        return Choice(active or _latest_open(index, project), "continue")

    name = phrases.way_back(text)
    named = None
    if name is not None:
        named = index.named(name, session.trail) if name else _previous(session, topics, index, project)
    is_a_step = name and active and active.is_open and phrases.may_name_a_step(text)
    if named and (named.id in session.trail or not is_a_step):
        return Choice(named, "named")

    terms = matching.terms_of(prompt.gist)
    if not active:
        return Choice(None, "none") if prompt.filler else _new(terms, session, index, threshold)
    if phrases.closes_topic(text):
        return Choice(active, "closing")
    if phrases.announces_change(text):
        return _new(terms, session, index, threshold)
    if active.id == session.picked and not session.run:
        return Choice(active, "switched")

    score = matching.hot_score(terms, active, project)
    if score >= threshold:
        return Choice(active, "hot" if active.status == "in_progress" else "stay", score)
    if not active.is_open and not (prompt.filler or prompt.terse):
        return _new(terms, session, index, threshold)
    unknown_name = name and matching.terms_of(name).isdisjoint(_terms_known_of(active, session))
    related = named if named and named.id not in session.recalled else None
    related = related or _related(terms, session, index, threshold)
    return Choice(active, "unsure" if unknown_name else "stay", score, related)


def _new(terms: matching.Terms, session: SessionTopics, index: TopicIndex, threshold: float) -> Choice:
    return Choice(None, "new", related=_related(terms, session, index, threshold))


def _related(
    terms: matching.Terms, session: SessionTopics, index: TopicIndex, threshold: float
) -> Topic | None:
    """The topic most like the prompt, if the match is strong and the session has not just had its card."""
    if len(terms) < _LEAST_TERMS_TO_RECALL:
        return None
    for topic, score in index.alike(terms)[:1]:
        if score >= threshold and topic.id not in (session.active, *session.recalled):
            return topic
    return None


def _previous(
    session: SessionTopics, topics: Mapping[str, Topic], index: TopicIndex, project: Project | None
) -> Topic | None:
    """The topic before the active one; in a new session, the one that "continue" would resume."""
    if not session.trail:
        return _latest_open(index, project)
    return next((topics[id_] for id_ in session.trail if id_ != session.active), None)


def _latest_open(index: TopicIndex, project: Project | None) -> Topic | None:
    now = now_ms()
    awake = (t for t in index.topics.values() if t.is_open and t.is_in(project) and not t.is_dormant(now))
    return max(awake, key=lambda topic: topic.last_updated, default=None)


def _terms_known_of(topic: Topic, session: SessionTopics) -> matching.Terms:
    texts = [topic.title, topic.source.first_seen, topic.progress, *(d.text for d in topic.decisions)]
    texts += [turn.prompt for turn in session.turns if turn.topic == topic.id]
    return frozenset().union(*map(matching.terms_of, texts))
