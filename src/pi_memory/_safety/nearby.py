"""Rules for a secret that a sentence names in any other way: "use X as the API key", "here is my token, X".

No list of wordings is complete, so these rules start from the value. The less it looks like anything but a
secret, the further off and the vaguer its label may be.
"""

import re

from pi_memory._safety import value_shapes as shapes
from pi_memory._safety.labels import KEY_LABEL, PASSWORD_LABEL, UNQUOTED
from pi_memory._safety.rule import Rule, regex

_CHARS_BEFORE, _CHARS_AFTER = 80, 50
_SENTENCE_END = r"[.!?] |[。！？]"
_ANY_LABEL = (
    r"(?i)(?:key|token|secret|credential|passw(?:or)?d|passphrase)(?![a-z])"
    r"|\b(?:api keys|secrets|credentials|creds|pat|[as]k|aksk|auth|authenticate|authorize|bearer)\b"
    r"|[密秘私金][钥鑰]|令牌|凭[证据]|密[码碼]|口令|授权码|鉴权"
)
_DEFINITE_LABEL = (
    r"(?i)(?:api|access|secret|app|signing|encryption|license|master)[ _-]?keys?\b|secret\b|password\b"
    r"|(?:api|access|auth|bot|bearer|refresh|deploy|my|our|new|this)[ _-]?token\b|\b(?:[as]k|aksk)\b"
    r"|[密秘私金][钥鑰]|令牌|密[码碼]"
)
_ABOUT_LOGGING_IN = (
    r"(?i)pass(?:word|wd|phrase)|\b(?:pwd?|creds|credentials|(?:log|sign)(?:ged|ed)?[ -]?(?:in|on)(?:to)?)\b"
    r"|密[码碼]|口令|登[录陆錄入]|账[号户]"
)
_NAMES_SOMETHING_PUBLIC = (
    r"(?:(?i:(?<![a-z])(?:ids?|uuid|commit|rev|revision|hash|sha-?\d*|md5|digest|checksum|etag|fingerprint"
    r"|version|request|trace|build|job|run|branch|file|bucket|nonce|kid|ssh-\w+|nistp\d+|user(?:name)?|account"
    r"|(?:pub(?:lic|lishable)?|cache|idempotency|primary|partition|object|host|gpg|ssh|sort|s3|site)"
    r"[ _-]?key\d*|(?:page|next|continuation|sync)[ _-]?token))"
    r"|[a-z](?:Id|ID|Hash)|提交|哈希|指纹|公钥|版本|编号|用户名|账号)(?: is| was)?[\s\"'`:：=#(是为*]{0,6}$"
)
"""What stands just before a random value that is no secret."""
_OBJECT_ID = (
    r"(?:pk|price|prod|cus|sub|acct|evt|pi|ch|req|msg|resp|call|toolu|chatcmpl|org|proj|file|sha\d+)[_-].*"
)
_COMMIT_OR_UUID = r"[\da-f]{40}|[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"
_ADDRESS_OR_REFERENCE = (  # bob@host, pkg@18, repo#12, $VARIABLE, %2F
    r".*@(?:.*\..*|[a-z][a-z\d-]*|v?\d\d?)|[\w./-]*#L?\d{1,5}(?:-L\d+)?"
    r"|.*(?:\$(?:[{(]|[A-Z]{2})|%[\dA-F]{2}).*"
)
_PRESENTED = r"(?:[,:，：—是]| is|'s| here| -) ?[\"'`]?$"
"""What stands before a value that is being handed over, rather than cited as in "fixed in X"."""
_CHOOSING_VERB = r"(?i)\b(?:use|using|with|enter|type|try) [\"'`]?$"

_WORD_START = r"(?<![^\s\"'`(\[:=,\x80-\U0010ffff])"
_LABEL_AFTER = (
    r"[\"'`”」]?(?: (?P<link>is|was|as|for) (?:[\w'-]{1,20} ){0,4}?"
    r"| ?(?:作为|当作|当成|[当做]|就?是)[^，。；,]{0,16}?"
    r"| (?:\(|(?:<-|←|[-–—]) )(?:\w{1,20} ){0,3}?)"
    rf"(?P<name>(?P<password>{PASSWORD_LABEL})|{KEY_LABEL})"
    # The label must end its phrase: "X is the password hash" names no password.
    r"(?= (?:for|of|on|to|in|at|and|when|if|from|until|now|here|there|instead|please|I|we|you)\b"
    r"|[.,;!)\"\\，。；！]|登录|即可|就|[来去吧哦]| ?\r?$)"
)


