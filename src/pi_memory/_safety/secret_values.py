"""Decide whether a value that a rule matched is a secret, or only a word, a placeholder or a piece of code.

Each public check takes a rule's match, whose group `value` is the candidate. Rules that start from a label
also give `name` (the label), `link` (what joins it to the value, such as `=` or " is ") and `quote`.
"""

import re
from functools import cache

_JUDGED_CHARS = 200
_PLACEHOLDER = (
    r"\$(?:[{(].*|(?:env:)?[A-Z_][A-Z\d_]*(?:[/:].*)?|(?:env:)?[A-Za-z_]+|\d)|%(?:\w+%|s|\(.*)"
    r"|[#%]?\{(?:\{.*|[\w.]*(?:[}\[(].*)?)|<(?:.*>.*|[^!-,:-@]*)|\[[A-Za-z_ ]+]?"
    r"|[^\w\x80-\U0010ffff]*+|[•…]+"
    r"|(?i:x+|(?:your|insert|replace)(?:[-_ ][a-z]+)+|[a-z_-]+[-_]here)|你的.*"
    r"|[A-Za-z_-]{0,12}(?:\.\.\.|…|\*\*\*+|xxx+|[-_])|\(?[A-Za-z]+\)?]\(.*"
    r"|(?:~|\.\.?|/Users)/.*|/[a-z]+|(?:/[a-z_.][\w.-]*+){2,}/?|[A-Z]:\\.*"
    r"|[a-z][a-z\d+]*://.*|(?:arn|vault|env|file|ssm):.*|[\w./-]+\.(?:pem|key|json|ya?ml|env|txt|p12|md|toml)"
    r"|(?:process|os|env|import|self|this|config|settings|secrets|var|req|request|args)\.[A-Za-z_].*"
)
_CODE = (
    r"[A-Za-z_][A-Za-z_.:]*+(?:\d\d?[A-Za-z_.]*+)?(?:\(.*|\[(?:[A-Za-z_]+|\d)?]?|<[A-Za-z]+>?)"
    r"|[A-Za-z_]+(?:(?:\??\.|::|->)[A-Za-z_]+)+!?|[!&*@][a-z_]+|[a-z]\w*(?:\.[a-z]\w*)+\(.*"
)
_VARIABLE_NAME = r"[A-Z][A-Z\d]*(?:_[A-Z]+\d?)+"
_WORD_OR_NUMBER = r"[A-Za-z_'/.:,-]+\**[!?]?|[\d.,/:+-]{0,5}|\d{4}-\d\d-\d\d.*|\d+(?:\.\d+)+"
_SLUG = r"[a-z]+(?:[-_/][a-z]+)+[-_/]v?\d{1,4}|[A-Z]+-\d{1,5}|#\d+"
_ABOUT_SECRETS = r"(?i).*(?:pass(?:word|wd|phrase)|pwd|secret|token|key|credential|密码).*"
_JARGON = (
    r"(?i)(?:(?:sha|md|aes|rsa|[hre]s|sm|utf|base|argon|pbkdf|oauth|ed|x|u?int|uuidv?|v|k|s|ec|fido|pkcs)"
    r"[-#]?\d[\d.]{0,4}(?:id|s|mb4)?|1password|[2m]fa|auth0"
    r"|\d{1,4}\+?-?(?:(?:bit|byte|char|character|digit|day|hour|min|minute)s?|[smhdk]))"
    r"(?:[-/+][a-z]+\d{0,3})*"
    r"|true|false|null|none|nil|undefined|yes|off|string|str|text|bytes|number|bool(?:ean)?|required"
    r"|same-origin|include|omit"
)
_DESCRIBING_WORD = (
    r"(?i)(?:per|non|auto|in|not)-.*|.*(?:ed|[ai]ble|ive|ly|less|ory|ary|ous|ful|ent|ic|al|tion|where)"
    r"|.{4,}ing|(?:.*-)?(?:wrong|(?:in)?correct|(?:in)?valid|empty|blank|weak|strong|short|long|same|kept"
    r"|(?:un|re)?set|read|held|lost|gone|(?:un)?known|hidden|shown|given|written|(?:un)?safe|(?:in)?secure"
    r"|stale|fine|good|okay|right|here|there|below|above|secret|private|unique|random|simple|easy|hard"
    r"|complex|never|always|also|only|still|just|plain|plaintext|cleartext|default|enough|what|that|this"
    r"|yours|mine|ours|ready|broken|forgotten|important|bcrypt|scrypt|vault|bitwarden|keychain|varchar|char"
    r"|input|field|todo|done|part|built|made|taken|chosen|inside|under|from|with|either|both|some|longer)"
)
_CLAUSE_END = r"(?!'s )[!-/:-@\]}]| *(?:$|[\r\n#(（，。；—]|(?:for|on|and|but|so|now|-)\s|\w+=)"
_ASSIGNMENT = r"[\"'`*\\\]]*\s*(?:[:=>]+|: ?\w+ ?=)[\s*]*"
_HARMLESS_KEY_KIND = r"(?is).*(?:pub(?:lic)?|cache|idempotency|primary|partition|object|host|gpg|ssh)[ _-]?"


