"""Read a labelled set, and tell from its content whether it is for recall or for topics.

Fields that are not named here are ignored.
"""

import codecs
from collections import Counter
from typing import Annotated

import msgspec

from product import BenchmarkError

NOT_EMPTY = msgspec.Meta(min_length=1)


class LabelledEntry(msgspec.Struct, frozen=True):
    """An entry to store. With no project it is global."""

    id: str
    text: str
    project: str | None = None
    section: str = "Findings"
    cues: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()


class LabelledQuery(msgspec.Struct, frozen=True):
    """A prompt, with the ids of the entries that it needs and of those that would do no harm."""

    text: str
    project: str
    relevant: frozenset[str]
    acceptable: frozenset[str] = frozenset()
    kind: str = "unlabelled"
    files: tuple[str, ...] = ()
    """The paths that the task went on to touch."""


class RecallSet(msgspec.Struct, frozen=True):
    """Entries, and prompts that should or should not recall them."""

    memories: Annotated[list[LabelledEntry], NOT_EMPTY]
    queries: Annotated[list[LabelledQuery], NOT_EMPTY]

    def __post_init__(self):
        ids = [entry.id for entry in self.memories]
        _refuse_repeats("entry", ids)
        labelled = {id_ for query in self.queries for id_ in query.relevant | query.acceptable}
        if unknown := labelled.difference(ids):
            raise ValueError(f"a query names the entry {min(unknown)!r}, which is not among `memories`")

    def of_project(self, project):
        """The set with only one project's queries, and the entries that they see."""
        if not (queries := [query for query in self.queries if query.project == project]):
            names = ", ".join(sorted({query.project for query in self.queries}))
            raise BenchmarkError(f"The set has no project {project!r}. It has {names}.")
        return RecallSet([entry for entry in self.memories if entry.project in (None, project)], queries)


class LabelledTurn(msgspec.Struct, frozen=True):
    """A prompt and its reply. Turns of one project with the same `topic` are one piece of work."""

    user: str
    assistant: str
    topic: str | None
    files: list[str] = []


class LabelledSession(msgspec.Struct, frozen=True):
    """The turns of one conversation, in order."""

    id: str
    project: str
    turns: Annotated[list[LabelledTurn], NOT_EMPTY]


class TopicSet(msgspec.Struct, frozen=True):
    """Sessions, in the order in which they took place."""

    sessions: Annotated[list[LabelledSession], NOT_EMPTY]

    def __post_init__(self):
        _refuse_repeats("session", [session.id for session in self.sessions])


def read_set(path):
    """Return a RecallSet or a TopicSet. Raises BenchmarkError, naming the field, for anything else."""
    try:
        content = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=dict)
        if "queries" in content:
            return msgspec.convert(content, RecallSet)
        if "sessions" in content:
            return msgspec.convert(content, TopicSet)
    except ValueError as error:
        raise BenchmarkError(f"{path} is not a labelled set: {error}") from None
    raise BenchmarkError(f"{path} has neither `queries` (a recall set) nor `sessions` (a topic set).")


def _refuse_repeats(noun, ids):
    for id_, count in Counter(ids).items():
        if count > 1:
            raise ValueError(f"more than one {noun} has the id {id_!r}")
