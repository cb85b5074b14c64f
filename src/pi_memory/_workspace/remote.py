"""A repository's remote, and the other spellings that lead to the same place.

A spelling is `host/path`, as `normalise_remote` gives it and project.json lists it. The first release
listed a URL as it was written, so a listed spelling may still hold an alias or a forge's ssh form.
"""

import os
import re
from urllib.parse import unquote

from pi_memory._workspace.checkout import Checkout
from pi_memory._workspace.git_config import ConfigReader, GitSetting, SshRule, real_host

_REPOSITORIES_KEPT = 256
_URL = re.compile(
    r"[a-z+]+://(?:.*@)?([^/:]+)(?::\d*)?/+([^?#]*).*|(?:[^/]*@)?([^/:\\]{2,}):(?!//)(.*)", re.I
)
_HOST_PREFIX = re.compile(r"^(ssh|altssh|www)[.]", re.I)
_TUNNEL_ENDS = ("localhost", "127.0.0.1", "::1")
"""Aliases for these hosts differ by their ports, which a spelling leaves out."""
_AZURE_FORMS = [
    re.compile(form + r"(?:_optimized/|_full/)?(?P<repo>[^/]+)")
    for form in (
        r"(?:dev\.azure|vs-ssh\.visualstudio)\.com/v3/(?P<org>[^/]+)/(?P<project>[^/]+)/",
        r"dev\.azure\.com/(?P<org>[^/]+)/(?:(?P<project>[^/]+)/)?_git/",
        r"(?P<org>[^/.]+)\.visualstudio\.com/(?:defaultcollection/)?(?:(?P<project>[^/]+)/)?_(?:git|ssh)/",
    )
]
# On GitLab, "scm" would be a group's name.
_BITBUCKET_SERVER_HTTPS = re.compile(r"(?![^/]*gitlab)([^/]+)(?:/bitbucket|/stash|/git)?/scm(/[^/]+/[^/]+)")


class Remote:
    """The remote of one repository, under the git and ssh settings that hold there."""

    def __init__(
        self, url: str, own_settings: list[GitSetting], user_settings: list[GitSetting], ssh: list[SshRule]
    ) -> None:
        self._ssh = ssh
        self._rewrites = _rewrites([*user_settings, *own_settings])
        self._verdicts: dict[str, bool] = {}
        self.written = normalise_remote(url)
        """The spelling in the repository's config, which is the only one that the first release knows."""
        self.resolved = self._resolve(_rewritten(url, self._rewrites))
        """The spelling that all ways to reach the repository share."""
        rewritten_here = _rewritten(url, _rewrites(own_settings)) != url
        self.is_shorthand = rewritten_here and "." not in self.written.partition("/")[0]
        """Whether `written` is a name that this repository defines, and another may define otherwise."""

    def is_spelled(self, listed: str) -> bool:
        """Whether a spelling from a project.json leads to this remote."""
        if listed not in self._verdicts:
            # "x/y" stands for the rest of a URL, without which a prefix cannot be normalised.
            prefixes = {
                normalise_remote(f"{old}x/y")[:-3]: normalise_remote(f"{new}x/y")[:-3]
                for old, new in reversed(self._rewrites.items())
            }
            readings = {listed, _rewritten(listed, prefixes)}
            readings |= {self._without_ssh_alias(reading) for reading in readings}
            readings |= {forge_spelling(reading) for reading in readings}
            self._verdicts[listed] = not readings.isdisjoint((self.written, self.resolved))
        return self._verdicts[listed]

    def _resolve(self, url: str) -> str:
        spelling = normalise_remote(url)
        if re.match(r"https?://", url, re.I):
            return forge_spelling(spelling)
        if url.startswith("file://") or not (match := _URL.fullmatch(url)):
            return spelling
        return _azure_spelling(self._without_ssh_alias(spelling, match[1] or match[3]))

    def _without_ssh_alias(self, spelling: str, alias: str = "") -> str:
        host, slash, path = spelling.partition("/")
        real = real_host(alias or host, self._ssh) if host else ""
        return spelling if real in _TUNNEL_ENDS else _HOST_PREFIX.sub("", real) + slash + path


class Remotes:
    """Finds the remotes of checkouts. It reads config files again only when one of them has changed."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], tuple[ConfigReader, Remote | None]] = {}

    def of(self, checkout: Checkout) -> Remote | None:
        """`origin`, else the first remote by name; None if there is none."""
        if not checkout.git:
            return None
        key = str(checkout.git), str(checkout.main)
        if not (found := self._found.get(key)) or not found[0].is_current():
            if len(self._found) >= _REPOSITORIES_KEPT:
                self._found.clear()
            reader = ConfigReader(checkout.git)
            found = self._found[key] = reader, _read_remote(reader, checkout)
        return found[1]


def normalise_remote(url: str) -> str:
    """`host/path`: one spelling for ssh, scp-style and https, without credentials or port."""
    url = url.strip()
    if not url.startswith("file://") and (match := _URL.fullmatch(url)):
        host, path = match[1] or match[3], match[2] or match[4] or ""
        url = f"{_HOST_PREFIX.sub('', host)}/{path.lstrip('/')}".lower()
    return url.removeprefix("file://").rstrip("/").removesuffix(".git").rstrip("/")


def forge_spelling(spelling: str) -> str:
    """One spelling for Azure DevOps and Bitbucket Server, whose ssh and https URLs differ in their paths."""
    if match := _BITBUCKET_SERVER_HTTPS.fullmatch(spelling):
        return match[1] + unquote(match[2])
    return _azure_spelling(spelling)


def _azure_spelling(spelling: str) -> str:
    for form in _AZURE_FORMS:
        if match := form.fullmatch(spelling):
            path = f"{match['org']}/{match['project'] or match['repo']}/_git/{match['repo']}"
            return f"dev.azure.com/{unquote(path).lower()}"
    return spelling


def _read_remote(reader: ConfigReader, checkout: Checkout) -> Remote | None:
    own = reader.repository_settings()
    urls = [(s.subsection, s.value) for s in own if (s.section, s.key) == ("remote", "url") and s.value]
    if not urls:
        return None
    first_urls = dict(reversed(urls))
    url = first_urls.get("origin") or first_urls[min(first_urls)]
    if url.startswith("."):
        url = os.path.normpath(checkout.main / url)
    return Remote(url, own, reader.user_settings([url for _, url in urls]), reader.ssh_rules())


def _rewrites(settings: list[GitSetting]) -> dict[str, str]:
    """What `insteadOf` puts in place of each prefix. Of two rules for one prefix, git takes the first."""
    rules = [s for s in settings if (s.section, s.key) == ("url", "insteadof")]
    return {rule.value: rule.subsection for rule in reversed(rules)}


def _rewritten(url: str, rewrites: dict[str, str]) -> str:
    """The URL with its longest known prefix replaced."""
    prefix = max((old for old in rewrites if url.startswith(old)), key=len, default=None)
    return url if prefix is None else rewrites[prefix] + url[len(prefix) :]
