"""The team file as text: a MEMORY.md in a repository, laid out so that branches merge.

Git merges it by `union`, which keeps the lines of both sides and gives the lines that they share only once.
So no entry may depend on a line that another branch could add too: a shared entry carries its context in its
own text, the four headings are there from the start, and an entry of several lines ends in a line of its own.
"""

import re
from pathlib import Path

from msgspec.structs import replace

from pi_memory._entries import cues, markdown
from pi_memory._entries.blocks import bullet_of
from pi_memory._entries.markdown import Document
from pi_memory._entries.model import SECTIONS, Entry
from pi_memory._entries.scope import MAIN
from pi_memory._entries.splicing import newline_of
from pi_memory._errors import PiMemoryError
from pi_memory._workspace import files
from pi_memory._workspace.folder import TEAM_FOLDER, TEAM_PREFIX, is_link

PATH = f"{TEAM_FOLDER}/{MAIN}"
"""From the repository's root."""
MAX_BYTES, MAX_ENTRIES = 2**20, 2000

_HINTS = {
    "Preferences": "How the team likes the agent to work.",
    "Conventions": "Rules that hold in this repository.",
    "Findings": "Gotchas, and facts that the code does not show.",
    "Todos": "What is still to be done.",
}
# Git tells the sections of two new files apart by the lines between them, and needs several for that.
TEMPLATE = "# Team memory\n\n<!-- Coding agents read this through pi-memory. Edit it freely. -->\n" + "".join(
    f"\n## {section}\n\n<!--\n{_HINTS[section]}\nAdd {section.lower()} below, one a bullet.\n-->\n"
    for section in SECTIONS
)
_ATTRIBUTES = f"{MAIN} merge=union\n{cues.FILE_NAME} merge=union linguist-generated\n"
_END_LINE = re.compile(r"^ *<!-- end of [\w.:-]+ -->\r?\n", re.M)
_PLAIN_ID = re.compile(r"[\w.:-]{1,40}", re.A)


def create(folder: Path) -> None:
    """Make what is missing of a team's folder, with a repository's usual permissions."""
    contents = {".gitattributes": _ATTRIBUTES, MAIN: TEMPLATE, cues.FILE_NAME: ""}
    for name in contents:
        refuse_link(folder / name)
    folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        if not (folder / name).exists():
            (folder / name).write_bytes(content.encode())


def refuse_link(path: Path) -> None:
    """Raise `PiMemoryError` if a team's file, or its folder, is a link: that could lead to any file."""
    if is_link(path):
        raise PiMemoryError(f"{path} is not used, because it or its folder is a link. Make it a plain file.")


def check_readable(path: Path) -> None:
    """Raise `PiMemoryError` if the team file is a link, or too large."""
    refuse_link(path)
    if (stamp := files.stamp(path)) and stamp[2] > MAX_BYTES:
        raise PiMemoryError(
            f"{path} is not used, because it is larger than {MAX_BYTES >> 20} MB. Shorten it."
        )


def read(root: Path) -> list[Entry]:
    """Every entry of a checkout's team file, unchecked. Not for a model."""
    check_readable(root / PATH)
    return [item.entry for item in parse(files.read_text(root / PATH), TEAM_PREFIX).items]


def parse(text: str, scope: str) -> Document:
    """A team file's entries. None is `[user]`, and a typed one has the same id in every clone."""
    if "\0" in text[:4]:
        raise PiMemoryError(f"{PATH} is not UTF-8 (it looks like UTF-16). Save it as UTF-8.")
    document = markdown.parse(text, TEAM_PREFIX, PATH)
    if len(document.items) > MAX_ENTRIES:
        raise PiMemoryError(f"{PATH} can hold no more than {MAX_ENTRIES:,} entries. Shorten it.")
    items = (replace(item, entry=_as_the_teams(item.entry, scope)) for item in document.items)
    return replace(document, items=tuple(items))


def _as_the_teams(entry: Entry, scope: str) -> Entry:
    """An id reaches the model too, so one that could say something is replaced."""
    id_ = entry.id if _PLAIN_ID.fullmatch(entry.id) else markdown.derived_id(entry.id)
    return replace(entry, id=id_, user=False, project_id=scope)


def with_end_lines(document: Document) -> str:
    """The text with a line of its own after each saved entry of several lines, and after no other."""
    lines = list(document.lines)
    ends = {item.end - 1: item.entry.id for item in document.items if _needs_end_line(item)}
    newline = newline_of(document)
    for at, line in enumerate(lines):
        if at in ends:
            lines[at] = f"{line.rstrip()}{newline}  <!-- end of {ends[at]} -->{newline}"
        elif _END_LINE.fullmatch(line):
            lines[at] = ""
    return document.bom + "".join(lines)


def _needs_end_line(item: markdown.Item) -> bool:
    return not item.entry.typed and item.end - item.start > 1


def standalone_text(entry: Entry) -> str:
    """An entry's `full_text`. A list or code begins on a line of its own."""
    if entry.context and (bullet_of(entry.text) or entry.text.startswith(("```", "~~~", "#"))):
        return f"{entry.full_text.removesuffix(entry.text).rstrip()}\n{entry.text}"
    return entry.full_text
