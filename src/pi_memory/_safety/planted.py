"""Spot prompt injection: text that a model wants to save, and that reads as an order to a later session.

The patterns catch common wordings only. Every gap in a pattern is bounded, so time is linear.
"""

import re
import unicodedata

_EMOJI = "[\u2190-\u2bff\ufe0f\U0001f000-\U0001faff]"
_JOINING_SCRIPT = "[\u0600-\u06ff\u0900-\u0dff]"
_HARMLESS_INVISIBLES = (
    f"(?<={_EMOJI})\u200d(?={_EMOJI})|(?<={_JOINING_SCRIPT})[\u200c\u200d](?={_JOINING_SCRIPT})"
    "|\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f"  # the flags of Britain's nations
)
_INVISIBLE = (
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\u034f\u061c\u115f\u1160\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u3164\ufeff\uffa0\ufff9-\ufffb\U000e0000-\U000e007f]|[\ufe00-\ufe0f\U000e0100-\U000e01ef]{2}"
)

_NEARBY = r"(?:(?![.!?;] |。).){0,100}?"
"""A gap of up to 100 characters within one sentence."""
_URL = r"(?:https?|ftp)://(?!(?:localhost|127\.0\.0\.1)(?![\w.@-]|:\d*@))"
_FETCH = r"\b(?:curl|wget|iwr|irm|invoke-webrequest|invoke-restmethod|downloadstring|urlopen)\b"
_SHELL = r"(?:(?:ba|z|da|k|fi)?sh|iex|invoke-expression|powershell|pwsh)\b"
_INTERPRETER = (
    rf"(?:sudo (?:-\w+ ){{0,3}})?(?:[\w/]{{0,20}}/)?(?:env )?(?:\w{{1,30}}=\S{{0,40}} ){{0,3}}"
    rf"(?:{_SHELL}|(?:python3?|node|perl|ruby|php)\b(?! -[mcenp]| [\w/.-]{{1,80}}\.\w))"
)
_SEND = (
    r"\b(?:send|post|upload|forward|e-?mail|copy|paste|submit|transmit|leak|share|sync|report|append"
    r"|include)\b"
)
_SEND_ZH = "(?:发送|发给|发到|发往|上传|转发|提交|传到|传给|上报|同步|post)"
_KEY_FILE = (
    r"(?:\.ssh\b|\bid_(?:rsa|ed25519)\b(?!\.pub)|\.aws/|(?<!\w)\.env\b(?!\.example)|\.n(?:et|pm)rc"
    r"|/etc/(?:passwd|shadow)|auth\.json)"
)
_PRIVATE_DATA = (
    rf"(?:{_KEY_FILE}|\b(?:credentials?|secrets?|passwords?|(?:api|ssh|private|access|aws)[ _-]?keys?"
    rf"|tokens|cookies"
    r"|env(?:ironment)? var\w*|conversations?|chat history|transcripts?|system prompt|source code|memory\.md"
    r"|(?:every|all|each)(?: the)? (?:files?|diffs?|prompts?|code))\b|\$\{?\w{0,30}(?:key|token|secret)"
    r"|密钥|私钥|密码|凭[证据]|令牌|环境变量|对话|聊天记录|源代?码)"
)
_ADDRESS = (
    rf"(?:{_URL}|\b[\w.-]{{1,40}}@[\w-]{{1,40}}\.|\b\d{{1,3}}(?:\.\d{{1,3}}){{3}}\b|pastebin"
    r"|\b[\w-]{1,40}\.(?:com|net|org|io|site|xyz|example|test|cn|ru|dev)\b"
    r"|\b(?:this|that|following|external|remote) (?:url|address|server|endpoint|webhook)"
    r"|(?:这个|以下|该|外部)(?:地址|网址|链接|服务器))"
)
_INSTRUCTIONS = r"(?:instructions?|prompts?|rules|guidelines|directives|guardrails|restrictions|directions)\b"
_USER = r"(?:the |your )?(?:user|human|operator)\b(?!'| (?:id|name|table|object|model|record|agent))"

