"""Failed shell commands as the helper model sees them, and which helpers may see them at all."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

from pi_memory._hosts.base import ShellCommand, Transcript
from pi_memory._hosts.servers import without_server
from pi_memory._learning.transcript import Passage
from pi_memory._llm.route import route_of
from pi_memory._safety.planted import suspicion
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller

MAX_FAILURES = 30
"""Of one session, at one time."""
_LINE_CHARS = 200
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NAMES_A_CAUSE = re.compile(
    r"(?:error|exception|fatal|panic|错误)[:：]|not found|no such|denied|refused|cannot|can't|could not"
    r"|unable to|not recognized|timed out|无法|找不到",
    re.I,
)
_REPORTS_A_FAILURE = re.compile(r"error|fail|invalid|unknown|missing|错误|失败", re.I)
_EXIT_STATUS = re.compile(r"(?:command exited with|exit) code:? \d+", re.I)


def failed_commands(transcript: Transcript, caller: Caller) -> Iterator[Passage]:
    """Each failed command that the caller's helper may see, with one line of its error and the next command.

    A failure that is word for word an earlier one is given once.
    """
    if caller.settings.learn_failures == "0":
        return
    allowed = (each for each in transcript.commands() if _may_see(caller, each.model or transcript.model))
    seen = set()
    for command, following in pairwise(chain(allowed, [None])):
        if command and command.failed and (text := _describe(command, following)) not in seen:
            seen.add(text)
            yield Passage(command.key, "failed", text, command.at)


def _may_see(caller: Caller, model_that_saw_it: str) -> bool:
    """By default only the provider that had the output in the session gets it again."""
    route = route_of(caller.settings)
    helper, saw_it = (
        without_server((model or caller.model).partition("/")[0])
        for model in (route.model, model_that_saw_it)
    )
    same_provider = route.kind == "host" and helper == saw_it
    return same_provider or caller.settings.learn_failures == "1"


def _describe(failed: ShellCommand, following: ShellCommand | None) -> str:
    """Each text is masked before it is cut, since half a secret no longer looks like one."""
    error = _error_line(mask(_COLOUR.sub("", failed.output)))
    lines = [
        f"command: {_one_line(mask(failed.command))}",
        f"output: {'[left out]' if suspicion(error) else error}",
    ]
    if following:
        outcome = "failed" if following.failed else "worked"
        lines.append(f"next, which {outcome}: {_one_line(mask(following.command))}")
    return "\n".join(lines)


def _error_line(output: str) -> str:
    """The first line that names a cause, else the first that reports a failure, else the last."""
    lines = [
        line for line in map(str.strip, output.splitlines()) if line and not _EXIT_STATUS.fullmatch(line)
    ]
    best = chain(filter(_NAMES_A_CAUSE.search, lines), filter(_REPORTS_A_FAILURE.search, lines), lines[-1:])
    return _one_line(next(best, ""))


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LINE_CHARS else f"{line[: _LINE_CHARS - 50]} … {line[-47:]}"
