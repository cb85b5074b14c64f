"""Which files of the memory folder are synced, and how the local ones are read."""

import os
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path

from pi_memory._entries import cues
from pi_memory._entries.seen import MarkdownFile
from pi_memory._errors import PiMemoryError
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

Tree = Mapping[str, bytes]
"""Content by path, relative to the memory folder."""

LEDGER = "topic-memory.json"
PROJECT_FILE = "project.json"
_PROJECT = r"projects/\w[\w.-]{0,99}(?<!\.)/"
_MARKDOWN = re.compile(rf'(?:{_PROJECT})?(?:MEMORY|auto-[^\x00-\x1f/\\:*?"<>|\ud800-\udfff]{{0,60}})\.md')
_HISTORY = re.compile(r"history/\w{1,40}\.jsonl")
_PROJECT_FILE = re.compile(_PROJECT + re.escape(PROJECT_FILE))
_CUES = re.compile(f"(?:{_PROJECT})?{re.escape(cues.FILE_NAME)}")


def is_markdown(path: str) -> bool:
    """Whether the path is a scope's MEMORY.md or one of its overflow files."""
    return bool(_MARKDOWN.fullmatch(path))


def is_history(path: str) -> bool:
    """Whether the path is a history file."""
    return bool(_HISTORY.fullmatch(path))


def is_project_file(path: str) -> bool:
    """Whether the path is a project's project.json."""
    return bool(_PROJECT_FILE.fullmatch(path))


def is_cues(path: str) -> bool:
    """Whether the path is a scope's file of cues."""
    return bool(_CUES.fullmatch(path))


def is_synced(path: str) -> bool:
    """Whether a file of this path is sent and received. All other paths are ignored on both sides."""
    return path == LEDGER or is_markdown(path) or is_history(path) or is_project_file(path) or is_cues(path)


def scope_of(path: str) -> str:
    """The id of the scope that a path belongs to; empty for the global scope."""
    return path.split("/")[1] if path.startswith("projects/") else ""


def markdown_file(path: str) -> MarkdownFile:
    """The scope and name of a Markdown file's path."""
    return MarkdownFile(scope_of(path), path.rpartition("/")[2])


def path_in(scope: str, name: str) -> str:
    """The path of a scope's file, relative to the memory folder."""
    return f"projects/{scope}/{name}" if scope else name


def read(folder: Folder, skip: Container[str] = ()) -> dict[str, bytes]:
    """The content of every local file that is synced, except those in `skip`.

    A file that cannot be read raises, since leaving it out would look like a deletion.
    """
    tree = {}
    for path in paths(folder):
        if path not in skip:
            files.refuse_broken_link(folder.root / path)
            check_size(str(folder.root / path), (folder.root / path).stat().st_size)
            tree[path] = (folder.root / path).read_bytes()
    return tree


def paths(folder: Folder) -> list[str]:
    """The path of every local file that is synced."""
    places = ["", "history/", *(f"projects/{name}/" for name in _list_folder(folder.projects))]
    for place in places:
        files.refuse_broken_link(folder.root / place)
    return [path for at in places for name in _list_folder(folder.root / at) if is_synced(path := at + name)]


def check_size(name: str, size: int) -> None:
    """Raise `PiMemoryError` if a file is too large to sync. `name` is used in the message."""
    if size > files.MAX_FILE_BYTES:
        raise PiMemoryError(f"Not synced: {name} is larger than {files.MAX_FILE_BYTES >> 20} MB. Split it.")


def decode(content: bytes, name: str) -> str:
    """A file's text. Raises `PiMemoryError`, which names the file, if it is not UTF-8."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in content[:4]:
            return content.decode()
    raise PiMemoryError(f"Not synced: {name} is not UTF-8. Save it as UTF-8.")


def _list_folder(path: Path) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return []
