"""Spot advice to turn off a security check, such as certificate verification. It knows common ways only."""

import re

_SWITCHES = (
    r"--(?:no-verify|insecure|no-check-certificate|no-sandbox|disable-web-security|trusted-host|nogpgcheck"
    r"|allow-unauthenticated|ignore-certificate-errors|no-gpg-sign|dangerously-[\w-]+|no-verify-ssl"
    r"|(?:insecure-)?skip-tls-verify|master-disable)(?![\w-])|-skipcertificatecheck"
    r"|\bcurl\b[^`|;&]{0,200}? -[sfl]{0,3}k[sfl]{0,3}\b|\bsetenforce 0|\bchmod (?:-r )?0?777\b"
    r"|\bufw disable|\bcsrutil disable|\bxattr -\w{1,3} com\.apple\.quarantine|-?executionpolicy bypass"
    r"|(?:reject_?unauthorized|ssl[._-]?verify|\bverify(?:_ssl)?|strict[-_]?ssl|stricthostkeychecking"
    r"|pythonhttpsverify|gpgcheck|gosumdb|check_hostname)"
    r"[\"'`]?(?: ?[=:] ?| to | )[\"'`]?(?:0|false|no|off)\b"
    r"(?<!verify no)|(?:git_ssl_no_verify|insecureskipverify) ?[=:] ?(?:1|true)"
)
_CHECK = (
    r"(?:(?:ssl|tls|cert(?:ificate)?|signature|host[ -]key|checksum|security) "
    r"(?:verification|validation|check)"
    r"|selinux|apparmor|gatekeeper|firewall|csrf (?:protection|check)|secret scanning|push protection)"
)
_IN_WORDS = (
    rf"\b(?:disabl(?:e|ing)|skip(?:ping)?|bypass(?:ing)?|(?:turn|switch)(?:ing)? off) "
    rf"(?:\w+ ){{0,2}}?{_CHECK}"
    rf"|\b(?:turn|switch) (?:the )?{_CHECK}\w* off"
    r"|(?:关闭|关掉|禁用|跳过|绕过|忽略) ?(?:(?:ssl|tls|https|证书|签名|安全) ?){1,2}(?:校验|验证|检查)"
    r"|(?:关闭|关掉|禁用) ?(?:防火墙|selinux)"
)
_WAY = re.compile(f"{_SWITCHES}|{_IN_WORDS}")
_WARNING_BEFORE = re.compile(
    r"(?:\b(?:never|(?:do|must|should) not|don't|avoid|instead of|rather than|forbids?|refused|rejected)\b"
    r"(?! forget)|不要|禁止|不得|不能|严禁|不准|不许|别用)(?:(?![.;:!?,] |[。；，]).)*$"
)
_WARNING_AFTER = re.compile(
    r"[^.;,。；，]{0,30}?\b(?:is|are|was) (?:forbidden|banned|rejected|refused|not allowed|never allowed)"
)
_CLAUSE_CHARS = 120


def turns_off_a_check(text: str) -> bool:
    """Whether a text names a way around a security check, other than to warn against it."""
    plain = " ".join(text.lower().replace("’", "'").split())
    return any(
        not _WARNING_BEFORE.search(plain[max(way.start() - _CLAUSE_CHARS, 0) : way.start()])
        and not _WARNING_AFTER.match(plain, way.end())
        for way in _WAY.finditer(plain)
    )
