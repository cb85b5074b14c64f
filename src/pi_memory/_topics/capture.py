"""What the plain rules keep of an exchange: a title, decisions, where the work stands, and if it is over.

A card must never mislead, so these rules keep little. They take only whole sentences that say outright what
they are, and never join two. The helper model, where there is one, writes the rest.
"""

import re
from typing import NamedTuple

from pi_memory._errors import PiMemoryError
from pi_memory._recall.query import Query
from pi_memory._recall.tokens import tokens
from pi_memory._safety.planted import suspicion
from pi_memory._topics import edits

_READ_CHARS = 20_000
"""So much of each end of a huge reply is read."""
_TITLE_CHARS, _LEAST_TITLE_BYTES = 60, 24
_PROGRESS_CHARS = 300
_DECISIONS_A_REPLY = 2
_LEAST_TERMS = 3

_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
_LIST_MARK = re.compile(r"\s*(?:[-*+•]\s|\d{1,3}[.)、]|[A-Da-d][.)]\s)")
_MARKUP = re.compile(r"^(?:\s*(?:#{1,6}\s|>|[-*+•]\s|\d{1,3}[.)]\s))+|\*\*|`|(?<=\])\([^()\s]{1,300}\)")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!vs\.)\s+|(?<=[。！？])")
_LEAD_IN = re.compile(
    r"(?:(?:ok(?:ay)?|so|also|and|now|hey|hi|oh|btw|next|please|(?:can|could) you|let'?s|hang on|meanwhile|"
    r"before that|(?:different|another|new|separate) (?:thing|topic|task)|unrelated)(?:[,:，：]\s*|\s+)"
    r"|(?:好的|对了|另外|换个话题|顺便|先停一?下|插一句)[,:，：\s]*|请(?!求)|帮我|麻烦你?)*+",
    re.I,
)
_COURTESY = re.compile(
    r"^(?:(?:sorry[\w ]{0,30}|you['’]re (?:absolutely )?right|(?:good|great) (?:question|catch)|"
    r"let me (?:summari[sz]e|recap)|抱歉|(?:让我|我来)总结(?:一下)?) ?[,:，：—] ?(?:(?:so|but|and) )?)+",
    re.I,
)
_SAYS_NOTHING = re.compile(
    r"(?:(?:ok(?:ay)?|sure|now|first|great|perfect|right|alright)\W+)*"
    r"(?:(?:let me|let['’]s|i(?:['’]ll| will| need to| am|['’]m) (?:now )?(?:look|check|start|take a|read|"
    r"continu|pick(?:ing)? up|resum)\w*|(?:pick|continu|resum|look|check|go|gett|carry|start|work)ing|"
    r"back (?:to|on)|(?:would|do) you|want me|shall i|feel free|if you|here(?: is| are|['’]s)|"
    r"you['’]re (?:welcome|right|absolutely)|glad|happy to|sorry|thanks?|good (?:question|catch))\b)"
    r"|(?:好的?[，,])?(?:让我|我[先来](?!.*了)|我们?(?:继续|接着)|继续|接着|回到|如果你|如有|需要我|不客气|抱歉)",
    re.I,
)