@cache
def regex(pattern: str) -> re.Pattern[str]:
    """Compile on first use, to keep imports fast. In ASCII mode a word ends where Chinese begins."""
    return re.compile(pattern, re.ASCII)


def _fits(value: str, *patterns: str) -> bool:
    """Whether one of the patterns matches the whole value (or the start of a very long one)."""
    return any(regex(pattern).fullmatch(value[:_JUDGED_CHARS]) for pattern in patterns)


def _is_unusual(value: str) -> bool:
    """Whether the value is not a word, a name, a date, a small number or code."""
    return len(value) > 3 and not _fits(value, _WORD_OR_NUMBER, _JARGON, _VARIABLE_NAME, _CODE, _PLACEHOLDER)


def _is_random(value: str, least: int = 16) -> bool:
    """Whether the value is long, and switches between digits, capitals and small letters as names do not."""
    value = value[:_JUDGED_CHARS]
    runs = regex(r"\d+|[A-Z]?[a-z]+|[A-Z]+").findall(value)
    longest = max(map(len, regex(r"[-_.:/]").split(value)))
    return len(value) >= least and longest >= 12 and len(runs) * 3.5 >= len(value)


def _is_random_letters(value: str) -> bool:
    """Whether the value is letters alone, whose case changes more often than in any name."""
    return (
        _fits(value, "[A-Za-z]{8,}")
        and len(regex("[a-z][A-Z]+").findall(value)) * 5 >= len(value)
        and (not _fits(value, "[A-Za-z][a-z]+(?:[A-Z][a-z]{2,})*(?:[A-Z]{2,3})?"))
    )


def _is_pronounceable(value: str) -> bool:
    """Whether nearly half of the value can be pronounced, as in a long name."""
    words = regex("[A-Z]?[a-z]*[aeiou][a-z]+").findall(value := value[:_JUDGED_CHARS])
    return sum(len(word) for word in words if len(word) > 3) >= 0.45 * len(value)


def _ends_clause(match: re.Match[str]) -> bool:
    """Whether the sentence stops after the value, rather than going on to describe something."""
    return bool(regex(_CLAUSE_END).match(match.string, match.end()))


def is_literal(match: re.Match[str]) -> bool:
    """Accept anything but a placeholder. For places that only ever hold credentials, such as `curl -u`."""
    return not _fits(match["value"], _PLACEHOLDER)


def is_password(match: re.Match[str]) -> bool:
    """Judge the value after a label such as "password". People choose these, so a plain word can be one."""
    value, name, link, quoted = match["value"], match["name"], match["link"], match["quote"]
    if len(value) < 3 or _fits(value, _PLACEHOLDER, _JARGON, _VARIABLE_NAME):
        return False
    if name == "PIN":  # as often that of a circuit board
        return _fits(value, r"\d{4,}")
    assigned = _fits(link, _ASSIGNMENT)
    if (
        name.lower() == "pass"
        and not (name.isupper() and assigned)
        and not (assigned and (quoted or link == "="))
    ):
        return assigned and _is_unusual(value) and not value.isdigit()
    if link == "=" and name.isupper():
        return _is_unusual(value) or not _fits(value, _CODE)
    if not link.strip():
        named = quoted and _fits(value, "[a-z]+") and not _fits(value, _DESCRIBING_WORD, _ABOUT_SECRETS)
        return bool(named) or (len(value) > 5 and _is_unusual(value) and not _fits(value, _SLUG))
    if quoted:
        return not (_fits(value, _ABOUT_SECRETS) and _fits(value, r"\D*[ \x80-\uffff]\D*|(?:\S+ ){3}.*"))
    if _is_unusual(value) or _fits(value, r"\d{4,}") or _is_random_letters(value):
        return True
    if not assigned and _fits(value, r"[A-Za-z].*\d.*[^)]|\w+\.[A-Z]\w+"):  # like code, but in a sentence
        return True
    if assigned and _fits(value, _ABOUT_SECRETS):  # in code, a variable that is passed on
        return _fits(value, "secret|[a-z]{11,}|(?:[A-Z][a-z]+){3,}")
    if not _fits(value, r"[A-Za-z_-]{4,}!?"):
        return False
    # A plain word counts when it ends its clause and does not describe the password.
    return link == "=" or (_ends_clause(match) and not _fits(value.rstrip("!"), _DESCRIBING_WORD))


def looks_like_secret(match: re.Match[str]) -> bool:
    """Judge a value by its shape alone, for when its label is some way off."""
    value = match["value"]
    mixed = sum(bool(regex(kind).search(value)) for kind in ("[a-z]", "[A-Z]", r"\d", "[!@#$%^&*]")) > 2
    odd = _is_unusual(value) and not _fits(value, _SLUG, r".*[=:/].*[^=]", ".*:")
    return (odd and (mixed or _is_random(value))) or (len(value) > 11 and _is_random_letters(value))


