"""Read the settings of git and ssh that decide where a remote's URL leads, without starting either."""

import glob
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pi_memory._workspace import files
from pi_memory._workspace.checkout import read_if_possible

_MAX_INCLUDE_DEPTH = 10
_MAX_FILES = 200
_GIT_TOKEN = re.compile(
    r'\[\s*(?P<section>[\w.-]+)(?:\s+"(?P<subsection>(?:[^"\\\n]|\\.)*)")?\s*\]'
    r'|(?P<key>[A-Za-z][\w-]*)[ \t]*=(?P<value>(?:[^"\\\n#;]|\\[\s\S]|"(?:[^"\\\n]|\\[\s\S])*")*)'
    r"|[#;].*|[\w-]+"
)
_SSH_LINE = re.compile(r"^[ \t]*(host|hostname|match|include)(?:[ \t]*=|[ \t])(.*)", re.I | re.M)


class GitSetting(NamedTuple):
    """One line of a git config file. `section` and `key` are in lower case."""

    section: str
    subsection: str
    key: str
    value: str


class SshRule(NamedTuple):
    """A `HostName`, and the patterns of each `Host` line that it stands under."""

    conditions: tuple[tuple[str, ...], ...]
    host_name: str


class ConfigReader:
    """Reads config files with their includes, and can tell later whether any of them has changed."""

    def __init__(self, git: Path) -> None:
        self._git = git
        self._stamps: dict[str, files.Stamp] = {}
        self._settled = True
        self._files_read = 0

    def is_current(self) -> bool:
        """Whether reading again would give the same. It costs one `stat` a file."""
        return self._settled and all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def repository_settings(self) -> list[GitSetting]:
        """Those of the repository's own config."""
        return list(self._git_settings(str(self._git / "config"), [], 0))

    def user_settings(self, remote_urls: list[str]) -> list[GitSetting]:
        """Those of the system and the user. An include may depend on the repository's `remote_urls`."""
        xdg = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "config")
        chosen = os.environ.get("GIT_CONFIG_GLOBAL")
        paths = [xdg, "~/.gitconfig"] if chosen is None else [chosen]
        if not os.environ.get("GIT_CONFIG_NOSYSTEM"):
            paths.insert(0, os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"))
        return [found for path in paths for found in self._git_settings(path, remote_urls, 0)]

    def ssh_rules(self) -> list[SshRule]:
        """The rules of ~/.ssh/config, in order. Of `Match` lines, only those on the host alone are read."""
        return list(self._ssh_rules(os.path.expanduser("~/.ssh/config"), (), 0))

    def _watch(self, path: str) -> None:
        self._stamps[path] = stamp = _stamp(path)
        if not files.is_settled(stamp):
            self._settled = False

    def _read(self, path: str, depth: int = 0) -> str:
        self._files_read += 1
        if depth > _MAX_INCLUDE_DEPTH or self._files_read > _MAX_FILES:  # files that include each other
            return ""
        self._watch(path)
        content = read_if_possible(path) if os.path.isfile(path) else b""
        return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def _git_settings(self, path: str, remote_urls: list[str], depth: int) -> Iterator[GitSetting]:
        path, section, subsection = os.path.expanduser(path), "", ""
        for token in _GIT_TOKEN.finditer(self._read(path, depth)):
            if token["section"]:
                section, subsection = token["section"].lower(), _unescape(token["subsection"] or "")
            elif token["key"] and section in ("remote", "url", "include", "includeif"):
                setting = GitSetting(section, subsection, token["key"].lower(), _value(token["value"]))
                if setting.key != "path":
                    yield setting
                elif section == "include" or self._holds(subsection, os.path.dirname(path), remote_urls):
                    included = os.path.join(os.path.dirname(path), os.path.expanduser(setting.value))
                    yield from self._git_settings(included, remote_urls, depth + 1)

    def _holds(self, condition: str, config_folder: str, remote_urls: list[str]) -> bool:
        """Whether the condition of an `includeIf` holds. A project never depends on the branch."""
        kind, _, pattern = condition.partition(":")
        if kind == "hasconfig":
            return any(_glob_fits(pattern.removeprefix("remote.*.url:"), url) for url in remote_urls)
        if kind not in ("gitdir", "gitdir/i"):
            return False
        pattern += "**" if pattern.endswith("/") else ""
        pattern = os.path.expanduser(config_folder + pattern[1:] if pattern.startswith("./") else pattern)
        pattern = Path(os.path.realpath(pattern)).as_posix() if os.path.isabs(pattern) else f"**/{pattern}"
        git = self._git.as_posix()
        return _glob_fits(pattern.lower(), git.lower()) if kind == "gitdir/i" else _glob_fits(pattern, git)

    def _ssh_rules(self, path: str, outer: tuple[tuple[str, ...], ...], depth: int) -> Iterator[SshRule]:
        conditions = outer
        for keyword, rest in _SSH_LINE.findall(self._read(path, depth)):
            words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', rest.partition(" #")[0])]
            if (keyword := keyword.lower()) == "host":
                conditions = (*outer, tuple(word.lower() for word in words))
            elif keyword == "match":
                conditions = (*outer, _patterns_of_match([word.lower() for word in words]))
            elif keyword == "hostname":
                yield from (SshRule(conditions, word) for word in words[:1])
            else:
                for word in words:
                    pattern = os.path.join(os.path.expanduser("~/.ssh"), os.path.expanduser(word))
                    self._watch(os.path.dirname(pattern))  # a new file there may fit the pattern
                    for included in sorted(glob.glob(pattern)):
                        yield from self._ssh_rules(included, conditions, depth + 1)


def real_host(alias: str, rules: list[SshRule]) -> str:
    """The host that ssh connects to for this name, in lower case. The first rule that fits wins."""
    for rule in rules:
        if all(_host_fits(alias.lower(), patterns) for patterns in rule.conditions):
            return rule.host_name.replace("%h", alias).lower()
    return alias.lower()


def _host_fits(host: str, patterns: tuple[str, ...]) -> bool:
    fitting = [pattern for pattern in patterns if fnmatchcase(host, pattern.removeprefix("!"))]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def _patterns_of_match(words: list[str]) -> tuple[str, ...]:
    if words == ["all"]:
        return ("*",)
    return tuple(words[1].split(",")) if len(words) == 2 and words[0] in ("host", "originalhost") else ()


def _stamp(path: str) -> files.Stamp:
    try:
        return files.stamp(path)
    except (OSError, ValueError):
        return None


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


def _value(written: str) -> str:
    """A git value without its quotes, escapes and line continuations."""
    return re.sub(r'\\\n|\\(.)|"', lambda match: match[1] or "", written.strip())


def _glob_fits(pattern: str, path: str) -> bool:
    """Git's globs: `*` stays within one part of the path, and `**` does not."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/?|[*?])", pattern)
    return bool(re.fullmatch("".join(wildcards.get(part) or re.escape(part) for part in parts), path))
