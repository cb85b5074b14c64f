"""The Memory Export: take it out of a summary, and read the facts in it, however a model has dressed them."""

import re

import msgspec

from pi_memory._entries import markdown
from pi_memory._entries.cues import Cues
from pi_memory._entries.model import Entry, Scope, Section, section_named
from pi_memory._errors import PiMemoryError
from pi_memory._hosts.pi import SPLIT_TURN
from pi_memory._learning import prompts
from pi_memory._learning.cue_lines import is_cue_line, split_cues
from pi_memory._llm import without_thinking

EXPORT_REQUEST = prompts.load("compaction", "facts", "cue_lines", "cue_rules")

_ADDED_BY_PI = (SPLIT_TURN, "<read-files>", "<modified-files>")
_TITLE_CHARS = 100
_HASHES = re.compile(r" {0,3}(#{1,6})(?!#)")
_BULLET = re.compile(r"\s*(?:[-*+•]|\d{1,3}[.)])\s+")
_FENCE = re.compile(r"(?:`{3,}|~{3,})\w*\s*")
_ASIDE = re.compile(r"[(（].*[)）]")
_EXPORT_TITLE = re.compile(r"memory exports?|(?:记忆|内存) ?导出|記憶(?:導|匯)出")
_QUALIFIER = re.compile(r"^(?:user|project|key|open|new|用户|项目|关键|主要) ?|(?: items|事项|设置)$")
_SYNONYMS = {"to dos": "todos", "to do": "todos", "惯例": "约定", "规范": "约定", "約定": "约定"}
_SYNONYMS |= {"發現": "发现", "待辦": "待办", "待辦事項": "待办"}
_LABELLED = re.compile(r"(?:[-*+] )?(?:\*\*|\[)(\w{2,12})[:：]?(?:\*\*|\](?= ))[:：]?(.+)")
# In round brackets only with ids, since "(replaces npm)" is ordinary prose.
_ID_MARK = re.compile(
    r" ?[`*]{0,2}(?:[\[【](replaces|closes|替换|取代|关闭|完成)(?![a-z])[:：]?([^\[\]】#\n]{1,800})[\]】]"
    r"|\((replaces|closes):?((?:[ ,&]|and|ids?[:= ]){0,9}(?:[0-9a-f]{12}(?:[ ,&]|and){0,9}){1,30})\))"
    r"[`*]{0,2}",
    re.I,
)
_CLOSING = ("closes", "关闭", "完成")
_BETWEEN_IDS = re.compile(r"""\bids?[:= ]|\band\b|[\s,;&`"，、；和]""", re.I)
_SCOPE_MARK = re.compile(
    r" ?[`*]{0,2}[\[【](?:(this project(?: only)?|仅?本项目)"
    r"|every project|all projects|所有项目)[\]】][`*]{0,2}",
    re.I,
)
_FORGED = re.compile(r"\A(?:\s*(?:\*\*\[user\]\*\*|`\[user\]`|\\?\[user\\?\]):?)+", re.I)
_PLACEHOLDER_CHARS = 160
_DENIAL = re.compile(r"\b(?:no|none|nothing|n/a|empty|not applicable)\b|[无無]|没有|未发现")
_EMPTY_WORDS = re.compile(
    r"\b(?:there|is|are|was|were|i|found|new|yet|durable|lasting|long-term|open|explicit|specific|user|project"
    r"|facts?|items?|entries|information|memory|memories|preferences?|conventions?|findings?|todos?|to|worth"
    r"|export(?:ed|ing)?|keep(?:ing)?|remember(?:ing)?|record(?:ed|ing)?|sav(?:e|ing)|add|report|note|noted"
    r"|identified|stated|mentioned|established|in|from|for|at|this|the|conversation|session|time|now|here)\b"
    r"|暂|新增?|本次|对话中?|值得|需要|长期|记录|记住|保存|保留|导出|可|的|内容|信息|事实|记忆|偏好|约定|发现|待办|事项|[\W_]"
)


class Fact(msgspec.Struct, frozen=True):
    """One bullet of an export."""

    section: Section
    text: str
    """Empty for a bullet that only closes todos."""
    replaces: tuple[str, ...] = ()
    """The ids of the entries that the model says it makes untrue."""
    closes: tuple[str, ...] = ()
    """The ids of the todos that the model says are finished."""
    scope: Scope | None = None
    """Where the model says that a preference holds, if it says."""
    cues: Cues | None = None


def split_summary(summary: str) -> tuple[str, str]:
    """The summary without any Memory Export, and those exports. Refuses one that is nothing but an export."""
    kept, export = _split(summary)
    if export and not any(
        map(str.isalpha, kept.partition("<read-files>")[0].partition("<modified-files>")[0])
    ):
        raise PiMemoryError("The model wrote a Memory Export but no summary, so Pi compacts by itself.")
    return kept, export


def export_in(summary: str) -> str:
    """The Memory Exports in a summary; empty when it has none."""
    return _split(summary)[1]


def count_exports(text: str) -> int:
    """How many Memory Export headings a text has."""
    return sum(map(_opens_export, text.split("\n")))


