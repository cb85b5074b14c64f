"""Tell from its characters what a value is: a word, a number, code, a placeholder, or something random."""

from pi_memory._safety.rule import regex

_JUDGED_CHARS = 200

PLACEHOLDER = (
    r"\$(?:[{(].*|(?:env:)?[A-Z_][A-Z\d_]*(?:[/:].*)?|(?:env:)?[A-Za-z_]+|\d)|%(?:\w+%|s|\(.*)"
    r"|[#%]?\{(?:\{.*|[\w.]*(?:[}\[(].*)?)|<(?:.*>.*|[^!-,:-@]*)|\\?\[[A-Za-z_ ]+\\?]?"
    r"|[^\w\x80-\U0010ffff]*+|[•…]+|[a-z_]+_\*[a-z_]*"
    r"|(?i:x+|(?:your|insert|replace)(?:[-_ ][a-z]+)+|[a-z_-]+[-_]here)|你的.*"
    r"|[A-Za-z_-]{0,12}(?:\.\.\.|…|\*\*\*+|xxx+|[-_])|\(?\[?#?\w+\)?]\(.*"
    r"|(?:[\w.*-]+/)*\*\.\w{1,5}|(?:[a-z_.-]+/)+\*+"
    r"|(?:~|\.\.?|/Users)/.*|/[a-z]+|(?:/[a-z_.][\w.-]*+){2,}/?|[A-Z]:\\.*"
    r"|[(<]?[a-z][a-z\d+]*://.*|(?:arn|urn|vault|env|file|ssm):.*"
    r"|[\w./-]+\.(?:pem|key|json|ya?ml|env|txt|p12|md|toml|[jt]sx?|py|go|rs|java|sh|html|log)(?::\d+){0,2}"
    r"|(?:process|os|env|import|self|this|config|settings|secrets|var|req|request|args)\.[A-Za-z_].*"
)
"""What stands in for a secret or says where it is: `$TOKEN`, `<your-key>`, `***`, a path, a link."""
CODE = (
    r"[A-Za-z_][A-Za-z_.:]*+(?:\d\d?[A-Za-z_.]*+)?(?:\(.*|\[(?:[A-Za-z_.\[]+|\d|:-?\d)?]?|<[A-Za-z]*>?)"
    r"|[A-Za-z_]+(?:(?:\??\.#?|::|->)[A-Za-z_]+)+!?|[A-Za-z_]+(?:\??\.[A-Za-z_]*)+\(.*|[a-z]\w*(?:\.[a-z]\w*)+\(.*"
    r"|[!&*@][a-z_]+(?:[A-Z][a-z]+)*"
)
VARIABLE_NAME = r"[A-Z][A-Z\d]*(?:_[A-Z]+\d?)+"
_TICKET = r"[A-Z]+-\d{1,5}|#\d+"
SLUG = rf"[a-z]+(?:[-_/.][a-z]+)+[-_/.]v?\d{{1,4}}|{_TICKET}"
_ADDRESS = r"[\w.+-]+@[\w-]+(?:\.[a-z]+)+|[a-z\d-]+(?:\.[a-z\d-]+)+(?::\d+)?"
ABOUT_SECRETS = r"(?i).*(?:pass(?:word|wd|phrase)|pwd|secret|token|key|credential|密码).*"
_WORD_OR_NUMBER = (
    r"[(\[]?[A-Za-z_'/.:,-]+\**[!?]?|[a-z]+[)\]]+|[\d.,/:+-]{0,5}|\d{4}-\d\d-\d\d.*|\d+(?:\.\d+)+"
)

