"""Whether a tool call fits an entry's trigger, or touches a path or command that the entry names.

These are pure functions. Letter case never counts, since it does not on two of the three systems.
"""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from pi_memory._recall.shell import Words, without_leading_options

_MOST_ALTERNATIVES = 32
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_WILDCARD = re.compile(r"[*?\[\]]")
_PATH_IN_TEXT = re.compile(r"[a-z0-9_.*@/\\-]+")
_FILE_NAME = re.compile(r"[^/]*\.[a-z][a-z0-9]*|\w+file")
_CODE_SPAN = re.compile(r"`([^`\n]+)`")
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]*")
_TAKES_A_NAME = ("run", "exec", "compose")
"""After one of these, as in `npm run build`, it is the third word that says what the command does."""
_HAS_NO_SUBCOMMANDS = re.compile(
    r"pytest|mypy|pyright|pylint|flake8|black|isort|eslint|prettier|stylelint|tsc|jest|mocha|rspec|rubocop"
    r"|phpunit|shellcheck|gofmt"
)
"""The word after one of these, as in `pytest tests`, is a folder that only looks like a subcommand."""
_SAYS_LITTLE_ALONE = re.compile(r"python[\d.]*|node|ruby|php|java|go|git|make|just")
_EVERYDAY = frozenset(
    "awk bash cat cd cp cut date diff do done echo else env export false fi file find for grep head if kill "  # noqa: SIM905
    "less ls mkdir more mv nl open printf pwd read rg rm sed set sh sleep sort source tail tee test then "
    "time touch tr tree true type uniq wait wc which while xargs".split()
)
"""An entry that has one of these words is seldom about running it, and agents run them all the time."""


class Fit(NamedTuple):
    """How an action fits an entry."""

    reason: str
    """For `why`: the path or command, and the trigger if one decided."""
    exact: bool
    """It fits by a command or by the file's own name, rather than by a wildcard or a folder."""


class Action(NamedTuple):
    """What one tool call did."""

    paths: tuple[str, ...] = ()
    """From the repository's root, with forward slashes."""
    commands: tuple[Words, ...] = ()

    def fit(self, text: str, triggers: Sequence[str]) -> Fit | None:
        """The closest way in which this fits an entry of this text and these triggers; None if in none."""
        return max(self._fits(text, triggers), key=lambda fit: fit.exact, default=None)

    def anchors(self) -> set[str]:
        """Every trigger or named path that this fits has one of these among its `anchors_of`."""
        parts = {part for path in self.paths for part in path.lower().split("/")}
        endings = {f"*.{part.rpartition('.')[2]}" for part in parts if "." in part}
        return {*parts, *endings, *(["*"] if parts else []), *(f"${command[0]}" for command in self.commands)}

    def _fits(self, text: str, triggers: Sequence[str]) -> Iterator[Fit]:
        for command in self.commands:
            yield from (Fit(f"for its trigger {t}", True) for t in triggers if fits_command(t, command))
            if names_command(text, command):
                yield Fit(f"it names {' '.join(command_name(command))}", True)
        for path in self.paths:
            name = "/" + path.lower().rpartition("/")[2]
            for trigger in triggers:
                if fits_path(trigger, path):
                    yield Fit(f"for its trigger {trigger}", f"/{trigger.lower()}".endswith(name))
            for glob in _named_globs(text):
                if fits_path(glob, path):
                    yield Fit(f"it names {glob.removeprefix('**/')}", glob.endswith(name))


def anchors_of(text: str, triggers: Sequence[str]) -> set[tuple[str, str]]:
    """An entry's triggers and the paths that it names, each after a part that the index finds it by.

    That is a command's program, or a glob's last part without a wildcard, or else its ending, or else `*`.
    """
    found = set()
    for pattern in (*triggers, *_named_globs(text)):
        if pattern.startswith("$"):
            program = (pattern[1:].lower().split() or [""])[0]
            found.add((f"${program.rpartition('/')[2]}", pattern))
            continue
        for glob in _globs(pattern):
            _, dot, ending = glob[-1].rpartition(".")
            vaguer = f"*.{ending}" if dot and not _WILDCARD.search(ending) else "*"
            plain = (part for part in reversed(glob) if not _WILDCARD.search(part))
            found.add((next(plain, vaguer), pattern))
    return found


