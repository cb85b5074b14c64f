"""The calls that learning one session takes: what each carries, its prompt, and its cost."""

import dataclasses
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from pi_memory._entries.model import Entry, now
from pi_memory._hosts.base import Transcript
from pi_memory._learning import prompts
from pi_memory._learning.failures import MAX_FAILURES, failed_commands
from pi_memory._learning.intake import complete_index
from pi_memory._learning.rule_files import RuleFiles
from pi_memory._learning.transcript import Passage, local_time, passages, pieces
from pi_memory._llm import estimate_tokens
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services

KNOWN_TOKENS = 1500
_KNOWN_ENTRIES, _KNOWN_CHARS = 30, 600
_QUERIES = 24


@dataclass(frozen=True)
class Part:
    """What one call carries of a session: some of its conversation, or else its failed commands.

    The two never share a call. That is what keeps a tool's output from becoming a rule.
    """

    passages: Sequence[Passage]
    at: str
    """The local time of its last words. Its facts carry that time."""
    number: int = 1
    of: int = 1

    @property
    def has_users_words(self) -> bool:
        """Whether the user speaks in it. If not, it can yield no Preference, Convention or Todo."""
        return self.has("user") or self.has("noted")

    def has(self, role: str) -> bool:
        """Whether one of its passages has this role."""
        return any(passage.role == role for passage in self.passages)


def unlearned_parts(
    transcript: Transcript, caller: Caller, learned: Container[str], noted: Sequence[Passage] = ()
) -> list[Part]:
    """The parts that are still to be sent, in order. `noted` are exported facts that go first."""
    said = list(passages(transcript, exported=False))
    earlier = len(pieces(passage for passage in said if passage.key in learned))
    earlier += bool(transcript.compactions and next(passages(transcript, exported=True), None))
    left = pieces(passage for passage in chain(noted, said) if passage.key not in learned)
    parts = [
        Part(piece, time_of(transcript, (passage.at for passage in piece)), number, earlier + len(left))
        for number, piece in enumerate(left, earlier + 1)
    ]
    # The latest, and of those the new ones: else each later drain would send the next thirty.
    failed = list(failed_commands(transcript, caller))[-MAX_FAILURES:]
    if failed := [passage for passage in failed if passage.key not in learned]:
        parts.append(Part(failed, time_of(transcript, (passage.at for passage in failed))))
    return parts


def time_of(transcript: Transcript, times: Iterable[str]) -> str:
    """The latest of these times, as a local one; failing that the session's start, or the present."""
    latest = max(map(local_time, times), default="") or local_time(transcript.header.started)
    return min(latest or now(), now())


def request_for(part: Part, known: Sequence[Entry], rules: RuleFiles) -> tuple[str, str]:
    """The system prompt and the prompt of a part's call."""
    names = ["failures", "known"] if part.has("failed") else ["drain", "facts", "known"]
    if part.has("noted"):
        names.append("noted")
    if any(entry.context for entry in known):
        names.append("under")
    listed = prompts.with_contexts((entry.context, _shown(entry, part.at)) for entry in known)
    blocks = [prompts.enclosed("known", listed)]
    words = " ".join(passage.text for passage in part.passages if passage.role != "assistant")
    if lines := rules.nearest_to(words):
        blocks.append(prompts.fenced("rules", lines))
    said = [prompts.fenced(passage.role, passage.text) for passage in part.passages]
    place = {} if part.has("failed") else {"part": str(part.number), "of": str(part.of)}
    blocks.append(prompts.enclosed("conversation", said, date=part.at[:10], **place))
    return prompts.load(*names, "cue_lines", "cue_rules"), "\n\n".join(blocks)


def entries_to_show(services: Services, caller: Caller, part: Part) -> list[Entry]:
    """The stored entries that go with a part: all of a small store, and else the nearest."""
    entries = [entry for entry in services.store.entries(caller.scopes) if not entry.done]
    if len(entries) <= _KNOWN_ENTRIES and tokens_to_show(entries) <= KNOWN_TOKENS:
        return entries
    shown, room = [], KNOWN_TOKENS
    for entry in _nearest_entries(services, caller, part)[:_KNOWN_ENTRIES]:
        if (room := room - tokens_to_show([entry])) < 0:
            break
        shown.append(entry)
    return shown


def tokens_to_show(entries: Iterable[Entry]) -> int:
    """About how many tokens these entries take in a prompt."""
    return sum(estimate_tokens(entry.context + _shown(entry, entry.timestamp)) for entry in entries)


def _shown(entry: Entry, session_time: str) -> str:
    date = {"date": entry.timestamp[:10]} if entry.timestamp > session_time else {}
    text = prompts.clipped(mask(entry.text), _KNOWN_CHARS)
    return prompts.fenced("entry", text, id=entry.id, section=entry.section, **date)


def _nearest_entries(services: Services, caller: Caller, part: Part) -> list[Entry]:
    """Each passage's best match, then each one's second best, and so on. The user's passages lead."""
    index = complete_index(services, caller.scopes)
    ungated = dataclasses.replace(caller.settings, min_relevance=0.0, top_k=8)
    queries = sorted(part.passages, key=lambda passage: passage.role != "assistant")[::-1][:_QUERIES]
    rankings = [index.rank(index.ask(passage.text), caller.scopes, ungated).hits for passage in queries]
    return list({hit.entry.id: hit.entry for hits in zip_longest(*rankings) for hit in hits if hit}.values())
