"""The gate: what every text passes before it is stored."""

import re

from pi_memory._entries.inline import blank_out_code
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import Masked, is_only_secret, scan

MAX_ENTRY_CHARS = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")
_CLOSING_STOPS = ".。!！"
_WORD = re.compile(r'`[^`]++`|"[^"]++"|[^\s`"\u3000-\u9fff\uff00-\uffef]++')
_LITERAL = re.compile(r"""\A[(']?[-+.`"$%~]|[_/\\=@]|\w[.:]\w|\A\W?[a-z]++[A-Z]|\A[B-HJ-Z]\W?\Z|\A\d""")
_UNIT = re.compile(r"(?<=\d) (?=[kmgt]i?b(?:ps)?\b)", re.I)
_TAG = re.compile(r"<(/?)([^\s<>/]{1,60}+)[^<>]{0,200}+>")
_CALL_TAG_NAME = re.compile(r"invoke|parameter\Z|function(?:_calls?)?\Z|tool_?(?:call|use)|arg_value", re.I)
_FINAL_TOKEN = re.compile(r"<[|｜][^<>]{1,60}>\Z")


def clean(text: str, limit: int = MAX_ENTRY_CHARS) -> Masked:
    """Normalise a text's line ends and outer spaces, and mask its secrets.

    Raises `PiMemoryError` if it is empty, longer than `limit` characters, not valid UTF-8, or only a secret.
    """
    text = text.strip().removeprefix("\ufeff")
    if len(text) > limit:
        raise PiMemoryError(f"Not saved: {len(text):,} characters, and the limit is {limit:,}. Shorten it.")
    if _SURROGATE.search(text):
        raise PiMemoryError("Not saved: the text is not valid UTF-8.")
    masked = scan("\n".join(line.rstrip() for line in re.split(r"\r\n?|\n", text)).strip())
    if not masked.text:
        raise PiMemoryError("Not saved: the text is empty.")
    if is_only_secret(masked.text):
        raise PiMemoryError("Not saved: the text is only a secret. Note where it is kept instead.")
    return masked


def refuse_tool_call_tags(text: str) -> None:
    """Raise `PiMemoryError` if a model's text runs on into the markup of its own tool call."""
    if tag := _leaked_tag(text.rstrip()[-MAX_ENTRY_CHARS:]):
        raise PiMemoryError(
            f"Not saved: the text runs on into the markup of a tool call ({tag[:60]}). Send the fact alone. "
            "If the tag is part of the fact, put it in backticks."
        )


def repeat_key(text: str) -> str:
    """The text without extra spaces, a closing full stop, or the letter case of ordinary words.

    Texts of one key are repeats. Case is kept where it can be the fact: in code, quotes, options, paths, file
    names, identifiers, single letters and units. So `git branch -D` is no repeat of `git branch -d`.
    """
    text = _UNIT.sub("", " ".join(text.split())).rstrip(_CLOSING_STOPS)
    return _WORD.sub(lambda word: word[0] if _is_literal(word[0]) else word[0].lower(), text)


def caseless_key(text: str) -> str:
    """Like `repeat_key`, but without any letter case."""
    return " ".join(text.casefold().split()).rstrip(_CLOSING_STOPS)


def _is_literal(word: str) -> bool:
    return not word.islower() and bool(_LITERAL.search(word))


def _leaked_tag(text: str) -> str:
    """The first tag outside code that belongs to a tool call; empty if there is none."""
    prose = blank_out_code(text)
    if token := _FINAL_TOKEN.search(prose):
        return token[0]
    opened = set()
    for tag in _TAG.finditer(prose):
        closes, name = tag[1], tag[2]
        rest = prose[tag.end() :].lstrip()
        if not closes and name == "parameter" and "name=" in tag[0]:
            return tag[0]
        if not closes:
            opened.add(name)
        # "Scripts go before </body>" is a fact, but a tag that clings to the text's end is not.
        clings = closes and name not in opened and prose[tag.start() - 1 : tag.start()] != " "
        if (clings or (closes and _CALL_TAG_NAME.search(name))) and rest[:1] in ("", "<"):
            return tag[0]
    return ""
