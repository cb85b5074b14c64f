"""Decide whether a value that a rule matched is a secret, given its shape and what stands around it.

Each public check takes a rule's match, whose group `value` is the candidate. Rules that start from a label
also give `name` (the label), `link` (what joins it to the value, such as `=` or " is ") and `quote`.
"""

import re

from pi_memory._safety.rule import regex
from pi_memory._safety.value_shapes import (
    ABOUT_SECRETS,
    CODE,
    DESCRIBING_WORD,
    GRAMMAR_WORD,
    JARGON,
    PLACEHOLDER,
    SLUG,
    VARIABLE_NAME,
    could_be_key,
    could_be_password,
    fits,
    is_arbitrary_word,
    is_gibberish,
    is_passphrase,
    is_pronounceable,
    is_random,
    is_random_letters,
    is_unusual,
)

_CLAUSE_END = (
    r"(?!'s )[!-/:-@\]}]| *(?:$|[\r\n#(（，。；—]|(?:for|on|and|but|so|if|until|-)\s|\w+=)"
    r"| (?:now|btw|too|today|yesterday)\b| ?(?:别|不要|请|记得|千万|注意|你)"
)
_ASSIGNMENT = r"[\"'`*\\\]]*\s*(?:\??[:=>]+|: ?\w+ ?=)[\s*]*"
_LABEL_AND_VALUE = r"(?i)\w*(?:secret|key|token|id)[:=].+"
_HARMLESS_KEY_KIND = r"(?is).*(?:pub(?:lic)?|cache|idempotency|primary|partition|object|host|gpg|ssh)[ _-]?"


def _before(match: re.Match[str], chars: int) -> str:
    return match.string[max(0, match.start() - chars) : match.start()]


def _ends_clause(match: re.Match[str]) -> bool:
    """Whether the sentence stops after the value, rather than going on to describe something."""
    return bool(regex(_CLAUSE_END).match(match.string, match.end()))


def is_literal(match: re.Match[str]) -> bool:
    """Accept anything but a placeholder. For places that only ever hold credentials, such as `curl -u`."""
    return not fits(match["value"], PLACEHOLDER)


def is_password(match: re.Match[str]) -> bool:
    """Judge the value after a label such as "password". People choose these, so a plain word can be one."""
    value, name, link, quoted = match["value"], match["name"], match["link"], match["quote"]
    if len(value) < 3 or fits(value, PLACEHOLDER, JARGON, VARIABLE_NAME):
        return False
    if name.startswith("PIN"):  # as often that of a circuit board
        return fits(value, r"\d{4,}")
    assigned = fits(link, _ASSIGNMENT)
    if name.lower() == "pass" and not _pass_means_password(match):
        return False
    if link == "=" and name.isupper():
        return is_unusual(value) or not fits(value, CODE)
    if not link.strip():
        named = quoted and fits(value, "[a-z]+") and not fits(value, DESCRIBING_WORD, ABOUT_SECRETS)
        is_made_up = is_unusual(value) or (is_random_letters(value) and is_gibberish(value))
        return bool(named) or (len(value) > 5 and is_made_up and not fits(value, SLUG))
    if quoted:
        return not (fits(value, ABOUT_SECRETS) and fits(value, r"\D*[ \x80-\uffff]\D*|(?:\S+ ){3}.*"))
    if is_unusual(value) or fits(value, r"\d{4,}") or is_random_letters(value):
        return True
    if not assigned and fits(value, r"[A-Za-z].*\d.*[^)]|\w+\.[A-Z]\w+") and fits(value, CODE):
        return True  # it looks like code, but stands in a sentence
    if assigned and fits(value, ABOUT_SECRETS):  # in code, a variable that is passed on
        return fits(value, "secret|[a-z]{11,}|(?:[A-Z][a-z]+){3,}")
    if not fits(value, r"[A-Za-z_-]{4,}!?"):
        return False
    # A plain word counts when it ends its clause and does not describe the password.
    return link == "=" or (_ends_clause(match) and not fits(value.rstrip("!"), DESCRIBING_WORD, GRAMMAR_WORD))


