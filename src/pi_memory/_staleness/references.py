"""The paths, package scripts and make targets that a text names. These are pure functions."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

ReferenceKind = Literal["path", "script", "make target"]

_ELSEWHERE = re.compile(
    r"(?<![\w.+@-])(?:[a-z][a-z0-9+]{1,15}+://|[\w.-]{1,60}+@[\w.-]{1,100}+:)[^\s`'\"，。）)]++"
    r"|(?<![\w.@/-])[\w-]{1,60}+:(?=[\w~.-]{0,60}+[/\\])[^\s`'\"，。）)]++",
    re.A,
)
"""An address, `user@host:path`, `host:dir/file`, or a path on a Windows drive."""
_WORD = re.compile(r"(?:[\w.@+~$/\\*{}<>-]|(?<=/)[\[(][\w.-]{1,40}+[\])])++", re.A)
_CODE_SPAN = re.compile(r"`([^`\n]{1,300}+)`")
_LOOKS_LIKE_PATH = re.compile(r"[^/]/|\.[A-Za-z]\w{0,15}+\Z|\A[A-Z][a-z]{2,12}file\Z")
_NOT_ONE_FILE_HERE = re.compile(r"\A[/~-]|\A\.\./|[$*{}<>]")
_NAME = r"([A-Za-z0-9](?:[\w:./-]{0,80}\w)?)"
_OPTIONS = r"(?: (?:(?:-C|-f|-w|--filter|--prefix|--dir|--cwd|workspace) \S++|-\S++|\w++=\S*+)){0,6}+"
_SCRIPT = re.compile(
    rf"(?<![\w-])(?:(?:npm|pnpm|yarn|bun){_OPTIONS} run(?:-script)?{_OPTIONS} |(?:pnpm|yarn){_OPTIONS} "
    r"(?!(?:install|add|remove|update|exec|dlx)\b)"
    rf"|npm (?=(?:test|start)\b)){_NAME}|`{_NAME}` (?:npm |package )?(?:script\b|脚本)",
    re.A,
)
_TARGET = re.compile(rf"(?<![\w-])make{_OPTIONS} {_NAME}|`{_NAME}` (?:make |Makefile )target\b", re.A)
_MORE_TARGETS = re.compile(r"(?: [A-Za-z][\w.-]{0,80}+){1,8}+(?=`)")
_SAID_GONE_BEFORE = re.compile(
    r"(?:\b(?:formerly|previously|used to be(?: in)?|there is no|instead of|(?:moved|renamed) from"
    r"|we (?:removed|deleted|dropped)"
    r"|(?:never|not|don't) (?:re-?)?(?:add|create|commit|restore)(?: an?| the)?)"
    r"|已删除|删掉了|不要(?:创建|提交|添加))[ `]*\Z",
    re.I,
)
_SAID_GONE_AFTER = re.compile(
    r"[` ]*(?:(?:was|were|is|ha(?:s|ve) been|got) (?:removed|deleted|renamed|replaced|gone)\b"
    r"|no longer exists|does not exist|已经?被?(?:删除|移除|改名|重命名|不存在))"
)
_WORDS_BEFORE_CHARS = 40


class Reference(NamedTuple):
    """Something that an entry names, and that may be the repository's."""

    kind: ReferenceKind
    name: str
    """A path has slashes, with none at its ends, and may be the end of a longer one."""


def references_in(text: str, root: str = "") -> list[Reference]:
    """What a text names, in order, less what it says is gone.

    A path from `/` or `~`, or on a host, is on some machine, and counts only if it is under `root`.
    """
    text = text.replace(f"{root}/", "") if root else text
    text = _ELSEWHERE.sub(lambda found: " " * len(found[0]), text)
    found = sorted([*_paths(text), *_commands(text)])
    return list(
        dict.fromkeys(
            reference
            for start, end, reference in found
            if not _SAID_GONE_BEFORE.search(text[max(start - _WORDS_BEFORE_CHARS, 0) : start])
            and not _SAID_GONE_AFTER.match(text, end)
        )
    )


def _paths(text: str) -> Iterator[tuple[int, int, Reference]]:
    # Only a code span shows where a path with spaces or Chinese in it begins and ends.
    unusual = (span for span in _CODE_SPAN.finditer(text) if not _WORD.fullmatch(span[1]))
    for match in (*_WORD.finditer(text), *unusual):
        word = match[0].strip("`").rstrip(".").replace("\\", "/")
        if word.startswith("**") and word.endswith("**"):  # Markdown's bold
            word = word[2:-2]
        word = word.removesuffix("/**").removesuffix("/*") + ("/" if word.endswith(("/*", "/**")) else "")
        word = word.removeprefix("@").removeprefix("./")
        if _LOOKS_LIKE_PATH.search(word) and not _NOT_ONE_FILE_HERE.search(word):
            yield match.start(), match.end(), Reference("path", word.rstrip("/"))


def _commands(text: str) -> Iterator[tuple[int, int, Reference]]:
    for match in _SCRIPT.finditer(text):
        yield match.start(), match.end(), Reference("script", match[1] or match[2])
    for match in _TARGET.finditer(text):
        more = _MORE_TARGETS.match(text, match.end())
        for name in (match[1] or match[2], *(more[0].split() if more else ())):
            yield match.start(), match.end(), Reference("make target", name)
