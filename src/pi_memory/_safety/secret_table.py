"""The table of masking rules, by the keywords that a line must hold before they are run on it."""

from pi_memory._safety import nearby
from pi_memory._safety import secret_values as values
from pi_memory._safety.commands import COMMAND_RULES
from pi_memory._safety.key_formats import JWT_RULE
from pi_memory._safety.labels import (
    ADJOINING,
    GAP,
    KEY_INITIALS,
    KEY_LABEL,
    PASSWORD_INITIALS,
    PASSWORD_LABEL,
    POINTED_TO,
    UNQUOTED,
    VAGUE_KEY_LABEL,
    VALUE,
    labelled,
)
from pi_memory._safety.rule import Rule

_TOKEN = r"(?P<value>[\w~+/=-]++(?:[.:|][\w~+/=-]++)*+)"
_COOKIE = r"(?!path=|domain=|expires=|max-age=|samesite=)[\w.-]{1,64}=[!#-&(-:<-_a-~]++"
# A password in a URL may hold an @ of its own, so the last one before the host is the one that ends it.
_AT_HOST = r"@(?=[\w\[${<%/])(?![^\s/@\"',]{0,200}@|\w{1,20}/[^\s/@]{1,60}@)"
_USER = r"[\w.@-]{2,64}"

_PASSWORD_KEYWORDS = "pass|pw|psk|pin|密码|密碼|口令"
_KEY_KEYWORDS = (
    "key|secret|token|credential|pat |_pat|钥|鑰|令牌|凭|授权码|ak/|ak:|ak=|sk:|sk=|sk |sk是|sk为|sk：|sk\t"
)
LABEL_KEYWORDS = frozenset(f"{_PASSWORD_KEYWORDS}|{_KEY_KEYWORDS}".split("|"))
"""A line with one of these may label a value on a later line, or in another cell of a table."""