_UNIT = (
    r"(?:bit|byte|char|character|digit|word|token|day|hour|week|month|year|min|minute|sec|second)s?"
    r"|[mn]s|[kmg]i?b|[smhdkx%]"
)
_AMOUNT = rf"(?:\d{{1,3}}(?:,\d{{3}})+|\d{{1,4}}\.\d{{1,3}})(?:{_UNIT})?|\d{{1,4}}\+?-?(?:{_UNIT})"
_QUANTITY = (  # 1,240ms, 1234/1240, 8-64
    rf"[~<>=+-]{{0,2}}(?:{_AMOUNT}|(?:{_AMOUNT}|\d{{1,6}})(?:(?:[/~]|->|\.\.)(?:{_AMOUNT}|\d{{1,6}})){{1,2}}"
    rf"|\d{{1,3}}-(?:{_AMOUNT}|\d{{1,3}}))"
)
_STANDARD = (
    r"(?:sha|md|aes|rsa|[hrep]s|sm|utf|ucs|base|argon|pbkdf|oauth|ed|u?int|float|uuidv?|ec|fido|pkcs|rfc|iso|tls"
    r"|ssl|http|ipv|saml|blake|chacha|poly|crc|curve|secp|nistp|erc|bip|wpa|latin|cp)"
    r"[-#.]?\d[\d.]{0,4}(?:id|[a-ds]|mb4|url|sum|check|[kr]1|gcm|cbc)?"
    r"|v\d\d?(?:\.\d{1,3}){0,2}(?:\.[a-z]+)?|x\.?(?:509|25519|86|64)|p-?(?:256|384|521)|b64|k\ds|s3"
    r"|1password|[2m]fa|auth0|3des|i18n|a11y|e2ee?|[bmps]2[bcmps]|[a-z]{1,2}\d{2,3}k_base"
)
JARGON = (
    rf"(?i)\(?(?:(?:[a-z]+[-/+]){{0,3}}(?:{_STANDARD})|{_QUANTITY})"
    rf"(?:[-/+_](?:{_STANDARD}|[a-z]+\d{{0,3}}|\d{{1,3}}))*"
    rf"|(?:{_STANDARD})\(.*|\d{{1,3}}(?:-[a-z]+)+"
    r"|true|false|null|none|nil|undefined|yes|off|string|str|text|bytes|number|bool(?:ean)?|required"
    r"|same-origin|include|omit"
)
"""Standards, quantities and types, alone or joined to words: `HMAC-SHA256`, `1234/1240`, `32-byte`."""
DESCRIBING_WORD = (
    r"(?i)(?:per|non|auto|in|not)-.*|.*(?:ed|[ai]ble|ive|(?<!f)ly|less|ory|ary|ous|ful|ent|ic|al|tion|where)"
    r"|.{4,}ing|(?:.*-)?(?:wrong|(?:in)?correct|(?:in)?valid|empty|blank|weak|strong|short|long|same|kept"
    r"|(?:un|re)?set|read|held|lost|gone|(?:un)?known|hidden|shown|given|written|(?:un)?safe|(?:in)?secure"
    r"|stale|fine|good|okay|right|here|there|below|above|secret|private|unique|random|simple|easy|hard"
    r"|complex|never|always|also|only|still|just|plain|plaintext|cleartext|default|enough|what|that|this"
    r"|yours|mine|ours|theirs|ready|broken|forgotten|important|bcrypt|scrypt|vault|bitwarden|keychain|varchar|char"
    r"|input|field|todo|done|part|built|made|taken|chosen|inside|under|from|with|either|both|some|longer"
    r"|fake|dummy|obsolete|opaque|stolen|shorter|weaker|stronger|lowercase|uppercase|hash|sorry|again|next)"
)
"""A word that says something about a secret, as in "the password is encrypted"."""
_DESCRIBING_COMPOUND = (
    r"(?i)[\w.+/-]{1,24}-(?:[a-z]{3,}(?:ed|[ai]ble|ive)|only|safe|like|style|aware|free|long|bound|specific)"
)
_DERIVED_WORD = r"(?i).{3,}(?:[^e]ed|[^f]ly|tion|[ai]ble|ing)"
GRAMMAR_WORD = (
    r"(?i)an?|the|in|on|at|of|to|by|for|not?|and|or|too|as|is|it|its|my|our|your|their|with|from|via|per|if|so|but"
    r"|are|was|were|be|been|has|have|had|do|does|can|cannot|may|might|must|shall|should|will|would|we|you|they|i"
    r"|when|while|then|than|that|this|which|what\w*|who\w*|wh?ere|each|every|any\w*|all|none|nobody|nothing|some\w*"
    r"|instead|without|before|after|because|since|until|unless|now|yet|very|more|less|least|most|one"
    r"|(?:see|ask|use|need|take|get|give|go|set|put|say|mean|make|show|send|read|keep|leak|work|fail|let|run|tell"
    r"|know|come|live|stay|look|want|expect|accept|allow|require|provide|prompt|override|expose|enter|leave|check"
    r"|contact|change|reset|return|throw|expire|contain|match|appear|click|store|add|remove|fix|try|choose"
    r"|open|rotate|update|generate|print|load|hold|belong|depend|differ|exist|default|handle|support)(?:e?s)?"
    r"|flags?|options?|arguments?|parameters?|switch|command"
)
"""A word that carries a sentence along, such as "the", "is" or "needs"."""
_SOFTWARE_WORD = (
    r"(?i)(?:user|admin|account|login|password|passphrase|secret|token|key|vault|manager|field|form|page|link|e?mail"
    r"|file|env|config|setting|variable|value|string|text|char|character|letter|digit|number|symbol|length|min|max"
    r"|minimum|maximum|policy|rule|hash|salt|default|error|test|database|server|client|team|wiki|doc|input|type"
    r"|auth|api|code|flow|screen|button|support|same|upper|lower|case|bug|todo|plaintext|storage|side|time|day)s?"
    r"|optional|missing|wrong|empty|blank|(?:in)?valid|incorrect|unknown|kept"
    r"|never|always|only|still|just|also|here|there|below|above|enough|again|weak|strong|[bs]crypt"
)


