"""Read a shell command line far enough to tell which programs it runs. Nothing is expanded or run."""

import re
from collections.abc import Iterator

Words = tuple[str, ...]
"""One simple command in lower case: its program's name without the folder, then its arguments."""

_READ_CHARS = 20_000
_MOST_COMMANDS = 32
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-? ?(['\"]?)(\w+)\1([^\n]*)\n.*?(?:^\s*+\2$|\Z)", re.S | re.M)
_TOKEN = re.compile(r"""#[^\n]*|([;&|()\n`])|((?:[^\s;&|()<>`'"]|'[^']*+'|"(?:[^"\\]|\\.)*+")++)""", re.S)
_ASSIGNMENT = re.compile(r"\w+=")
_WRAPPER = re.compile(
    r"(?:sudo|env|time|nice|nohup|exec|command|xargs|timeout \S+|if|then|else|do|while|!|\{|(?:ba|z)?sh"
    r"|npx|bunx|uvx|(?:uv|poetry|pipenv|pdm|hatch) run|(?:bundle|pnpm|npm|yarn) exec|python[\d.]* -m) "
)
_OPTIONS_WITH_A_VALUE = ("-c", "-f", "-n", "--cwd", "--dir", "--filter", "--prefix", "--project")
_MOST_WRAPPERS = 8


def split(line: str) -> list[list[str]]:
    """The words of each simple command, as typed but for their quotes. Here-documents are left out."""
    line = _HERE_DOCUMENT.sub(r"\3", line[:_READ_CHARS].replace("\r\n", "\n").replace("\\\n", " "))
    found: list[list[str]] = [[]]
    for separator, word in _TOKEN.findall(line):
        if separator:
            found.append([])
        elif word:
            found[-1].append(word.strip("'\""))
    return [words for words in found if words][:_MOST_COMMANDS]


def commands(line: str, *, nested: bool = False) -> Iterator[Words]:
    """Each command that a line runs, in every form in which a user may think of it.

    `sudo git -C app commit` gives itself, `git -c app commit` and `git commit`.
    """
    for typed in split(line):
        words = [word.lower() for word in typed]
        for _ in range(_MOST_WRAPPERS):
            while words and _ASSIGNMENT.match(words[0]):
                del words[0]
            if not words:
                break
            words[0] = re.split(r"[/\\]", words[0])[-1].removesuffix(".exe")
            yield tuple(words)
            if wrapper := _WRAPPER.match(" ".join(words[:3]) + " "):
                words = _after_options(words[wrapper[0].count(" ") :], ())
                if words and " " in words[0]:  # as in `bash -c "make test"`
                    yield from () if nested else commands(words[0], nested=True)
                    break
            else:
                yield without_leading_options(tuple(words))
                break


def without_leading_options(command: Words) -> Words:
    """`git -c app commit` as `git commit`."""
    return (command[0], *_after_options(list(command[1:]), _OPTIONS_WITH_A_VALUE))


def _after_options(words: list[str], with_a_value: tuple[str, ...]) -> list[str]:
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in with_a_value else 1
    return words[at:]
