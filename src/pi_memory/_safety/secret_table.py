"""The table of secrets: the shapes of providers' keys, and the places where any secret is written.

Every pattern runs in linear time: a repeat is bounded, is consumed by the match, or can start only at the
head of its run.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from pi_memory._safety import secret_values as values


class Rule(NamedTuple):
    """One way in which a secret is written, and the check that tells it from harmless text."""

    kind: str
    """What the user is told was masked, such as "password"."""
    pattern: str
    """A regular expression, whose group `value` is masked."""
    accepts: Callable[[re.Match[str]], object] = bool
    """Whether a match is really a secret. By default every match is."""


LONG_RUN = ""
"""The key, in `LINE_RULES`, of the rules that run on any line with 16 letters or digits in a row."""

_PROVIDER_KEYS = (
    # OpenAI, Anthropic, OpenRouter, DeepSeek and the many that copy them; not a slug such as sk-learn-demo
    r"sk-(?:proj|ant|or|svcacct|admin|live|test)-[\w-]{12,}",
    r"sk-(?=[\w-]{0,40}?(?:[A-Za-z\d]{16}|[A-Z][A-Z\d]|\d{6}))[\w-]{16,}",
    r"(?:[sr]k_(?:live|test)|whsec|gh[pousr]|github_pat)_\w{12,}",  # Stripe, GitHub
    # npm, Hugging Face, Groq, Replicate, DigitalOcean, Shopify, Linear, Notion, Supabase, Grafana
    r"(?:npm|hf|gsk|r8|sk|do[opr]_v1|shp(?:at|ss|ca)|lin_api|ntn|secret|sbp|glsa|rubygems)_[A-Za-z\d]{24}\w*",
    # xAI, Perplexity, Tavily, Cerebras, Postman, New Relic
    r"(?:xai|pplx|tvly(?:-dev)?|csk|PMAK|NRAK)-[A-Za-z\d]{24}[\w-]*",
    r"gl(?:pat|dt|rt|ptt|cbt)-[\w-]{16,}(?:\.\w\w\.\w{6,})?",  # GitLab
    # NVIDIA, Docker, Supabase, LangSmith, Tailscale, Vault
    r"(?:nvapi-|dckr_pat_|sb_secret_|lsv2_(?:pt|sk)_|tskey-[a-z]{1,9}-|hv[sb]\.)[\w-]{16,}",
    r"(?:xox[a-z]|xapp)-(?=\d|[\w-]{20})[\w-]{9,}",  # Slack
    r"(?:AIza|GOCSPX-|1//0|ya29\.(?:c\.)?)[\w-]{20,}",  # Google
    r"(?:pypi-Ag|ATATT|sntry[su]_|AGE-SECRET-KEY-1)[\w=-]{24,}",  # PyPI, Atlassian, Sentry, age
    r"SG\.[\w-]{16,64}\.[\w-]{16,}",  # SendGrid
    r"A[KS]IA[A-Z\d]{16,}|AKID[A-Za-z\d]{24,}|(?:LTAI|AKLT)[A-Za-z\d]{12,}",  # AWS, Tencent, Aliyun, Volcano
    r"(?:SK|dapi|key-)[\da-f]{32}\b",  # Twilio, Databricks, Mailgun
    r"[\da-f]{32}(?:-us\d\d?|\.[A-Za-z\d]{16})\b",  # Mailchimp, Zhipu
    r"[\w~.-]{3}\dQ~[\w~.-]{29,}[\w~-]",  # Azure
    # Airtable, Terraform, Doppler
    r"(?:pat[A-Za-z\d]{14}|[A-Za-z\d]{14}\.atlasv1|dp\.[a-z]{2,5}(?:\.[\w-]{1,35})?)\.[\w-]{40,}",
    r"re_[A-Za-z\d]{8}_[A-Za-z\d]{24}\b",  # Resend
    # Square, Pulumi, Brevo, Pinecone, Figma, Bedrock, Fly
    r"(?:sq0(?:atp|csp)-|pul-(?=[\da-f]{40})|xkeysib-|pcsk_|figd_)[\w-]{22,}|(?:ABSK|fm2_)[\w+/=]{60,}",
    r"[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}",  # Discord
)

_BASE64 = "[A-Za-z0-9+/=]"
_PEM_LINE_BREAK = r"(?:[\s>\"',]|\\+[rn])*+"
_PEM_TITLE = r"[A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{3,5}"
_BEGIN, _END = "-{3,5} ?BEGIN" + _PEM_TITLE, "-{3,5} ?END" + _PEM_TITLE
_WHOLE_BODY = rf"(?={_PEM_LINE_BREAK}(?:{_BASE64}{{8}}|MI|[\w-]+: )|\r?\n|\\n)(?:(?!---)[\s\S])*+{_END}"
_CUT_BODY = (
    rf"(?:{_PEM_LINE_BREAK}(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{{0,80}}){{0,4}}+"
    rf"(?:{_PEM_LINE_BREAK}(?:{_BASE64}{{16,}}+|MI{_BASE64}*+|{_BASE64}++(?:(?<==)|(?=\r?\n|\.\.\.|…|$))))++"
)
_BODY_WITHOUT_BEGIN = (
    rf"(?:{_BASE64}{{16,}}+{_PEM_LINE_BREAK})++(?:{_BASE64}*+{_PEM_LINE_BREAK}(?P<end>{_END}))?"
)

_UNQUOTED = r"[!#-&(-_a-~\xc0-\u052f]"
_NEXT_FIELD = r"[;&,][\w ]{1,30}=|</|\\n"
_CLOSING = r"[.,;:)\]}]{1,4}(?:[^!-~]|[\"'`]|$)"
_VALUE = (
    r"(?P<quote>\\?[\"'`“‘「『]|\*\*(?=\w))?(?P<value>(?(quote)(?:(?!(?P=quote))(?:\\.|[^\n”’」』]))++"
    rf"|(?:\[REDACTED]|(?!{_NEXT_FIELD}|{_CLOSING}){_UNQUOTED})++))"
)
_GAP = "[ \t\u3000\xa0]{0,40}+"
_ASSIGNED = (
    rf"(?:\\?[\"'`]]?|\*\*)?{_GAP}"
    r"(?:: ?(?:str|string) ?=|:=|=>|[=:：＝](?![=:])(?:\*\* )?|>(?=[^\s<]{1,200}</))"
)
_STATED_IN_WORDS = (
    r"(?i:'s(?: now)?(?= )|(?: (?:for|of|to|on)(?: [\w.@/'-]{1,40}){1,5}?)?"
    r"(?: (?:is|was|will be|(?:is |was |has been )?(?:changed|set|reset) to)"
    r"(?: now| still| just|, [a-z ]{1,20},)?(?::|(?= ))|:))"
    rf"|{_GAP}(?:[(（][^\n()（）]{{1,20}}[)）])?(?:我们?)?(?:默认|统一|现在|已经?|[都就还也])?"
    r"(?:[是为為]|(?:修?改|设置?|重置|换|更新)[成为]了?|(?=[:：])) ?[:：]?"
)
_CHANGED_TO = r" (?:to|->?|→|\|)(?= [\"'`]| [A-Za-z]{0,20}[\d@#!])"
# The label as a string of its own: a name and value pair, or the first argument of a call.
_PAIRED = (
    r"[\"'],? ?[\"']?(?i:value)[\"']? ?[:=](?= ?[\"'])|(?<=[A-Z]{3})[\"'],(?= ?[\"'][^\s\"']{1,200}[\"']\))"
)
_ADJOINING = r"(?= )|(?<=[^\x00-\x7f])"
_PASSWORD_LABEL = (
    r"(?i:pass(?:word|wd|phrase|code)|pwd)(?:\d|_(?:PROD|DEV|TEST|STAGING))?"
    r"|(?<![A-Za-z])(?:(?i:pass|pw|psk)|PIN)|(?<=[a-z])Pass|密[码碼]|口令"
)
_KEY_LABEL = (
    r"(?i:(?:api|access|secret|private|account|app|auth|client|master|signing|encryption|license"
    r"|subscription)[ _-]?key(?:_base|-data)?|secret|token|private_key_id|credentials?)"
    r"|(?<![A-Za-z])PAT|[密秘私][钥鑰]|令牌|凭[证据]|授权码"
)
_VAGUE_KEY_LABEL = (
    r"(?i:(?:key|secret|token|password)(?:[_-][a-z\d]{1,12}){0,2}|(?<![a-z])(?:auth|sig|signature|salt))"
)
_TOKEN = r"(?P<value>[\w~+/=-]++(?:[.:|][\w~+/=-]++)*+)"
_COOKIE = r"(?!path=|domain=|expires=|max-age=|samesite=)[\w.-]{1,64}=[!#-&(-:<-_a-~]++"
# A password in a URL may hold an @ of its own, so the last one before the host is the one that ends it.
_AT_HOST = r"@(?=[\w\[${<%/])(?![^\s/@\"',]{0,200}@|\w{1,20}/[^\s/@]{1,60}@)"


def _labelled(initials: str, names: str, *links: str) -> str:
    """The pattern for a label, a link and a value. `initials` holds the first letter of each of `names`."""
    link = "|".join((_ASSIGNED, _STATED_IN_WORDS, _PAIRED, *links))
    # The look-ahead names every first letter, which spares trying each name at each character.
    return rf"(?=[{initials}])(?P<name>{names})(?P<link>(?:{link}){_GAP}){_VALUE}"


PRIVATE_KEY_RULES = (
    Rule("private key", rf"(?P<value>{_BEGIN}(?:{_WHOLE_BODY}|{_CUT_BODY}))"),
    Rule("private key", rf"(?<!{_BASE64})(?P<value>{_BODY_WITHOUT_BEGIN})", lambda match: match["end"]),
    Rule("private key", rf"Private-Lines: \d+\s+(?P<value>{_BASE64}+(?:\r?\n{_BASE64}++(?![-:]))*)"),
)
NEXT_LINE_RULES = (
    Rule(
        "password",
        rf"(?=[acelmpstACELMPST密口秘私令凭授])(?:{_PASSWORD_LABEL}|{_KEY_LABEL})"
        rf"(?:[\"']? ?[:：](?: [|>]-?)? ?\r?\n|[\"']?,?\r?\n{_GAP}\"?value\"?:){_GAP}[\"'`]?"
        rf"(?P<value>{_UNQUOTED}{{6,200}}+)(?=[\"'`]?,? ?\r?(?:\n|\Z))",
        values.looks_like_secret,
    ),
)
# Each key lists keywords, parted by `|`. Its rules run only on a line that holds one, in any letter case.
LINE_RULES: dict[str, tuple[Rule, ...]] = {
    LONG_RUN: (
        Rule("API key", rf"(?:(?<![A-Za-z0-9])|(?<=\\n))(?=\S{{16}})(?P<value>{'|'.join(_PROVIDER_KEYS)})"),
        Rule(
            "API key",
            r"(?<![\w/.-])(?P<value>(?:[a-z]{2,10}_){1,2}[A-Za-z\d]{32,}+)(?![\w-])",
            values.is_prefixed_key,
        ),
        Rule("token", r"(?<!\d)(?P<value>\d{8,12}:AA[\w-]{30,})"),  # Telegram
        Rule("API key", r"(?<![\w+/.-])(?P<value>[A-Za-z\d+/]{40})(?![\w+/=-])", values.is_aws_secret),
    ),
    "eyj": (Rule("token", r"(?<![\w-])(?P<value>eyJ[\w-]{8,}+(?:\.\.?[\w-]{2,}+){1,4})"),),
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
            r"(?:jdbc:oracle:\w{1,8}:|sqlplus )\w{1,64}/(?P<value>[^\s@]{1,128})@",
            values.is_literal,
        ),
    ),
    "bearer|authorization|cookie": (
        Rule("token", rf"(?i)\bbearer[ :：]{{1,8}}{_TOKEN}", values.is_header_credential),
        Rule(
            "token",
            rf"(?i)authorization[\"']? ?[:：=,] {{0,8}}[\"']?(?:[a-z-]{{3,10}} )?{_TOKEN}",
            values.is_header_credential,
        ),
        Rule(
            "cookie",
            rf"(?i)cookie[\"']?(?: ?[:：] ?| )[\"']?(?P<value>{_COOKIE}(?:; ?{_COOKIE})*+)",
            values.has_secret_cookie,
        ),
    ),
    " -": (
        Rule(
            "password",
            r"\bcurl\b.{0,300}? (?:-[a-zA-Z]{0,4}u ?|--(?:proxy-)?user[ =])[\"']?[^\s:]{0,64}:"
            rf"(?P<value>{_UNQUOTED}++)",
            values.is_literal,
        ),
        Rule("password", rf"\b(?:mysql|mariadb)[^\n|]{{0,200}}? -p{_VALUE}", values.is_literal),
        Rule(
            "password",
            r"\b(?:sshpass -p ?|redis-cli[^\n|]{0,200}? -a "
            rf"|(?:(?:docker|podman|az) login|mongo(?:sh|dump|restore)?)(?: [^\n"
            rf"|&;]{{0,200}}?)?? -p ){_VALUE}",
            values.is_literal,
        ),
    ),
    "pass|pw|psk|pin|密码|密碼|口令": (
        Rule(
            "password",
            _labelled("pP密口", _PASSWORD_LABEL, _CHANGED_TO, _ADJOINING),
            values.is_password,
        ),
        Rule(
            "password",
            r"-(?<!\w-)(?:[a-z]{1,12}-){0,2}(?:password|passwd|passphrase|(?:store|require)?pass)"
            rf"(?:=| (?!-)){_VALUE}",
            values.is_flag_password,
        ),
        Rule(
            "password",
            rf"(?<!{_UNQUOTED})(?P<value>{_UNQUOTED}{{6,64}}+)[\"'`]?"
            r"(?: (?:is|as) (?:the|my|our|your|a)(?: \w{1,20}){0,2}? password"
            r"(?= (?:for|of|on|to)\b|[.,;]| ?$)"
            r"| ?(?:作为|当作?|就?是)[^\x00-\x7f，。；]{0,6}?密码(?=[，。；]|登录|$))",
            values.looks_like_secret,
        ),
    ),
    "phrase|mnemonic": (
        Rule(
            "password",
            r"(?i:(?:pass|seed |recovery )phrase|mnemonic)(?: is|:) "
            r"(?P<value>[a-z]{2,12}(?: [a-z]{2,12}){3,23}+)",
            values.is_passphrase,
        ),
    ),
    "cred|login|账": (
        Rule(
            "password",
            r"(?:(?i:\b(?:creds|credentials|login))(?: is| are|:)|账[号户](?:密码)?[是为:：]) ?"
            rf"[\w.@-]{{2,64}}(?: / |[/:](?!/)){_VALUE}",
            values.is_password_after_user,
        ),
    ),
    "sudo -s": (Rule("password", rf"\becho (?=[^\n|]{{1,200}}\| ?sudo -S){_VALUE}", values.is_literal),),
    "auth=(|basicauth(": (
        Rule("password", rf"(?:auth=|BasicAuth)\([^,()]{{1,80}}, ?(?=[\"']){_VALUE}", values.is_literal),
    ),
    "identified ": (
        Rule("password", rf"(?i:identified (?:with \w{{1,40}} )?by )(?=['\"]){_VALUE}", values.is_literal),
    ),
    "key|secret|token|credential|password|auth|sig|salt| pat |_pat|钥|鑰|令牌|凭|授权码": (
        Rule("API key", _labelled("acelmpstACELMPST密秘私令凭授", _KEY_LABEL, _ADJOINING), values.is_key),
        Rule("API key", _labelled("akpstAKPST", _VAGUE_KEY_LABEL), values.is_key_after_vague_label),
    ),
}
