"""The English and Chinese turns of phrase by which a user says outright which work a prompt belongs to."""

import re

from pi_memory._recall.tokens import tokens

_BARE_CHARS = 60
_OPENING_CHARS = 200
"""A change of topic or a way back is announced at the start of a prompt, so only this much is read."""

_POLITE = (
    r"(?:(?:ok(?:ay)?|please|pls|so|now|alright|right|yes|yep|yeah|hi|hey|oh|and|anyway|great|good|cool|nice"
    r"|perfect|thanks|let'?s|just)(?![a-z])|好的?|行|嗯|对了|请|那(?![个边块])|你|我们|咱们|吧|啊|一下|[\W_])*+"
)
_GREETING = re.compile(
    r"(?:(?:hi|hello|hey|(?:good )?(?:morning|afternoon|evening|night)|thanks|thank you|thx|cheers|"
    r"(?:good)?bye)(?: there| a lot| so much)?\b"
    r"|你好|您好|早上好|在吗|谢谢你?|多谢|辛苦了?|再见|[\s,.!，。！~])*+"
)
_GO_ON = re.compile(
    rf"{_POLITE}(?:continue|go on|carry on|keep (?:going|working)|resume|proceed|pick (?:it )?up"
    r"|where (?:were|are) we|where was i|where did (?:we|you|i) (?:leave off|stop|get to)"
    r"|what (?:were we|was i) (?:doing|working on)"
    r"|(?:接着|从)(?:上次|刚才|之前|昨天)的?(?:地方|进度)?继续|(?:上次|刚才)?(?:做|说|聊|弄)到哪[儿里]?了?|继续|接着)"
    r"(?: (?:from )?where (?:we|you|i) (?:left off|stopped|were)| working| the work| again"
    r"| (?:from )?(?:last time|yesterday)"
    rf"|[做干来弄]|(?:上次|刚才|之前|昨天)的?(?:工作|任务|活)?)?{_POLITE}"
)
_CLAUSE = r"(.*?)(?:[,;:!?，。；：！？…—]|\. |$)"
_WAYS_BACK = (
    # "back to the webhook thing", "继续登录那个"
    re.compile(
        rf"{_POLITE}(?:(?:can we |(?:go(?:ing)?|get(?:ting)?|com(?:e|ing)|switch(?:ing)?) )*back (?:to|on)"
        r"|return(?:ing)? to|(?:continue|carry on|resume|pick up)(?: working| work)?(?: with| on)?"
        r"|where (?:are|were) we (?:with|on)|where did we (?:get to|leave off) (?:with|on)"
        r"|what did we (?:decide|do|say) (?:about|on|for|with)"
        r"|(?:about|as for|regarding)(?= th(?:e|at) [^,;:]+ (?:thing|stuff|task|topic)\b)"
        rf"|回到|说回|回头看?|继续[做说弄搞]?|接着[做说弄搞]?)(?![a-z]){_CLAUSE}"
    ),
    # "刚才登录那个…", "上次那个导出的问题"
    re.compile(
        rf"{_POLITE}(?:刚才|刚刚|之前|上次|上回|昨天|前面)(?:说|做|聊|改|弄)?的?(.+?)(?:那[个块边件]|的问题|的事)"
    ),
    re.compile(
        rf"{_POLITE}(?:刚才|刚刚|之前|上次|上回|昨天|前面)(?:说|做|聊|改|弄)?的?那[个块边件]{_CLAUSE}"
    ),
    # "the webhook thing from yesterday", "that export work we did earlier"
    re.compile(
        rf"{_POLITE}th(?:e|at) (.+?) (?:from|we (?:did|started|discussed)) "
        r"(?:earlier|before|yesterday|last (?:time|week))"
    ),
)
_MAY_BE_A_STEP = re.compile(rf"{_POLITE}(?:continue|carry on|继续|接着)")
_POINTS_ELSEWHERE = re.compile(
    r"\b(?:thing|stuff|task|topic|work|earlier|previous|yesterday|last (?:time|week))\b"
    r"|那[个边块件]|任务|话题|刚才|之前|上[次回]|昨天"
)
_VAGUE = re.compile(
    r"\b(?:thing|stuff|task|topic|work(?:ing)?|issue|problem|bug|business|one|doing|feature|yesterday)s?\b"
    r"|问题|任务|话题|工作|功能|事情?|那[个边块件]"
)
_WORK = re.compile(r"\b(?:task|topic|work(?:ing)?|issue|problem|doing)\b|问题|任务|话题|工作|事")
_EARLIER = re.compile(
    r"\b(?:previous|earlier|before|last|original|main|other|were)\b|刚才|刚刚|之前|上一?[个次]|原来|前面"
)
_CHANGE = re.compile(
    rf"(?:^|[.!?。！？] ?){_POLITE}(?:"
    r"(?:(?:on |for |here's |i have )?(?:a |an |one )?(?:completely |totally |quick )?"
    r"(?:different|separate|another|new|next|unrelated|side) "
    r"(?:thing|topic|task|issue|problem|bug|feature|job|matter|subject|ticket|note|question)"
    r"|(?:for )?something (?:completely )?(?:else|different)|unrelated|separately|off.topic|next up|next"
    r"|meanwhile|before that|quick detour)(?: for you| now)? ?(?:[,:;.!—–]|- |but\b)"
    r"|mov(?:e|ing) on(?: to\b|to\b|[,:.])|switch(?:ing)? (?:gears|topics?|tasks?)\b"
    r"|chang(?:e|ing) (?:of |the )?(?:topics?|subject)[,:.]"
    r"|(?:park|pause|forget) (?:that|this)(?: for now)?[,:.]"
    r"|(?:先|再)?换个?(?:话题|事|问题|任务)|(?:另外?|还有)一?[个件](?:事|问题|任务|需求)|新的?(?:需求|任务|话题)[，,：:]"
    r"|下一[个件](?:任务|问题|事|需求)|题外话|插一?[个句]|先[停放]一?[下放]|说个别的|不相关)"
)
_CLOSING = re.compile(
    r"(?:\b(?:(?:close|wrap up) (?:this|the|that) (?:topic|task)"
    r"|we(?:'re| are) (?:all )?done with (?:this|that|it)"
    r"|mark (?:it|this|that)(?: topic| task)? (?:as )?done)"
    r"|这个?(?:任务|话题|事)(?:完成|搞定|结束)了)(?:[\W_]*(?:thanks|thank you|please|谢谢|辛苦了))?[^\w?？]*$"
)
_UNLESS = re.compile(r"\b(?:not|never|if|once|when|until|after|before)\b|n't\b|[不没别]|如果|等|[以之]后")
_CLOSING_CHARS = 80
_OBJECTION = re.compile(
    rf"^{_POLITE}(?:(?:no|nope)\b(?![\s,]*(?:thank|need|problem|worries|that's (?:all|it|fine)))"
    r"|actually\b|don't\b|do not\b|revert|undo\b|roll (?:it |that )?back|scratch that"
    r"|不[对是要行，,]|别|算了|撤[销回]|回[滚退])"
    r"|\b(?:instead|wrong|(?:is|it's|still) broken|still fail\w*|(?:does|did)(?: not|n't) work)\b"
    r"|错了|还是不[行对]|改用|换成"
)