def fits(value: str, *patterns: str) -> bool:
    """Whether one of the patterns matches the whole value (or the start of a very long one)."""
    return any(regex(pattern).fullmatch(value[:_JUDGED_CHARS]) for pattern in patterns)


def is_unusual(value: str) -> bool:
    """Whether the value is not a word, a name, a date, a quantity, a description or code."""
    usual = (_WORD_OR_NUMBER, JARGON, _DESCRIBING_COMPOUND, VARIABLE_NAME, CODE, PLACEHOLDER)
    return len(value) > 3 and not fits(value, *usual)


def is_random(value: str, least: int = 16) -> bool:
    """Whether the value is long, and switches between digits, capitals and small letters as names do not."""
    value = value[:_JUDGED_CHARS]
    runs = regex(r"\d+|[A-Z]?[a-z]+|[A-Z]+").findall(value)
    longest = max(map(len, regex(r"[-_.:/]").split(value)))
    return len(value) >= least and longest >= min(least, 12) and len(runs) * 3.5 >= len(value)


def is_random_letters(value: str) -> bool:
    """Whether the value is letters alone, whose case changes more often than in any name."""
    return (
        fits(value, "[A-Za-z]{8,}")
        and len(regex("[a-z][A-Z]+").findall(value)) * 5 >= len(value)
        and not fits(value, "[A-Za-z][a-z]+(?:[A-Z][a-z]{2,})*(?:[A-Z]{2,3})?")
    )


def is_pronounceable(value: str) -> bool:
    """Whether nearly half of the value can be pronounced, as in a long name."""
    value = value[:_JUDGED_CHARS]
    words = regex("[A-Z]?[a-z]*[aeiou][a-z]+").findall(value)
    return sum(len(word) for word in words if len(word) > 3) >= 0.45 * len(value)


def is_gibberish(value: str) -> bool:
    """Whether the value is random, has both capitals and small letters, and cannot be pronounced."""
    has_both_cases = value not in (value.lower(), value.upper())
    return has_both_cases and is_random(value, 8) and not is_pronounceable(value)


def is_arbitrary_word(value: str) -> bool:
    """Whether the value is a plain word, such as "swordfish", that has no other business beside a label."""
    explained = (DESCRIBING_WORD, GRAMMAR_WORD, _SOFTWARE_WORD, JARGON, PLACEHOLDER)
    return fits(value, "[A-Za-z][a-z-]{4,}") and not fits(value, *explained)


def is_passphrase(value: str) -> bool:
    """Whether several words are a phrase to type, rather than a remark such as "see the team vault"."""
    first, *rest = words = value.split()
    if (
        len(words) < 3
        or not fits(value, r"\w[A-Za-z\d -]+")
        or any(fits(w, _SOFTWARE_WORD, JARGON) for w in words)
    ):
        return False
    grammar = [word for word in rest if fits(word, GRAMMAR_WORD, _DERIVED_WORD)]
    starts_remark = first.lower() not in ("my", "i") and fits(first, GRAMMAR_WORD, _DERIVED_WORD, r"\d+")
    return not starts_remark and len(grammar) * 3 <= len(words)


def could_be_password(value: str) -> bool:
    """Whether the value can be a password, given a label close by: `hunter2` or `88888888`, not a word."""
    if fits(value, _ADDRESS, _TICKET, r".*[:,]|[(\[{<-].*|.*[=/|].*[^=]|.*[-_]v\d\d?"):
        return False
    return (len(value) > 5 and is_unusual(value)) or is_random_letters(value)


def could_be_key(value: str) -> bool:
    """Whether the value can be a key or a token, given a label close by."""
    if len(value) < 8 or not fits(value, r"[\w+/=.~:!@#$%^&*-]+") or fits(value, SLUG, r"\d{1,11}|--.*"):
        return False
    has_digits = len(regex(r"\d").findall(value)) > 2 or fits(value, r"[a-z\d]{16,}")
    return (is_unusual(value) and has_digits) or is_gibberish(value)