def fits_path(trigger: str, path: str) -> bool:
    """Whether a glob fits a path from the repository's root, or a folder that the path is in."""
    parts = path.lower().split("/")
    return not trigger.startswith("$") and any(_fits_parts(glob, parts) for glob in _globs(trigger))


def fits_command(trigger: str, command: Words) -> bool:
    """Whether a `$` trigger gives the first words of one simple command."""
    first, *rest = trigger[1:].lower().split() or [""]
    wanted = (first.rpartition("/")[2], *rest)
    return trigger.startswith("$") and command[: len(wanted)] == wanted


def names_command(text: str, command: Words) -> bool:
    """Whether a text has what a command does: `git commit`, `npm run build`, or a program like `pytest`."""
    name, lowered = command_name(command), " ".join(text.lower().split())
    if not name:
        return False
    if re.search(rf"(?<![a-z0-9_.-]){re.escape(' '.join(name))}(?![a-z0-9_/-]|[.:][a-z0-9])", lowered):
        return True
    # `ava --serial` names `ava tests` too, though "tests" looks like a subcommand.
    spans = (span.split() for span in _CODE_SPAN.findall(lowered))
    return any(words[:1] == [name[0]] and _only_options(words[1:]) for words in spans)


def _only_options(words: Sequence[str]) -> bool:
    return bool(words) and all(word.startswith("-") for word in words)


def command_name(command: Words) -> Words:
    """The words that say what a command does, without options and arguments. Empty for `ls` and its like."""
    if command[0] in _EVERYDAY:
        return ()
    if _HAS_NO_SUBCOMMANDS.fullmatch(command[0]):
        return command[:1]
    command = without_leading_options(command)
    length = 3 if command[1:] and command[1] in _TAKES_A_NAME else 2
    name = command[:length] if _SUBCOMMAND.fullmatch(command[:length][-1]) else command[:1]
    return () if _SAYS_LITTLE_ALONE.fullmatch(" ".join(name)) else name


@lru_cache(maxsize=4096)
def _globs(trigger: str) -> tuple[Sequence[str], ...]:
    """The trigger's parts between slashes, once for each alternative of its `{a,b}`."""
    globs, done = [trigger.lower()], list[str]()
    while globs and len(globs) + len(done) <= _MOST_ALTERNATIVES:
        if braces := _BRACES.search(glob := globs.pop()):
            globs += [glob[: braces.start()] + each + glob[braces.end() :] for each in braces[1].split(",")]
        else:
            done.append(glob)
    return tuple(glob.strip("/").split("/") for glob in (*done, *globs))


def _fits_parts(glob: Sequence[str], parts: Sequence[str]) -> bool:
    """Follow every way to match at once, so that many `**` cost no more than one each."""
    reached = {0}
    for pattern in glob:
        if pattern == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            # Equality comes first, for a folder such as `[id]`, which reads as a set of letters too.
            ahead = (at for at in reached if at < len(parts))
            reached = {at + 1 for at in ahead if parts[at] == pattern or fnmatchcase(parts[at], pattern)}
            if not reached:
                return False
    return len(parts) in reached or "*" not in glob[-1]


def _named_globs(text: str) -> Iterator[str]:
    """The files and folders that a text names, as globs that fit them at any depth."""
    for word in _PATH_IN_TEXT.findall(text.lower()):
        if word.isalnum() and not word.endswith("file"):  # most words, and quick
            continue
        word = word.replace("\\", "/").rstrip(".").removeprefix("./")
        if word.startswith("**") and word.endswith("**"):  # Markdown's bold
            word = word[2:-2]
        if word.strip("*/.") and ("/" in word or _FILE_NAME.fullmatch(word)):
            yield f"**/{word.lstrip('/')}"