LINE_RULES: dict[str, tuple[Rule, ...]] = {
    "eyj": (JWT_RULE,),
    "hook": (
        Rule(
            "webhook",
            r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks"
            r"|/bot/v2/hook|webhook\.office\.com/webhookb2)/(?P<value>[\w/@-]{16,})",
        ),
    ),
    "@": (
        Rule(
            "password",
            rf"://[^\s:/?#\"'\[]{{0,128}}:(?!\d{{1,5}}[/?,])(?P<value>[!#-;=?-~]{{1,200}}?){_AT_HOST}",
            values.is_literal,
        ),
        Rule("token", r"://(?P<value>[\w-]{20,200})(?::|:x-oauth-basic)?@", values.is_header_credential),
        Rule(
            "password", r"(?<![\w.-])[\w.-]++:(?P<value>[!-9;-~]{1,128})@(?:tcp6?|unix)\(", values.is_literal
        ),
        Rule(
            "password",
            r"(?:jdbc:oracle:\w{1,8}:|(?:sqlplus|expdp|impdp) )\w{1,64}/(?P<value>[^\s@]{1,128})@",
            values.is_literal,
        ),
        Rule(  # user:password@host, with no scheme
            "password",
            r"(?<![^\s\"'`=])(?!mailto:)[A-Za-z][\w.-]{0,63}:(?P<value>[!#-.0-9;=?-~]{6,128})"
            r"@(?=[\w.-]{1,100}:\d{2,5}\b|[\w-]{1,60}\.[a-z]|\d{1,3}(?:\.\d{1,3}){3})(?!sha\d)",
            values.is_password_after_user,
        ),
    ),
    "code=|sid=|session|ticket=": (
        Rule(
            "token",
            r"[?&#;](?i:code|j?session_?(?:id)?|phpsessid|sid|ticket)=(?P<value>[\w.~+/-]{16,}+=*)",
            values.is_key_in_url,
        ),
    ),
    "bearer|authorization|cookie": (
        Rule("token", rf"(?i)\bbearer[ :：+]{{1,8}}{_TOKEN}", values.is_header_credential),
        Rule(
            "token",
            rf"(?i)authorization[\"']? ?[:：=,] {{0,8}}[\"']?(?:[a-z-]{{3,10}} +)?{_TOKEN}",
            values.is_header_credential,
        ),
        Rule(
            "cookie",
            rf"(?i)cookie[\"']?(?: ?[:：] ?| )[\"']?(?P<value>{_COOKIE}(?:; ?{_COOKIE})*+)",
            values.has_secret_cookie,
        ),
    ),
    **COMMAND_RULES,
    _PASSWORD_KEYWORDS: (
        Rule(
            "password", labelled(PASSWORD_INITIALS, PASSWORD_LABEL, POINTED_TO, ADJOINING), values.is_password
        ),
        Rule(
            "password",
            r"(?:(?i:pass(?:word|wd|phrase))|密[码碼]|口令)(?: for(?: [\w.-]{1,30}){1,3}?)?"
            r"(?P<link> ?[:：=是] {0,8}| is:? )(?P<value>[A-Za-z\d-]{1,15}+(?: [A-Za-z\d-]{1,15}+){2,11}+)"
            r"(?=[.,;)\"'，。；]| \(| *\r?$)",
            values.is_password_of_several_words,
        ),
        Rule(
            "password",
            r"(?i:(?:set|changed?|updated?) (?:[\w']{1,20} ){0,3}password to) (?P<value>[A-Za-z-]{5,40}+)",
            values.is_new_password,
        ),
    ),
    "phrase|mnemonic|助记词": (
        Rule(
            "password",
            r"(?:(?i:(?:pass|seed |recovery )phrase|mnemonic)(?: is |: |=)|助记词[是:] ?)[\"']?"
            r"(?P<value>[a-z]{2,12}(?: [a-z]{2,12}){3,23}+)",
            values.is_seed_phrase,
        ),
    ),
    "cred|login|log in|sign in|账|登录": (
        Rule(
            "password",
            r"(?:(?i:\b(?:creds|credentials|login)(?: for(?: [\w.-]{1,30}){1,3}?)?(?: is| are|:)"
            r"|\b(?:log ?in|sign in)(?: to(?: [\w.-]{1,30}){1,3}?)? (?:with|as|using))"
            rf"|账[号户](?:密码)?[是为:： ]|用(?=[ -~]{{5,100}}登录))"
            rf" ?{_USER}(?: / |[/:](?!/)| with ){VALUE}",
            values.is_password_after_user,
        ),
        nearby.PASSWORD_NEAR_LABEL,
    ),
    "auth=(|basicauth(|.login(|credential(": (
        Rule(
            "password",
            rf"(?:(?:auth=|BasicAuth|Credential)\([^,()]{{1,80}}, ?"
            rf"|\.login\([^,()]{{1,80}}, ?(?=.[^\s)]{{7,80}}\)))(?=[\"']){VALUE}",
            values.is_literal,
        ),
    ),
    "identified | password '": (
        Rule(
            "password",
            rf"(?i:identified (?:with \w{{1,40}} )?by|(?:with|encrypted|login) password) (?=['\"]){VALUE}",
            values.is_literal,
        ),
    ),
    f"{_KEY_KEYWORDS}|password|auth|sig|salt|jwt|hmac": (
        Rule("API key", labelled(KEY_INITIALS, KEY_LABEL, POINTED_TO, ADJOINING), values.is_key),
        Rule("API key", labelled("ahjkpstAHJKPST", VAGUE_KEY_LABEL), values.is_key_after_vague_label),
    ),
    f"{_PASSWORD_KEYWORDS}|{_KEY_KEYWORDS}": (
        Rule(  # two labels, then two values
            "password",
            r"(?:(?i:user(?:name)?|login|account|e-?mail|id|key|ak)|账[号户]|用户名)"
            r"(?: ?/ ?| and |[和与、]|(?=密))"
            r"(?:(?i:pass(?:word)?|pwd|secret|sk)|密[码钥])(?: for(?: [\w.-]{1,30}){1,3}?)?"
            rf"(?: ?[:：=]| is| are| ?(?:分别)?[是为][:：]?) ?[\"'`]?(?P<first>{_USER}|\[REDACTED])[\"'`]?"
            rf"(?: ?[/,，、和] ?| and ){VALUE}",
            values.is_second_of_pair,
        ),
        nearby.SECRET_BEFORE_LABEL,
    ),
    "passw|passphrase|pw|密码|密碼|口令": (nearby.PASSWORD_NEAR_LABEL,),
}
"""Each key lists keywords, parted by `|`. Its rules run only on a line that holds one, in any letter case."""

BELOW_LABEL_RULE = Rule(
    "password",
    rf"(?=[{PASSWORD_INITIALS}{KEY_INITIALS}kK])(?:(?P<password>{PASSWORD_LABEL})|{KEY_LABEL}|(?i:key))"
    rf"(?:(?P<direct>[\"']?,?\r?\n{GAP}\"?value\"?:|</key>\s{{1,40}}<string>"
    r"|(?:(?: (?:for|of|to)(?: [\w.-]{1,30}){1,4})?(?: is)?[\"']? ?[:：=]| is"
    r"|(?:[是为]|如下)[:：]?)(?: [|>]-?)?(?= {0,4}\r?\n))"
    r"|(?:(?!(?i:pass|key|token|secret)|密)[^\n]){0,60}+(?=\n))"
    rf"(?: {{0,4}}\r?\n{GAP}(?:```\w{{0,12}})?){{0,4}}+{GAP}(?:[->] )?[\"'`]?"
    rf"(?P<value>(?:(?!</){UNQUOTED}){{6,600}}+)(?=(?:[\"'`],?|</string>)? {{0,4}}\r?(?:\n|\Z))",
    values.is_secret_below_label,
)
"""A value alone on its line, below its label. Blank lines and a code fence may stand between them."""