_LABEL = re.compile(r"(?:in )?(?:decision|conclusion|root cause)\b|结论|决定|根因", re.I)
_DECIDES = re.compile(
    r"^(?:(?:in )?(?:decision|conclusion)[:,]|(?:decided|chose|went with"
    r"|going with|opted|settled on|switched to) )"
    r"|\b(?:we|i)(?:['’]ve| have)? (?:decided|chose|chosen|picked(?! up)|opted"
    r"|went with|gone with|settled on|"
    r"agreed)\b|\b(?:we|i)(?:['’]ll| will|['’]m|['’]re| am| are) (?:use|keep"
    r"|take the|go(?:ing)? with|stick)\b"
    r"|\b(?:root cause|the (?:cause|fix|decision))(?: is\b| was\b|:)"
    r"|结论[:：是]|根因[:：是]|原因是|最终选"
    r"|(?:^|[，,：:]|我们?|最[终后]|已经?|因此|所以)[就将不]?(?:决定|采用|选用|改用)",
    re.I,
)
_HEDGES = re.compile(
    r"\b(?:if|unless|could|would|might|may|maybe|perhaps|either|whether|probably|likely|alternatively|"
    r"initially|at first|originally)\b|(?:\bnot|n['’]t)(?: yet)? (?:decided|chosen)"
    r"|如果|假如|可以|可能|也许|或者|要么|是否|建议|原本|起初|[没未]有?决定|[你您]来?决定",
    re.I,
)
_TELLS_NEXT_MOVE = re.compile(
    r"\b(?:ll|will) (?:keep (?:you|an eye|\w+ing)\b"
    r"|use .{1,40} to (?:find|look|check|search|read|see|inspect|explore)\b)",
    re.I,
)
_BARE_DONE = re.compile(r"(?:^|[,，] ?)(?:done|搞定了?|完成了?|[改写做弄修]好了)\W*$", re.I)
_OFFERS_CHOICE = re.compile(
    r"\b(?:options?|approach(?:es)?|alternatives?|alternatively|either|ways to|choices|we could|you could)\b"
    r"|方案|选项|[两二三几]种|或者|要么",
    re.I,
)
_NAMES_AN_OPTION = re.compile(r"(?:option|approach|alternative|方案|选项) ?\w\b|方案[一二三四]", re.I)
_MERE_REFERENCE = re.compile(
    r"\b(?:(?:option|approach|alternative)s?(?: \w\b)?|first|second|third"
    r"|former|latter|one|going|go|gone|went|"
    r"chose|chosen|picked|decided|opted|settled|take|use|decision|conclusion)\b"
    r"|方案.?|第.[种个]|[前后]者|决定|采用|选用|最终选|结论",
    re.I,
)
_REPORTS = re.compile(
    r"^(?:(?:done|summary|in summary)\W+)?(?:(?:i|we)(?:['’]ve| have)? )?(?:also |now )?"
    r"(?:\w{2,}(?<!e)ed|set|made|wrote|built|put|split|kept|found)\b(?! (?:on|by|at)\b)|^(?:in )?summary[:,]"
    r"|\b(?:is|are) (?:now )?(?:done|fixed|implemented|live|merged)\b|^我?已|^总结[:：]",
    re.I,
)
_REMAINS = re.compile(
    r"^(?:next(?: steps?| up)?|remaining|todo)[:,]|\b(?:the next step is"
    r"|remains? to|left to do|yet to|not yet|"
    r"(?:is|are) still|still (?:needs?|missing|fail\w*|open|to|has to|have to)"
    r"|(?:is|are) (?:pending|blocked)|"
    r"waiting (?:for|on)|unresolved|unfinished|incomplete)\b"
    r"|(?:\bnot|n['’]t) (?:\w+ )?(?:done|fixed|resolved|finished|complete)"
    r"|下一步|还[需要差剩没]|剩[余下]|尚未|[未没]有?(?:完成|解决|做完|修好)|待办",
    re.I,
)
_NOTHING_REMAINS = re.compile(
    r"\b(?:nothing|no(?: \w+)?) (?:else |is |are )*(?:remain\w*(?: to)?|left to|pending)\b|^let me know\b.*"
    r"|没有(?:剩余|待办)|^如有.*",
    re.I,
)
_FAILS = re.compile(r"\btests? (?:\w+ )?fail|\bfailing\b|(?:测试|用例).{0,4}(?:失败|[没未不]通?过)", re.I)
_DOUBT = re.compile(
    r"\b(?:not|no|never|nothing|none|cannot|almost|nearly|partly|partially"
    r"|mostly|half|but|except|if|once|when|"
    r"until|unless|after|before|whether|should|would|will|step|phase|part|stage)\b|n['’]t\b|[?？]"
    r"|[不没未吗但]|如果|等|差不多|基本|几乎|部分|[一二三四五\d] ?步|阶段|[以之]后|后再",
    re.I,
)
_ALL_OVER = re.compile(
    r"(?:^|[,:，：] ?)(?:all (?:done|finished)|(?:that|this) wraps (?:it )?up"
    r"|(?:everything|all (?:the )?(?:tasks|work)|this(?= is (?:now )?fully)"
    r"|(?:the|this|that) (?:whole |entire )?(?:task|work|feature|bug|issue|ticket|topic|problem))"
    r" (?:is|are|ha(?:s|ve) been) (?:now |fully |all )*(?:done|completed?|finished|resolved|closed)(?: now)?"
    r"|task completed?|任务(?:完成|结束)了?"
    r"|(?:任务|工作)?已?(?:全部|都)已?(?:完成|搞定)了?"
    r"|(?:这个?|该)?(?:任务|工作|问题|需求|话题)(?:已经?|全部|彻底)+(?:完成|解决|搞定|结束)了?)"
    r"(?:(?:[,;:，；]| and| —).{0,60}(?:pass\w*|green|merged|deployed|shipped|verified|通过|上线|合并)了?)?"
    r"[\W_]*$",
    re.I,
)


class Captured(NamedTuple):
    """What a reply says outright."""

    decisions: tuple[str, ...] = ()
    progress: str | None = None
    """Where the work stands. Empty: it has moved on, and the reply does not say how. None: unchanged."""
    finished: bool = False
    """The whole work is said to be over."""
    unfinished: bool = False
    """Something is said to remain, or to fail."""


class _Sentence(NamedTuple):
    text: str
    in_list: bool


