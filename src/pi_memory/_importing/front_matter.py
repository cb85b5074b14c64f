"""The front matter of a rule or a note.

It is not read as YAML, because much of it is none: Cursor itself writes `globs: *.ts,*.tsx`.
"""

import re
from collections.abc import Mapping, Sequence

_FIELD = re.compile(r"\s*+([\w-]++) *+[:=](.*)")
_GLOB_FIELDS = ("globs", "paths", "applyto")  # those of Cursor, Claude Code and Copilot
_GLOB = re.compile(r"""(?:\{[^{}]{0,200}+\}|[^,\n"'])++""")
_COMMENT = re.compile(r"(?<!\S)#.*")
_EVERY_FILE = {"*", "**", "**/*", "*.*", "**/*.*", "null"}
_NESTING_FIELD = "metadata"


def fields_of(lines: Sequence[str]) -> dict[str, str]:
    """Each field's text by its name in lower case, given the lines between the two `---`.

    The fields under `metadata` count as the file's own.
    """
    values: dict[str, list[str]] = {}
    name, nested = "", False
    for line in lines:
        if line[:1].strip():
            nested = line.startswith(_NESTING_FIELD)
        if (field := _FIELD.fullmatch(line)) and (nested or line[:1].strip()):
            name = field[1].lower()
            values[name] = [field[2].strip().lstrip("|>").removeprefix("-")]
        elif name:
            values[name].append(line.strip())
    return {name: _unquoted("\n".join(value).strip()) for name, value in values.items()}


def globs_of(fields: Mapping[str, str]) -> tuple[str, ...]:
    """The globs to which a rule is limited, however they are listed. None if it holds for every file."""
    listed = next((fields[name] for name in _GLOB_FIELDS if fields.get(name)), "")
    listed = _COMMENT.sub("", listed).strip()
    if listed.startswith("[") and listed.endswith("]"):
        listed = listed[1:-1]
    globs = [glob.strip().removeprefix("-").strip() for glob in _GLOB.findall(listed)]
    globs = [glob for glob in globs if not glob.startswith("!")]  # an exception names no file to recall for
    return () if _EVERY_FILE.intersection(globs) else tuple(dict.fromkeys(filter(None, globs)))


def _unquoted(value: str) -> str:
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    return value[1:-1].replace('\\"', '"') if quoted else value