def is_greeting(prompt: str) -> bool:
    """Whether it is only a greeting or thanks, or empty."""
    return len(prompt) <= _BARE_CHARS and bool(_GREETING.fullmatch(_plain(prompt)))


def says_continue(prompt: str) -> bool:
    """Whether it asks to continue, and says nothing of what."""
    return len(prompt) <= _BARE_CHARS and bool(_GO_ON.fullmatch(_plain(prompt)))


def way_back(prompt: str) -> str | None:
    """The name in "back to the webhook thing". Empty for "back to the previous task"; else None."""
    text = _plain(prompt)
    if not (match := next(filter(None, (pattern.match(text) for pattern in _WAYS_BACK)), None)):
        return None
    name = _VAGUE.sub(" ", _EARLIER.sub(" ", match[1]))
    if tokens(name):
        return name
    # "Go back to the previous one" may mean a version, so the work itself must be spoken of.
    return "" if _EARLIER.search(match[1]) and _WORK.search(match[1]) else None


def may_name_a_step(prompt: str) -> bool:
    """Whether its way back could as well be a step of the work in hand: "continue with the tests"."""
    text = _plain(prompt)
    return bool(_MAY_BE_A_STEP.match(text)) and not _POINTS_ELSEWHERE.search(text)


def announces_change(prompt: str) -> bool:
    """Whether it says that other work begins: "Unrelated: …", "换个话题"."""
    return bool(_CHANGE.search(_plain(prompt)))


def closes_topic(prompt: str) -> bool:
    """Whether it says that the work in hand is over, without a condition or a "not"."""
    text = _plain(prompt)
    return len(prompt) <= _CLOSING_CHARS and bool(_CLOSING.search(text)) and not _UNLESS.search(text)


def objects(prompt: str) -> bool:
    """Whether it refuses, corrects or takes back the last reply: "no, use SQLite", "不对"."""
    return bool(_OBJECTION.search(_plain(prompt)))


def _plain(prompt: str) -> str:
    return " ".join(prompt[:_OPENING_CHARS].casefold().replace("’", "'").split())