def _context(match: re.Match[str]) -> tuple[str, str]:
    """The text before and after the value."""
    start, end = match.span("value")
    return match.string[max(0, start - _CHARS_BEFORE) : start], match.string[end : end + _CHARS_AFTER]


def _sentence(before: str, after: str) -> str:
    """The part of the context that is in the value's own sentence."""
    return f"{regex(_SENTENCE_END).split(before)[-1]} {regex(_SENTENCE_END).split(after)[0]}"


def _is_named_as_public(before: str) -> bool:
    return bool(regex(_NAMES_SOMETHING_PUBLIC).search(before[-30:]))


def _is_key_near_label(match: re.Match[str]) -> bool:
    """Judge a long run of letters and digits by the labels around it."""
    value, (before, after) = match["value"], _context(match)
    is_random = shapes.is_random(value) or shapes.fits(value, r"(?:[a-z]*+\d++){3,}[a-z]*")
    if not is_random or shapes.fits(value, _OBJECT_ID, shapes.PLACEHOLDER):
        return False
    if shapes.fits(value, _COMMIT_OR_UUID):
        label = regex(_PRESENTED).search(before) and regex(_DEFINITE_LABEL).search(_sentence(before, ""))
    elif shapes.is_gibberish(value):
        label = regex(_ANY_LABEL).search(f"{before} {after}")
    elif shapes.fits(value, r"[a-z\d]+|[A-Z\d]+"):  # hashes and ids look like this too
        label = regex(_DEFINITE_LABEL).search(_sentence(before, after))
    else:
        return False
    return bool(label) and not _is_named_as_public(before)


def _is_password_near_label(match: re.Match[str]) -> bool:
    """Judge a word with a digit in it. It must be random or hold a symbol, in a sentence about logging in."""
    value, (before, after) = match["value"], _context(match)
    has_symbol = shapes.fits(value, r"(?=.*[A-Za-z]{2})[A-Za-z\d].*[!@#$%^&*].*")
    return (
        (has_symbol or (len(value) > 9 and value.isalnum() and shapes.is_gibberish(value)))
        and shapes.could_be_password(value.rstrip("!*"))
        and not shapes.fits(value, _ADDRESS_OR_REFERENCE)
        and bool(regex(_ABOUT_LOGGING_IN).search(_sentence(before, after)))
        and not _is_named_as_public(before)
    )


def _is_secret_before_label(match: re.Match[str]) -> bool:
    """Judge X in "X is the password" or "use X as the API key"."""
    value, (before, _) = match["value"], _context(match)
    if not match["password"]:
        return shapes.could_be_key(value) and (match["link"] != "for" or shapes.is_random(value))
    if match["name"].lower() == "pass":
        return False
    is_chosen = match["link"] == "as" and regex(_CHOOSING_VERB).search(before)
    return shapes.could_be_password(value) or bool(is_chosen and shapes.is_arbitrary_word(value))


KEY_NEAR_LABEL = Rule(
    "API key",
    r"(?<![\w+/\\%.@~$-])(?P<value>\w[\w+/-]{15,}+={0,2})(?![\w(@]|\.\w)",
    _is_key_near_label,
)
PASSWORD_NEAR_LABEL = Rule(
    "password",
    rf"{_WORD_START}(?P<value>(?=[A-Za-z_!@#$%^&*.-]{{0,40}}+\d)[\w!@#$%^&*.-]{{6,40}}[\w!@#$%^&*])"
    rf"(?=[.,;:)]?(?!{UNQUOTED}))",
    _is_password_near_label,
)
SECRET_BEFORE_LABEL = Rule(
    "password", rf"(?<!{UNQUOTED})(?P<value>{UNQUOTED}{{4,200}}+)(?={_LABEL_AFTER})", _is_secret_before_label
)
