"""Keep what the user purged from being learned again out of a session file, which still holds it."""

import dataclasses
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from pi_memory._hosts.base import Message, ShellCommand, Transcript, epoch_ms
from pi_memory._recall.erasures import Erasures


def without_purged(transcript: Transcript, erasures: Erasures) -> Transcript:
    """The transcript less the messages and commands that belong to a purged topic, or quote a purged text."""

    def time_of(said: Message | ShellCommand) -> int:
        return epoch_ms(said.at or transcript.header.started)

    def is_in_purged_topic(said: Message | ShellCommand) -> bool:
        return erasures.covers(transcript.header.id, said.key, time_of(said))

    def messages_at(positions: Iterable[int]) -> Iterator[Message]:
        found = transcript.messages_at(positions)
        return (each for each in found if not (is_in_purged_topic(each) or erasures.is_quoted_in(each.text)))

    def commands() -> Iterator[ShellCommand]:
        """In a fork only the messages are known to be purged, so a command goes with its prompt."""
        said = transcript.messages_at(transcript.positions)
        prompts = sorted((time_of(each), is_in_purged_topic(each)) for each in said if each.role == "user")
        for command in transcript.commands():
            before = bisect_right(prompts, (time_of(command), True))
            is_purged = is_in_purged_topic(command) or (before and prompts[before - 1][1])
            if not (is_purged or any(map(erasures.is_quoted_in, (command.command, command.output)))):
                yield command

    return dataclasses.replace(transcript, messages_at=messages_at, commands=commands)