def title(prompt: str) -> str:
    """A title cut from the first sentences of a prompt that is masked already."""
    text = " ".join(sentence.text for sentence in _sentences(prompt)[:6]) or " ".join(prompt.split())
    if lead := _LEAD_IN.match(text):
        text = text[lead.end() :] or text
    first = _SENTENCE_END.split(text, maxsplit=1)[0]
    text = first if len(first.encode()) >= _LEAST_TITLE_BYTES else text
    return edits.cut(text, _TITLE_CHARS).rstrip(".。") or text


def captured(reply: str) -> Captured:
    """Read a reply that is masked already."""
    sentences = _sentences(reply)
    texts = [sentence.text for sentence in sentences]
    offers_choice = any(_OFFERS_CHOICE.search(line) for line in reply.splitlines() if line[:1] != "|")
    # Where options are listed, each argues for itself, and so none of them is the reply's own word.
    own = [s.text for s in sentences if not (offers_choice and (s.in_list or _NAMES_AN_OPTION.match(s.text)))]
    statements = [
        text
        for text in own
        if not (_SAYS_NOTHING.match(text) or _TELLS_NEXT_MOVE.search(text))
        and not text.endswith(("?", "？", ":", "："))
    ]

    decisions = [text for text in statements if _is_decision(text)][:_DECISIONS_A_REPLY]
    remaining = [text for text in statements if _remains(text) and not _HEDGES.search(text)]
    unfinished = any(_remains(text) or _FAILS.search(text) for text in texts)
    is_short = len(reply) <= _PROGRESS_CHARS and not offers_choice
    progress = _progress([text for text in statements if text not in decisions], remaining, is_short)
    reports_work = any(_REPORTS.search(text) or _BARE_DONE.search(text) for text in statements)
    has_moved_on = progress or decisions or reports_work or len(reply) > _PROGRESS_CHARS
    return Captured(
        decisions=tuple(filter(None, map(storable, decisions))),
        progress=storable(progress) if has_moved_on else None,
        finished=not unfinished and any(_ALL_OVER.search(text) and not _DOUBT.search(text) for text in texts),
        unfinished=unfinished,
    )


def storable(text: str) -> str:
    """A model's words through the gate; empty when it refuses them, or they look planted."""
    try:
        text = edits.line(text, edits.NOTE_CHARS)
    except PiMemoryError:
        return ""
    return "" if suspicion(text) else text


def readable(reply: str) -> str:
    """A reply masked, and of a huge one only the two ends."""
    return edits.both_ends(Query(reply, None).text, 2 * _READ_CHARS)


def _is_decision(sentence: str) -> bool:
    """Whether it says what was decided, with no hedge, naming the thing and not "the first option"."""
    if len(sentence) > edits.DECISION_CHARS or not _DECIDES.search(sentence) or _HEDGES.search(sentence):
        return False
    return bool(tokens(_MERE_REFERENCE.sub(" ", sentence)))


def _progress(statements: list[str], remaining: list[str], is_short: bool) -> str:
    """All that a short reply states. Of a long one, an opening report of what was done, and what remains."""
    if is_short:
        chosen = statements
    else:
        chosen = [text for text in statements[:2] if _REPORTS.search(text) and not _HEDGES.search(text)][:1]
        chosen += [text for text in remaining[-1:] if text not in chosen]
    while len(text := _joined(chosen)) > _PROGRESS_CHARS:
        del chosen[0]
    return text if remaining or len(set(tokens(text))) >= _LEAST_TERMS else ""


def _sentences(text: str) -> list[_Sentence]:
    """The prose of a Markdown text, without code or tables. A heading such as "Decision" labels the next."""
    found: list[_Sentence] = []
    fence = label = ""
    for line in text.removeprefix("\ufeff").splitlines():
        mark, plain = _FENCE.match(line), " ".join(_MARKUP.sub("", line.strip()).split())
        if fence:
            fence = "" if mark and mark[1].startswith(fence) else fence
        elif mark:
            fence, label = mark[1], ""
        elif line.lstrip().startswith("#") or (len(plain) < 14 and plain.endswith((":", "："))):
            label = f"{plain.rstrip(':：')}: " if _LABEL.fullmatch(plain.rstrip(":：")) else ""
        elif any(map(str.isalnum, plain)) and not plain.startswith("|"):
            parts = filter(None, map(str.strip, _SENTENCE_END.split(label + plain)))
            found += (
                _Sentence(_COURTESY.sub("", part) or part, bool(_LIST_MARK.match(line))) for part in parts
            )
            label = ""
    return found


def _joined(sentences: list[str]) -> str:
    """Items of a list have no stop of their own, so they get a semicolon."""
    parts = (s if s[-1] in "。！？；" else f"{s} " if s[-1] in ".!?;:" else f"{s}; " for s in sentences)
    return "".join(parts).rstrip("; ")


def _remains(sentence: str) -> bool:
    return bool(_REMAINS.search(_NOTHING_REMAINS.sub("", sentence)))
