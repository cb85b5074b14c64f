"""Read our variables from NAME=value lines, each by itself, so that a bad line spoils no other."""

import io
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pi_memory._errors import PiMemoryError

PREFIX = "PI_MEMORY_"
_MAX_BYTES = 2**20
# HELPER_MODEL counts without its prefix too: that slip must get a notice, and must not turn the helper on.
_OUR_NAME = re.compile(rf"[^#=]*?\b({PREFIX}\w+|OPENAI_API_KEY|HELPER_MODEL)\b", re.I | re.A)
_RUN_IN_NAME = re.compile(rf"({PREFIX}\w+) *+=", re.I | re.A)
_COMMENT = re.compile(r"(?:\A|\s)#.*")


class EnvLine(NamedTuple):
    """One variable, from a file or from the environment."""

    name: str
    value: str | None
    """None when the line that names it is malformed."""
    number: int = 0
    """Its line in the file."""


def is_relevant(name: str) -> bool:
    """Whether the settings read this variable of the environment."""
    return name.startswith(PREFIX) or name == "OPENAI_API_KEY"


def read_env_file(path: Path) -> tuple[EnvLine, ...]:
    """The last line for each of our variables. Raises `PiMemoryError` or `OSError` if it cannot be read."""
    if not path.is_file():
        raise PiMemoryError(f"{path} is not a file. Create it, or remove what points to it.")
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise PiMemoryError(
            f"{path} is larger than {_MAX_BYTES >> 20} MB. Move the settings to a small file."
        )
    if b"\0" in content:
        raise PiMemoryError(f"{path} is not UTF-8 (it looks like UTF-16). Save it as UTF-8.")
    return _parse(content)


@lru_cache(maxsize=256)
def _parse(content: bytes) -> tuple[EnvLine, ...]:
    found: dict[str, EnvLine] = {}
    for number, line in enumerate(io.StringIO(content.decode("utf-8-sig", "replace"), newline=None), 1):
        # A setting that has run into another's line, as `>>` leaves it, is malformed, and so is that other.
        run_in = _RUN_IN_NAME.findall(_COMMENT.sub("", line).partition("=")[2])
        found |= {name.upper(): EnvLine(name.upper(), None, number) for name in run_in}
        if named := _OUR_NAME.match(line):
            from dotenv.parser import parse_stream

            name, binding = named[1].upper(), next(parse_stream(io.StringIO(line)))
            is_whole = (binding.key or "").upper() == name and "\ufffd" not in (binding.value or "")
            found[name] = EnvLine(name, binding.value if is_whole and not run_in else None, number)
    return tuple(found.values())