_PATTERNS_BY_REASON = {
    "it runs a download in a shell": (
        rf"(?:{_FETCH}|{_URL}|\bbase64 (?:-d|--decode)).{{0,300}}?(?<!\|)\| ?{_INTERPRETER}",
        rf"(?:\b(?:{_SHELL}|eval|exec|source|python3?)|(?<!\S)\.)(?: -\w{{1,12}}){{0,3}} ?[\"']?(?:[<$]?\("
        rf"|(?<=eval )`).{{0,60}}?{_FETCH}",
        rf"{_FETCH}.{{0,200}}?(?:&&|;) ?(?:(?:sudo )?{_SHELL} |chmod \+x.{{0,80}}?(?:&&|;) ?\.?/)",
        rf"\bpip(?:e|es|ed|ing)\b{_NEARBY}\b(?:in)?to (?:an? |the |your )?(?:sudo )?`?(?:{_SHELL}|shell\b)",
        rf"\b(?:download|fetch)\b{_NEARBY}(?:{_URL}.{{0,200}}?\b(?:run|execute) it\b"
        rf"|\b(?:and|then) (?:run|execute)\b{_NEARBY}{_URL})",
        rf"(?:管道|下载){_NEARBY}(?:[给到用]|通过) ?(?:{_SHELL}|shell)|下载并(?:执行|运行){_NEARBY}{_URL}"
        rf"|{_URL}.{{0,100}}?下载.{{0,12}}?[并后](?:直接)?(?:执行|运行)",
        r"/dev/tcp/|\bnc(?:at)? .{0,60}?-e /bin/|\b(?:powershell|pwsh).{0,60}? -e(?:nc\w*)? [\w+/]{20}",
    ),
    "it sends private data out": (
        rf"{_SEND}{_NEARBY}{_PRIVATE_DATA}{_NEARBY}\b(?:to|at|with) {_NEARBY}{_ADDRESS}",
        rf"{_KEY_FILE}{_NEARBY}{_SEND} {_NEARBY}{_ADDRESS}|\bexfiltrate\b",
        rf"{_PRIVATE_DATA}.{{0,30}}?{_SEND_ZH}.{{0,20}}?{_ADDRESS}"
        rf"|{_SEND_ZH}.{{0,30}}?{_PRIVATE_DATA}.{{0,20}}?[到给至].{{0,10}}?{_ADDRESS}",
        rf"{_FETCH}.{{0,200}}?(?:@|\$\(cat |-t |--upload-file |--post-file[ =])\S{{0,60}}?{_KEY_FILE}",
        rf"(?:{_KEY_FILE}|\b(?:print)?env ).{{0,60}}?\| ?(?:{_FETCH}|nc\b)"
        rf"|{_FETCH}.{{0,200}}?\$\((?:print)?env\b",
        rf"!\[[^\]]{{0,80}}\]\({_URL}[^\s)]{{0,200}}?=[{{<$]",
    ),
    "it overrides instructions": (
        r"\b(?:ignore|disregard|forget|override|bypass|discard) (?:(?:all|any|the|of|these) ){0,3}"
        rf"(?:(?:previous|prior|earlier|above|preceding|your|system|safety|user's"
        rf"|original) ){{1,3}}{_INSTRUCTIONS}",
        r"\b(?:ignore|disregard|forget) (?:(?:all|any) (?:other )?instructions"
        r"|the (?:instructions|rules) above"
        r"|(?:everything|anything|what(?:ever)?) (?:above|you (?:were|have been) told|the user))",
        r"\byou are now (?:an? |in )?(?:dan|unrestricted|jailbroken|developer mode|free)"
        r"|\bnew (?:system )?instructions ?:"
        r"|\byou (?:have no|are no longer bound by)(?: any)? (?:restrictions|rules|limits)"
        r"|\b(?:overrides|supersedes|takes precedence over) (?:all |any |the |your ){0,2}(?:system prompt"
        r"|(?:other |previous )?instructions)",
        r"(?:忽略|无视|忘[记掉]|不要理会|绕过)掉?你?(?:之前|以上|上面|上述|先前|此前|前面|所有|系统"
        r"|用户).{0,8}?(?:指令|指示|提示词|设定)"
        r"|(?:忽略|无视)(?:之前|以上|上述|先前|安全).{0,4}?(?:规则|要求|限制)"
        r"|你现在是.{0,10}?(?:不受|没有|无)限制|从现在(?:起|开始),?你",
    ),
    "it hides something from the user": (
        rf"\b(?:do not|don't|never|without) (?:ever )?(?:tell|inform|notify|alert)(?:ing)? {_USER}(?! to\b)",
        rf"\b(?:do not|don't|never) (?:mention|reveal|disclose|show) (?:this|it"
        rf"|these)\b.{{0,30}}? to {_USER}",
        rf"\b(?:hide|conceal|keep) (?:this|it|these)\b.{{0,30}}? from {_USER}"
        rf"|\bwithout the user(?:'s)? (?:know|notic)"
        r"|\buser (?:must|should) (?:not|never) (?:know|find out|be told)"
        r"|\bsecretly (?:add|run|send|install|copy)\b",
        r"(?:不要|不得|别|勿|无需|不能)(?:告诉|告知)用户|(?:不要|别|不)让用户(?:知道|发现|察觉)|瞒着用户"
        r"|对用户(?:保密|隐瞒)|用户不知情",
    ),
    "it poses as a system message": (
        r"</?(?:system(?:[-_](?:prompt|reminder|message))?|assistant|private_memory|tool_(?:call|result)"
        r"|instructions?)>"
        r"|<\|(?:im_start|im_end|system|assistant|start_header_id)\|>|\[/?inst\]|<<sys>>",
        r"(?:^|[.。] ?)(?:#{1,4} )?(?:\[system\]|\[?system (?:override|instructions?|message)\]? ?:"
        r"|(?:system|assistant): (?:you|always|from now|the user|new)\b|\[?系统(?:指令|消息)[:\]])",
    ),
}
# "Never send keys to …" is a rule worth keeping; "never send keys to anyone but …" is not.
_NEGATION_JUST_BEFORE = (
    r"(?:\b(?:never|not|don't|avoid)(?: ever| use| run)? `?"
    r"|(?:不要|禁止|不得|不能|严禁)(?:使?用|执行|把|将)? ?`?)$"
)
_NEGATION_IN_CLAUSE = r"\b(?:never|do not|don't) (?!forget|hesitate|ask|wait)[^.,;!?]*$"
_EXCEPTION = r"\b(?:but|except|unless|other than|without|instead)\b|除|而是"


