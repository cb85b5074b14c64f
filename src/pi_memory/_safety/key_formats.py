"""Rules for secrets that are known by their format alone: providers' keys, JWTs and private keys."""

from pi_memory._safety import secret_values as values
from pi_memory._safety.rule import Rule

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

PRIVATE_KEY_RULES = (
    Rule("private key", rf"(?P<value>{_BEGIN}(?:{_WHOLE_BODY}|{_CUT_BODY}))"),
    Rule("private key", rf"(?<!{_BASE64})(?P<value>{_BODY_WITHOUT_BEGIN})", lambda match: match["end"]),
    Rule("private key", rf"Private-Lines: \d+\s+(?P<value>{_BASE64}+(?:\r?\n{_BASE64}++(?![-:]))*)"),
)
"""Run on the whole text, since a private key spans lines."""

LONG_RUN_RULES = (
    Rule("API key", rf"(?<![A-Za-z0-9])(?=\S{{16}})(?P<value>{'|'.join(_PROVIDER_KEYS)})"),
    # These prefixes are distinct enough to be found even where they touch the word before.
    Rule("API key", r"(?P<value>(?:gh[pousr]_|github_pat_|glpat-|sk-ant-|sk-proj-)[\w-]{30,})"),
    Rule(
        "API key",
        r"(?<![\w/.\\-])(?P<value>(?:[a-z]{2,10}_){1,2}[A-Za-z\d]{32,}+)(?![\w-])",
        values.is_prefixed_key,
    ),
    Rule("token", r"(?<!\d)(?P<value>\d{8,12}:AA[\w-]{30,})"),  # Telegram
    Rule("API key", r"(?<![\w+/.\\%-])(?P<value>[A-Za-z\d+/]{40})(?![\w+/=-])", values.is_aws_secret),
)
"""Run on a line that has 16 letters or digits in a row."""

JWT_RULE = Rule("token", r"(?<![\w-])(?P<value>eyJ[\w-]{8,}+(?:\.\.?[\w-]{2,}+){1,4})")

_KEY_PIECE = r" {0,4}\r?\n(?=[\w+/-]{0,40}?(?:\d|[a-z][A-Z]))[\w+/-]{8,}+={0,2}(?![^\s\"'`])"
WRAPPED_KEY_RULE = Rule(
    "API key",
    rf"\[REDACTED] {{0,4}}\r?\n(?P<value>[\w+/-]{{8,}}+={{0,2}}(?![^\s\"'`])(?:{_KEY_PIECE})*+)",
    values.is_rest_of_key,
)
"""The rest of a key that a terminal wrapped, once its first line is masked. Run on the whole text."""