def facts_in(export: str) -> list[Fact]:
    """The facts of an export, less placeholders such as "None"."""
    items = markdown.parse("\n".join(map(_plain, export.split("\n")))).items
    return [fact for item in items if (fact := _fact_in(item.entry)).text or fact.closes]


def _fact_in(bullet: Entry) -> Fact:
    """A bullet with its marks read and taken out. Its text is empty if there is nothing to keep."""
    replaces: list[str] = []
    closes: list[str] = []
    text, cues = split_cues(_SCOPE_MARK.sub("", _ID_MARK.sub("", bullet.text)))
    for mark in _ID_MARK.finditer(bullet.text):
        named = closes if (mark[1] or mark[3]).lower() in _CLOSING else replaces
        named += _BETWEEN_IDS.sub(" ", mark[2] or mark[4]).split()
    scope: Scope | None = None
    if scope_mark := _SCOPE_MARK.search(bullet.text):
        scope = "project" if scope_mark[1] else "global"
    text = _FORGED.sub("", text).strip()
    if bullet.done:  # another way to say that a todo is finished
        closes += replaces
    is_finished_work = bullet.done or (closes and bullet.section == "Todos")
    if is_finished_work or not any(map(str.isalnum, text)) or _says_nothing(text):
        return Fact(bullet.section, "", closes=tuple(dict.fromkeys(closes)))
    return Fact(
        bullet.section, text, tuple(dict.fromkeys(replaces)), tuple(dict.fromkeys(closes)), scope, cues
    )


def facts_in_reply(reply: str) -> list[Fact] | None:
    """The facts in the helper's answer. None when it is no export at all, unlike an export of nothing."""
    reply = re.sub(r"\r\n?", "\n", prompts.unfenced(reply))
    if export := export_in(reply):
        return facts_in(export)
    lines = reply.split("\n")
    if (start := next((at for at, line in enumerate(lines) if _section(line)), None)) is not None:
        return facts_in(export_in("\n".join(["## Memory Export", *lines[start:]])))
    return [] if _says_nothing("\n".join(map(_plain, lines))) else None


def _split(summary: str) -> tuple[str, str]:
    kept: list[str] = []
    export: list[str] = []
    depth = 0  # that of the heading of the export that we are in
    fenced = False
    for line in without_thinking(summary.removeprefix(markdown.BOM)).split("\n"):
        if _opens_export(line):
            depth = max(_depth(line), 2)
            if fenced and kept and _FENCE.fullmatch(kept[-1]):
                kept.pop()
        elif depth and (line.startswith(_ADDED_BY_PI) or (0 < _depth(line) <= depth and not _section(line))):
            depth = 0
            # The rule above Pi's split-turn line is Pi's too.
            while line.startswith(SPLIT_TURN) and export[-1].strip() in ("", "---"):
                if export.pop().strip():
                    kept += ["---", ""]
        fenced ^= bool(_FENCE.fullmatch(line))
        (export if depth else kept).append(line)
    return ("\n".join(kept).strip(), "\n".join(export).strip()) if export else (summary, "")


def _depth(line: str) -> int:
    return len(match[1]) if (match := _HASHES.match(line)) else 0


def _titles(line: str) -> list[str]:
    """The words of a short line, less marks, numbers and emoji; of one in two languages, each title."""
    parts = re.split(r"[/|]", _ASIDE.sub("", line.casefold())) if len(line) <= _TITLE_CHARS else []
    return [" ".join(re.findall(r"[^\W\d_]+", part)) for part in parts[: 2 if _depth(line) else 1]]


def _opens_export(line: str) -> bool:
    bare = not (_BULLET.match(line) or line[:4].isspace() or (re.search("[/_]", line) and not _depth(line)))
    return bare and any(map(_EXPORT_TITLE.fullmatch, _titles(line)))


def _section(line: str) -> Section | None:
    """The section that a line names, if it does no more."""
    if not _depth(line) and ("/" in line or "|" in line or line[:1].isspace()):
        return None
    names = (_QUALIFIER.sub("", title) for title in _titles(line))
    return next(filter(None, (section_named(_SYNONYMS.get(name, name)) for name in names)), None)


def _plain(line: str) -> str:
    """A line as the Markdown reader expects it. Only an indented fence is a fact's own."""
    if _FENCE.fullmatch(line):
        return ""
    if is_cue_line(line) and not line[:1].isspace():
        return f"   {line}"
    if _opens_export(line):
        return "## Export"
    if section := _section(line):
        return f"{'#' * (_depth(line) or 3)} {section}"
    if (label := _LABELLED.fullmatch(line.rstrip())) and (section := section_named(label[1])):
        return f"### {section}\n- {label[2].strip()}"
    return line


def _says_nothing(text: str) -> bool:
    """Whether it is "None", "No new findings." or the like. "No semicolons" says something."""
    if len(text) > _PLACEHOLDER_CHARS:
        return False
    rest, denials = _DENIAL.subn(" ", text.casefold().replace("_", " "))
    return bool(denials) and not _EMPTY_WORDS.sub("", rest)
