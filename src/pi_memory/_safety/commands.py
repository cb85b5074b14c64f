"""Rules for secrets on a command line: after a flag, as an argument, or piped to a command that reads one."""

from pi_memory._safety import secret_values as values
from pi_memory._safety.labels import UNQUOTED, VALUE
from pi_memory._safety.rule import Rule

_ARGUMENTS = r"(?: [^\n|&;]{0,300}?)??"
_WORD = r" +(?!-)\S{1,100}+"
_READS_A_SECRET = (
    r"[^\n|;&]{0,200}?(?:(?i:pass(?:word|wd|phrase)|token|secret|key)[\w-]{0,8}?[-=](?:stdin|fd)\b|--with-token"
    r"|--with-api-key|\b(?:sudo(?: -\w+)? -k?S|(?:npm|vault|bw) login|(?<!/)passwd|kinit|cryptsetup)\b"
    r"|\b(?:pass insert|secret-tool store)\b"
    r"|\bsecrets? (?:set|create|put|versions add)\b|-pass(?:in)? stdin)"
)
_ECHO = r"\b(?:echo(?: -[ne]{1,2})?|printf(?: [\"']?%s(?:\\n|\s)?[\"']?)?) +"


def _after(*commands: str, before_value: str = "") -> Rule:
    """The rule for a password that follows one of these commands and its flag or earlier arguments."""
    pattern = rf"(?<![\w-])(?:{'|'.join(commands)}){before_value}(?!-){VALUE}"
    return Rule("password", pattern, values.is_command_password)


def _flag(tools: str, flag: str) -> str:
    return rf"(?:{tools})(?:\.exe)?{_ARGUMENTS} {flag}"


COMMAND_RULES: dict[str, tuple[Rule, ...]] = {
    " -p": (
        _after(
            _flag(r"(?:mysql|mariadb)[\w-]{0,12}|7z[az]?|(?:un)?rar", "-p"),
            r"sshpass +-p *",
            _flag(
                r"login|mongo[a-z]{0,8}|cqlsh|cypher-shell|rabbitmqadmin|useradd|usermod|smbmap", "-p[ =]+"
            ),
            _flag(r"sqlcmd|bcp|[oi]sql|(?:un)?zip|mosquitto_[ps]ub|ipmitool", "-P *"),
        ),
    ),
    " -w| -a| -k| -n": (
        _after(
            _flag(r"ldap[a-z]{3,8}|security add-[a-z]{7,8}-password", "-w +"),
            _flag(r"(?:redis|valkey|keydb)-(?:cli|benchmark)", "-a +"),
            _flag(r"openssl", "-[kK] +"),
            _flag(r"ssh-keygen", "-N +"),
        ),
    ),
    " /p:": (_after(_flag(r"[xw]freerdp\d?", "/p:")),),
    "curl|http |https |xh |lftp|smbclient|rpcclient": (
        Rule(
            "password",
            r"\b(?:curl\b.{0,300}? (?:-[a-zA-Z]{0,4}[uU] *|--(?:proxy-)?user[ =]+)[\"']?[^\s:]{0,64}:"
            rf"|{_flag('https?|xh', '(?:-a|--auth)[ =]')}[\"']?[^\s:]{{1,64}}:"
            rf"|{_flag('lftp', '-u ')}[\"']?[^\s,]{{1,64}},"
            rf"|{_flag('smbclient|rpcclient', '-U ?')}[\"']?[^\s%]{{1,64}}%)(?P<value>{UNQUOTED}++)",
            values.is_literal,
        ),
    ),
    "passw|_passphrase|add_user|net user|vault login|securestring|redis|secret set|--value|mc alias": (
        _after(
            rf"htpasswd +-(?=\w{{0,4}}b)(?:\w{{0,4}}n\w{{0,4}}|\w{{1,5}}{_WORD}){_WORD}",  # -n takes no file
            rf"(?:rabbitmqctl (?:add_user|change_password)|wpa_passphrase|net user){_WORD}",
            _flag("mysqladmin", "password"),
            _flag("redis-cli", "(?i:auth)"),
            _flag("secret set", "(?:-b|--body)"),
            _flag("keyvault secret set|ssm put-parameter(?=.{0,300}SecureString)", "--value"),
            rf"mc alias set{_WORD * 3}",
            r"vault login",
            r"(?i:ConvertTo-SecureString(?: -String| -AsPlainText| -Force){0,3})",
            before_value=" +",
        ),
    ),
    "-pass|-storepass|-keypass|-requirepass|-pw ": (
        Rule(
            "password",
            r"-(?<!\w-)(?:[a-z]{1,12}-){0,2}(?:password|passwd|passphrase|(?:store|key|require)?pass|pw)"
            rf"(?:=| +(?![ -])){VALUE}",
            values.is_command_password,
        ),
    ),
    "echo|printf|<<": (
        Rule(
            "password",
            rf"{_ECHO}(?=[^\n|]{{1,2000}}+\|\s{{0,20}}{_READS_A_SECRET}){VALUE}",
            values.is_piped_secret,
        ),
        Rule(
            "password",
            rf"{_ECHO}[\"']?[\w.@-]{{1,64}}:(?P<value>{UNQUOTED}{{1,200}}?)"
            r"[\"']? *\| *(?:sudo )?(?:chpasswd|base64)",
            values.is_literal,
        ),
        Rule("password", rf"<<< *{VALUE}", lambda match: values.is_here_string_for(_READS_A_SECRET, match)),
    ),
}
"""Each key lists keywords, parted by `|`. Its rules run only on a line that holds one."""

HERE_DOCUMENT_RULE = Rule(
    "password",
    rf"(?m)^(?={_READS_A_SECRET}|[^\n|]{{0,200}}\|{_READS_A_SECRET})"
    rf"[^\n]{{0,200}}?<<-? ?[\"']?(?P<end>\w{{1,20}}+)"
    r"[^\n]{0,200}\n[ \t]{0,20}(?P<value>\S{1,2000}+)\s{1,20}(?P=end)\b",
    values.is_literal,
)
"""A here-document of one word, given to a command that reads a secret. Run on the whole text."""