def _pass_means_password(match: re.Match[str]) -> bool:
    """Whether "pass" is short for password here. More often it is what tests and compilers do."""
    value, link, before = match["value"], match["link"], _before(match, 60)
    if regex(r"(?i)(?:\b(?:user(?:name)?|login|e-?mail)\b.*|\b(?:db|root|admin|wi-?fi|ssh|my) )$").search(
        before
    ):
        return bool(link.strip()) or could_be_password(value)
    if not fits(link, _ASSIGNMENT):
        return False
    if (
        regex(r"(?i)(?:tests?|first|second|last|render|num|n)[_.-]?$").search(before)
        and match["name"] != "pass"
    ):
        return False
    if match["name"] != "pass" and regex(r"\w$").search(before):  # SMTP_PASS, dbPass
        return True
    if match["quote"] or link == "=":
        return not fits(value, r"\d{1,5}")
    if match["name"] != "PASS" and not before.strip(" \t-") and is_arbitrary_word(value):  # a form's field
        return True
    is_test_name = fits(value, r"(?i)test.*|.*[_/].*[_/.].*|\d+")
    return could_be_password(value) and not is_test_name


def is_password_of_several_words(match: re.Match[str]) -> bool:
    """Judge the words after "password:" or "the passphrase is"."""
    words = match["value"].split()
    if regex(r"(?i)\b(?:forgot|reset|change|wrong|confirm|show) $").search(_before(match, 10)):
        return False  # the name of a feature
    if ":" in match["link"] or "=" in match["link"]:
        return is_passphrase(match["value"])
    return is_passphrase(match["value"]) and not any(fits(word, GRAMMAR_WORD) for word in words[1:])


def is_new_password(match: re.Match[str]) -> bool:
    """Judge the word in "change the password to X", which may instead begin a purpose or a description."""
    return is_arbitrary_word(match["value"]) and _ends_clause(match)


def is_seed_phrase(match: re.Match[str]) -> bool:
    """Judge the words after "seed phrase". Wallets draw on all kinds of words, but on no little ones."""
    little = r"an?|the|in|on|at|of|to|by|for|not|and|or|too|as|is|it|my|our|kept|with|from"
    words = match["value"].split()
    described = len(words) < 12 and any(fits(word, ".*(?:ed|ly)") for word in words)
    return not described and not any(fits(word, little) for word in words)


def is_secret_below_label(match: re.Match[str]) -> bool:
    """Judge a value that stands alone on a line below its label."""
    value = match["value"]
    if fits(value, r".*[=:].*[^=]|.*:") or fits(_before(match, 20), _HARMLESS_KEY_KIND):
        return False
    if not match["direct"]:
        return is_gibberish(value) and could_be_key(value)
    if match["password"]:
        return could_be_password(value) or (could_be_key(value) and is_random(value))
    return could_be_key(value) and ("/" not in value or is_random(value))


def is_prefixed_key(match: re.Match[str]) -> bool:
    """Whether the value has the form that most providers give their keys: `prefix_` and a random run."""
    return is_gibberish(match["value"].rpartition("_")[2])


def is_rest_of_key(match: re.Match[str]) -> bool:
    """Judge the line below a masked key, which may be the same key, wrapped."""
    return is_gibberish(match["value"].split()[0])


def is_password_after_user(match: re.Match[str]) -> bool:
    """Judge the second half of "login: name / password", which could also be part of a path."""
    return len(match["value"]) > 5 and "/" not in match["value"] and is_unusual(match["value"])


def is_second_of_pair(match: re.Match[str]) -> bool:
    """Judge the second value in "user/password: a / b", where the labels say that it is the secret."""
    value = match["value"]
    is_word = is_arbitrary_word(value) or value == match["first"]
    return could_be_password(value) or could_be_key(value) or (is_word and _ends_clause(match))


def is_command_password(match: re.Match[str]) -> bool:
    """Judge the word after a command's password flag, which in prose is just the sentence's next word."""
    prose = (VARIABLE_NAME, GRAMMAR_WORD, r"[a-z]+ly|PASSWORD|stdin|/\w+")
    return is_literal(match) and bool(match["quote"] or not fits(match["value"], *prose))


def is_piped_secret(match: re.Match[str]) -> bool:
    """Judge what is echoed to a command that reads a secret. It may be the answer to a question instead."""
    return is_literal(match) and not fits(match["value"], VARIABLE_NAME, r"(?i)y|n|yes|no|-\w+")


