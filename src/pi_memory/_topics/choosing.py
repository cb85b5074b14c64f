"""Which topic a prompt belongs to: a few plain rules first, then the tracker."""

from typing import NamedTuple

from pi_memory._topics import capture, cues, matching, tracker
from pi_memory._topics.model import Topic
from pi_memory._topics.profiles import Catalogue, Features
from pi_memory._topics.sessions import Place
from pi_memory._topics.tracker import Guess, TrackerWeights
from pi_memory._workspace.project import Project

SURE_FROM = 0.65
"""The chance from which the tracker's choice counts as sure."""
_CLOSING_CHARS = 80


class Choice(NamedTuple):
    topic: Topic | None
    how: str
    """A rule (off, greeting, continue, named, closing, switched, hot) or one of the tracker's moves."""
    score: float
    sure: bool


NO_TOPIC = Choice(None, "none", 0.0, False)


def choice_of(guess: Guess) -> Choice:
    """A new topic is not opened here, so that choice has no topic yet."""
    move, profile = guess.option
    return Choice(profile.topic if profile else None, move, guess.chance, guess.chance >= SURE_FROM)


def choose(
    weights: TrackerWeights,
    catalogue: Catalogue,
    place: Place,
    project: Project | None,
    prompt: Features,
    threshold: float,
) -> Choice:
    active = profile.topic if (profile := catalogue.profiles.get(place.active)) else None
    if cues.is_greeting(prompt.text):
        return Choice(None, "greeting", 1.0, True)
    if cues.says_go_on(prompt.text):
        return Choice(active or _latest_open(catalogue, project), "continue", 1.0, True)
    name = cues.way_back(prompt.text)
    if name is not None and (
        topic := _named(catalogue, place, name) if name else _previous(catalogue, place, project)
    ):
        return Choice(topic, "named", 1.0, True)
    if active and len(prompt.text) <= _CLOSING_CHARS and capture.closes(prompt.text):
        return Choice(active, "closing", 1.0, True)
    if active and not cues.turns_away(prompt.text):
        if active.id == place.picked and not place.run:
            return Choice(active, "switched", 1.0, True)
        score = matching.score(prompt.terms, active, project)
        if active.status == "in_progress" and score >= threshold:
            return Choice(active, "hot", score, True)
    choice = choice_of(tracker.weigh(weights, catalogue, place, prompt)[0])
    # Who goes back to something that the active topic never spoke of may well mean another.
    stranger = name and profile and matching.terms_of(name).isdisjoint(profile.terms)
    return choice._replace(sure=False) if stranger and choice.how == "stay" else choice


def _named(catalogue: Catalogue, place: Place, name: str) -> Topic | None:
    """The one topic whose title or opening prompt has most of the name's words."""
    terms = matching.terms_of(name)
    for ids in (place.trail, catalogue.shortlist(Features(name, terms, None))):
        profiles = [catalogue.profiles[id_] for id_ in ids if id_ in catalogue.profiles]
        if found := [p.topic for p in profiles if 2 * len(terms & p.opening) > len(terms)]:
            return found[0] if len(found) == 1 else None
    return None


def _previous(catalogue: Catalogue, place: Place, project: Project | None) -> Topic | None:
    earlier = [catalogue.profiles[id_].topic for id_ in place.trail[1:] if id_ in catalogue.profiles]
    return earlier[0] if earlier else None if place.trail else _latest_open(catalogue, project)


def _latest_open(catalogue: Catalogue, project: Project | None) -> Topic | None:
    topics = (profile.topic for profile in catalogue.profiles.values())
    ours = [topic for topic in topics if topic.is_open and topic.is_in(project)]
    return max(ours, key=lambda topic: topic.last_updated, default=None)
