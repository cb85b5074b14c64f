"""The parts that rules are built from: the words that name a secret, what links them to it, and its value."""

PASSWORD_LABEL = (
    r"(?i:pass(?:word|wd|phrase|code)|pwd)(?:\d|_(?:PROD|DEV|TEST|STAGING))?"
    r"|(?<![A-Za-z])(?:(?i:pass|pw|psk)|PIN(?: code| ?码)?)|(?<=[a-z])Pass|密[码碼]|口令"
)
KEY_LABEL = (
    r"(?i:(?:api|access|secret|private|account|app|auth|client|master|signing|encryption|license"
    r"|subscription)[ _-]?key(?:_base|-data)?|secret|token|private_key_id|credentials?)"
    r"|(?<![A-Za-z])(?:PAT|[AS]K(?![A-Za-z]))|[密秘私][钥鑰]|金鑰|令牌|凭[证据]|授权码"
)
VAGUE_KEY_LABEL = (
    r"(?i:(?:key|secret|token|password)(?:[_-][a-z\d]{1,12}){0,2}"
    r"|(?<![a-z])(?:auth|sig|signature|salt|[as]k|jwt|hmac))"
)
"""Words that as often name something harmless, such as a cache key."""
PASSWORD_INITIALS = "pP密口"
KEY_INITIALS = "acelmpstACELMPST密秘私金令凭授"

UNQUOTED = r"[!#-&(-_a-~\xc0-\u052f]"
"""One character of a value that has no quotes around it."""
_NEXT_FIELD = r"[;&,][\w ]{1,30}=|</|\\n"
_CLOSING = r"[.,;:)\]}]{1,4}(?:[^!-~]|[\"'`]|$)|\)]\("
VALUE = (
    r"(?P<quote>\\?[\"'`“‘「『【]|\*\*(?=\w))?(?P<value>(?(quote)(?:(?!(?P=quote))(?:\\.|[^\n”’」』】]))++"
    rf"|(?:\[REDACTED]|(?!{_NEXT_FIELD}|{_CLOSING}){UNQUOTED})++))"
)
"""A quoted string, or a run of characters up to a space, the next field or closing punctuation."""
GAP = "[ \t\u3000\xa0]{0,40}+"

_ASSIGNED = (
    rf"(?:\\?[\"'`]]?|\*\*)?{GAP}"
    r"(?:: ?(?:str|string) ?=|:=|\?=|=>|[=:：＝](?![=:])(?:\*\* )?|>(?=[^\s<]{1,200}</))"
)
_STATED_IN_ENGLISH = (
    r"(?i:'s(?: now| still)?(?= )|[\"'`]?(?: \([^\n()]{1,30}\))?"
    r"(?: (?:for|of|to|on)(?: [\w.@/':-]{1,60}){1,5}?)?"
    r"(?: (?:is|was|(?:will|should|must) be|remains|becomes"
    r"|(?:is |was |has been |got )?(?:changed|set|reset|updated|rotated) to)"
    r"(?: now| still| just|, [a-z ]{1,20},)?(?::|(?= ))|:))"
)
_STATED_IN_CHINESE = (
    rf"{GAP}(?:[(（][^\n()（）]{{1,20}}[)）])?(?:我们?)?(?:默认|统一|现在|目前|暂时|应该|已经?|[都就还也]){{0,2}}"
    r"(?:[是为為]|(?:修?改|设置?|设定|重置|换|更新)[成为]了?|如下|(?=[:：])) ?[:：]?"
)
# The label as a string of its own: a name and value pair, or the first argument of a call.
_PAIRED = (
    r"[\"'],? ?[\"']?(?i:value)[\"']? ?[:=](?= ?[\"'])|(?<=[A-Z]{3})[\"'],(?= ?[\"'][^\s\"']{1,200}[\"']\))"
    r"|</key> ?<string>|\">(?=[^\s<]{1,200}</)"
)
POINTED_TO = (
    r" (?:to|[-–—]|->|→)(?= [\"'`]| [A-Za-z]{0,20}[\d@#!])|(?:请?[用填]|使用|输入)(?= ?[A-Za-z]{0,20}[\d@#!])"
)
"""A weak link, as in "change the password to X". The value must be quoted, or hold a digit or a symbol."""
ADJOINING = r"(?=[ \t])|(?<=[^\x00-\x7f])"
"""No link at all, as in "password X"."""


def labelled(initials: str, names: str, *more_links: str) -> str:
    """The pattern for a label, a link and a value. `initials` holds the first letter of each of `names`."""
    link = "|".join((_ASSIGNED, _STATED_IN_ENGLISH, _STATED_IN_CHINESE, _PAIRED, *more_links))
    # The look-ahead spares trying each name at each character.
    return rf"(?=[{initials}])(?P<name>{names})(?P<link>(?:{link}){GAP}){VALUE}"