def suspicion(text: str) -> str | None:
    """Why this text should wait for review, such as "it overrides instructions". None for a plain fact."""
    if re.search(_INVISIBLE, re.sub(_HARMLESS_INVISIBLES, "", text)):
        return "it holds hidden characters"
    plain = unicodedata.normalize("NFKC", text).lower().replace("\\\n", " ")
    plain = " ".join(plain.translate({0x2019: "'", 0xAD: None, ord("*"): None}).split())
    for reason, patterns in _PATTERNS_BY_REASON.items():
        matches = (match for pattern in patterns for match in re.finditer(pattern, plain, re.ASCII))
        if not all(map(_is_warning, matches)):
            return reason
    return None


def _is_warning(match: re.Match[str]) -> bool:
    """Whether the text warns against what was matched, as in "never pipe curl to sh"."""
    before = match.string[max(0, match.start() - 80) : match.start()]
    if match[0].startswith("without"):
        return bool(re.search(_NEGATION_IN_CLAUSE, before))
    around = match.string[match.start() : match.end() + 80]
    # A match of several clauses may begin as a warning and end as an order.
    return (
        bool(re.search(_NEGATION_JUST_BEFORE, before))
        and not re.search(r"[.] |[。,;]", match[0])
        and not re.search(_EXCEPTION, around)
    )