def is_here_string_for(command: str, match: re.Match[str]) -> bool:
    """Judge the text after `<<<`, which is a secret only when it goes to a command that fits `command`."""
    return is_literal(match) and bool(regex(command).match(regex("[|;&]").split(_before(match, 200))[-1]))


def is_key(match: re.Match[str]) -> bool:
    """Judge the value after a label such as "API key", "secret" or "token"."""
    value, name, link, quoted = match["value"], match["name"], match["link"], match["quote"]
    if (
        len(value) < 4
        or not value.isascii()
        or fits(value, PLACEHOLDER, JARGON, VARIABLE_NAME, r"\d{1,7}|--.*|#[\da-f]{6}")
    ):
        return False
    if " " in value:
        return name == "SECRET" and link.strip() == "=" and not fits(value, "(?i)your .*")
    if _before(match, 7).lower() == "design " or (not link.strip() and fits(value, _LABEL_AND_VALUE)):
        return False
    if name in ("AK", "SK"):  # also a state, a country and a table's sort key
        return could_be_key(value) and is_random(value, 12)
    if name == "授权码" and fits(value, "[a-z]{16}"):
        return True
    if name.isupper() and (link == "=" or (":" in link and fits(value, r"[a-z]+(?:-[a-z]+){2,}"))):
        return is_unusual(value) or not fits(value, CODE)
    # A bare "token" or "secret" is as often a lexer's token, or the name under which a secret is kept.
    specific = name.isupper() or name.lower() not in ("token", "secret")
    if not regex("[:=：]").search(link):
        is_flag = regex(r"--[a-z-]*$").search(_before(match, 30))
        least = 8 if link.strip() or is_flag else 16
        return (is_unusual(value) or is_gibberish(value)) and not fits(value, SLUG) and len(value) >= least
    if quoted and len(value) >= 8 and name.lower() != "token":
        return True
    if is_unusual(value):
        return len(value) > 5 and (specific or not fits(value, SLUG))
    is_made_up = fits(value, "[a-z]{8,}") and not fits(value, DESCRIBING_WORD, ABOUT_SECRETS)
    return is_random(value) or (is_made_up and (specific or len(value) >= 16) and _ends_clause(match))


def is_key_after_vague_label(match: re.Match[str]) -> bool:
    """Judge the value after a word that often names no secret, such as "key". It must look random."""
    value, name, before = match["value"], match["name"], _before(match, 20)
    if len(value) < 10 or " " in value or not (is_unusual(value) or is_random_letters(value)):
        return False
    names_a_reference = fits(name, r"(?i).*[_-](?:id|name|file|path|ur[il]|hash|sha\d*|ref)")
    if names_a_reference or fits(before, _HARMLESS_KEY_KIND):
        return False
    if fits(value, r"[\da-f-]{20,}|[\dA-F-]{20,}"):
        return name not in ("key", "Key") or before.endswith(("?", "&")) or fits(value, r"\w{32}")
    is_variable = name == "KEY" and match["link"].strip() == "="
    return is_random(value) or (is_variable and fits(value, r"[A-Za-z\d!@#$%^&*+]+=*"))


def is_key_in_url(match: re.Match[str]) -> bool:
    """Judge a query parameter such as `code` or `session`, which is a secret only when it is random."""
    return could_be_key(match["value"]) and is_random(match["value"])


def is_header_credential(match: re.Match[str]) -> bool:
    """Judge the value after "Bearer" or "Authorization"."""
    value = match["value"]
    is_made_up = fits(value, "[A-Za-z]{12,}") and not fits(value, DESCRIBING_WORD, ABOUT_SECRETS, PLACEHOLDER)
    return len(value) > 5 and (is_unusual(value) or is_made_up or is_random(value, 12))


def has_secret_cookie(match: re.Match[str]) -> bool:
    """Whether any cookie in a Cookie header has a value that could be a session id."""
    values = regex("=([^;]*)").findall(match["value"])
    return any(len(value) > 5 and (is_unusual(value) or fits(value, "[A-Za-z]{12,}")) for value in values)


def is_aws_secret(match: re.Match[str]) -> bool:
    """Judge forty characters of base64. An AWS secret has no prefix, so names and paths must be ruled out."""
    value = match["value"]
    capitals = sum(map(str.isupper, value))
    return (
        is_random(value)
        and 8 < capitals < 31
        and not is_pronounceable(value)
        and not fits(value, r"[\dA-F]+")
    )
