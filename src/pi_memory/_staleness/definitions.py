"""The scripts that a package.json defines, and the targets of a Makefile."""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from pi_memory._staleness.references import ReferenceKind

Definitions = Mapping[str, str]
"""What each name runs. A name may hold `*`."""

_RULE = re.compile(r"^([^\s#:=][^\n#:=]*+)::?+(?!=)(.*+(?:\n\t.*+)*+)", re.M)
_VARIABLE_OR_STEM = re.compile(r"\$[({][^)}]*+[)}]|%")


class _Package(msgspec.Struct):
    scripts: dict[str, object] = {}


def _scripts(text: str) -> Definitions:
    try:
        scripts = msgspec.json.decode(text.removeprefix("\ufeff"), type=_Package).scripts
    except (ValueError, RecursionError):  # as in a merge: then whatever is quoted in it may be a script
        return dict.fromkeys(re.findall(r'"([^"\n*]++)"\s*+:', text), "")
    return {name: str(command) for name, command in scripts.items()}


def _targets(text: str) -> Definitions:
    """A pattern such as `test-%` counts, but not one that would fit every name."""
    targets: dict[str, str] = {}
    for rule in _RULE.finditer(text.replace("\r\n", "\n").replace("\\\n", " ")):
        names = (
            rule[2].split() if rule[1].strip() == ".PHONY" else _VARIABLE_OR_STEM.sub("*", rule[1]).split()
        )
        for name in names:
            if name.strip("*") and not targets.get(name):
                targets[name] = "" if rule[1].strip() == ".PHONY" else rule[2].strip()
    return targets


class DefiningFiles(NamedTuple):
    """The files that define one kind of name, and how to read them."""

    globs: tuple[str, ...]
    read: Callable[[str], Definitions]

    def includes(self, path: str) -> bool:
        """Whether this is one of them. Those of vendored packages are not."""
        name = path.rpartition("/")[2]
        return any(fnmatchcase(name, glob) for glob in self.globs) and "node_modules/" not in path


DEFINING_FILES: dict[ReferenceKind, DefiningFiles] = {
    "script": DefiningFiles(("package.json",), _scripts),
    "make target": DefiningFiles(("Makefile", "makefile", "GNUmakefile", "*.mk"), _targets),
}


def defines(definitions: Definitions, name: str) -> bool:
    """Whether a name is among them, or fits one with a `*`."""
    return name in definitions or any("*" in each and fnmatchcase(name, each) for each in definitions)