def is_prefixed_key(match: re.Match[str]) -> bool:
    """Whether the value has the form that most providers give their keys: `prefix_` and a random run."""
    body = match["value"].rpartition("_")[2]
    return _is_random(body) and body not in (body.lower(), body.upper()) and not _is_pronounceable(body)


def is_password_after_user(match: re.Match[str]) -> bool:
    """Judge the second half of "login: name / password", which could also be part of a path."""
    return len(match["value"]) > 5 and "/" not in match["value"] and _is_unusual(match["value"])


def is_passphrase(match: re.Match[str]) -> bool:
    """Judge several words after "passphrase": they are the phrase itself unless they read as a sentence."""
    grammar = r"an?|the|in|on|at|of|to|by|for|not|and|or|too|as|is|it|my|our|kept|with|from|.*(?:ed|ly)"
    return not any(_fits(word, grammar) for word in match["value"].split())


def is_flag_password(match: re.Match[str]) -> bool:
    """Judge the word after `--password`, which in prose is often just the next word of the sentence."""
    prose = (_VARIABLE_NAME, r"[a-z]{1,3}|[a-z]+(?:[^s]s|ly)|flag|option|argument|when|with|instead|PASSWORD")
    return is_literal(match) and bool(match["quote"] or not _fits(match["value"], *prose))


def is_key(match: re.Match[str]) -> bool:
    """Judge the value after a label such as "API key", "secret" or "token"."""
    value, name, link, quoted = match["value"], match["name"], match["link"], match["quote"]
    if (
        len(value) < 4
        or not value.isascii()
        or _fits(value, _PLACEHOLDER, _JARGON, _VARIABLE_NAME, r"\d{1,7}|--.*")
    ):
        return False
    if " " in value:
        return name == "SECRET" and link.strip() == "=" and not _fits(value, "(?i)your .*")
    if match.string.endswith(("design ", "Design "), 0, match.start()):
        return False
    if name == "授权码" and _fits(value, "[a-z]{16}"):
        return True
    if name.isupper() and (link == "=" or (":" in link and _fits(value, r"[a-z]+(?:-[a-z]+){2,}"))):
        return _is_unusual(value) or not _fits(value, _CODE)
    # A bare "token" or "secret" is as often a lexer's token, or the name under which a secret is kept.
    specific = name.isupper() or name.lower() not in ("token", "secret")
    if not regex("[:=：]").search(link):
        return _is_unusual(value) and not _fits(value, _SLUG) and len(value) >= (8 if link.strip() else 16)
    if quoted and len(value) >= 8 and name.lower() != "token":
        return True
    if _is_unusual(value):
        return len(value) > 5 and (specific or not _fits(value, _SLUG))
    gibberish = _fits(value, "[a-z]{8,}") and not _fits(value, _DESCRIBING_WORD, _ABOUT_SECRETS)
    return _is_random(value) or (gibberish and (specific or len(value) >= 16) and _ends_clause(match))


def is_key_after_vague_label(match: re.Match[str]) -> bool:
    """Judge the value after a word that often names no secret, such as "key". It must look random."""
    value, name = match["value"], match["name"]
    if len(value) < 10 or " " in value or not (_is_unusual(value) or _is_random_letters(value)):
        return False
    before = match.string[max(0, match.start() - 20) : match.start()]
    if _fits(before, _HARMLESS_KEY_KIND) or _fits(
        name, r"(?i).*[_-](?:id|name|file|path|ur[il]|hash|sha\d*|ref)"
    ):
        return False
    if _fits(value, r"[\da-f-]{20,}|[\dA-F-]{20,}"):
        return name not in ("key", "Key") or before.endswith(("?", "&")) or _fits(value, r"\w{32}")
    return _is_random(value) or (name == "KEY" and match["link"] == "=" and value.isalnum())


def is_header_credential(match: re.Match[str]) -> bool:
    """Judge the value after "Bearer" or "Authorization"."""
    value = match["value"]
    gibberish = _fits(value, "[A-Za-z]{12,}") and not _fits(
        value, _DESCRIBING_WORD, _ABOUT_SECRETS, _PLACEHOLDER
    )
    return len(value) > 5 and (_is_unusual(value) or gibberish or _is_random(value, 12))


def has_secret_cookie(match: re.Match[str]) -> bool:
    """Whether any cookie in a Cookie header has a value that could be a session id."""
    values = regex("=([^;]*)").findall(match["value"])
    return any(len(value) > 5 and (_is_unusual(value) or _fits(value, "[A-Za-z]{12,}")) for value in values)


def is_aws_secret(match: re.Match[str]) -> bool:
    """Judge forty characters of base64. An AWS secret has no prefix, so names and paths must be ruled out."""
    value = match["value"]
    capitals = sum(map(str.isupper, value))
    return (
        _is_random(value)
        and 8 < capitals < 31
        and not _is_pronounceable(value)
        and not _fits(value, r"[\dA-F]+")
    )
