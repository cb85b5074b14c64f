"""Find the files that a path stands for, and read each in the way that its shape asks for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from pi_memory._entries import inline, markdown
from pi_memory._entries.blocks import METADATA, front_matter_end, visible
from pi_memory._entries.model import Section
from pi_memory._entries.outline import MAX_CONTEXT_CHARS, joined, label
from pi_memory._entries.scope import MAIN, markdown_names
from pi_memory._errors import PiMemoryError
from pi_memory._importing import front_matter, records
from pi_memory._importing.found import FoundFact, LeftOut, Reading, lines_named, timestamp_of
from pi_memory._importing.prose import WHOLE_CHARS, read_prose
from pi_memory._importing.rules_files import is_rules_file, rules_files_in
from pi_memory._workspace import files

_NOTE_SECTIONS: dict[str, Section] = {
    "user": "Preferences",
    "feedback": "Conventions",
    "project": "Findings",
    "reference": "Findings",
}
"""By the `type` in the front matter of one of Claude Code's notes."""
_LINK = re.compile(r"\[[^\[\]]{0,200}+\]\((?:\./)?([^()\\:]{1,200}\.md)\)")
_NOT_ENTRIES = {
    "prose": "prose or code, which in a pi-memory file is no entry",
    "commented": "an entry that is commented out",
    "conflict": "a marker, not a fact",
}
_FIRST_LINE_BYTES = 2**20


class SourceFile(NamedTuple):
    """One file, and what was read from it."""

    path: Path
    reading: Reading
    is_rules: bool = False
    """A person wrote it for an agent. Other files are some program's memory."""


def files_at(path: Path) -> list[Path]:
    """The rules and memory files that a path stands for. None if it can only mean sessions."""
    if not path.is_dir():
        if path.suffix.lower() == ".jsonl" and not _begins_with_record(path):
            return []
        if not path.exists():
            raise PiMemoryError(f"{path} does not exist.")
        return [path, *_companions(path)] if path.name == MAIN else [path]
    beside = sorted(file for file in path.glob("*.md") if file.is_file())
    if (path / MAIN).exists():
        return [path / MAIN, *dict.fromkeys([*_companions(path / MAIN), *_without(beside, MAIN)])]
    return rules_files_in(path) or (beside if path.name in ("memory", "memories") else [])


def text_of(path: Path) -> str:
    """A file's text. Raises `PiMemoryError` unless it is UTF-8."""
    if "\0" in (text := files.read_text(path).removeprefix(markdown.BOM)):
        raise PiMemoryError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def read(paths: Sequence[Path]) -> list[SourceFile]:
    """Read the files that `files_at` found. An index's lines give way to the notes that they point to."""
    sources = [_read_file(path) for path in paths]
    if paths[0].name == MAIN:
        notes = {source.path for source in sources[1:] if source.reading.facts}
        index, facts = sources[0].reading, []
        for fact in index.facts:
            link = _LINK.match(fact.text.lstrip("*"))
            if link and "\n" not in fact.text and paths[0].parent / unquote(link[1]) in notes:
                index.left_out.append(LeftOut(fact.place, "an index line, whose file is imported"))
            else:
                facts.append(fact)
        index.facts = facts
        sources = [source._replace(is_rules=False) for source in sources]
    return sources


def _read_file(path: Path) -> SourceFile:
    text, is_rules = text_of(path), is_rules_file(path)
    if path.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*+(?:\[\s*+)?\{\s*+"', text):
        if reading := records.read_records(text):
            return SourceFile(path, reading)
        if is_rules and (reading := records.read_json_rules(text)):
            return SourceFile(path, reading, is_rules)
        if not is_rules or path.suffix.lower() == ".json":
            return SourceFile(path, Reading())
    if METADATA.search(inline.blank_out_code(text)):
        return SourceFile(path, _read_our_own(text), is_rules)
    lines = [visible(line) for line in re.split(r"\r\n?|\n", text)]
    body = front_matter_end(lines)
    fields = front_matter.fields_of([line for line in lines[: max(body - 1, 0)] if line != "---"])
    if fields.get("type") in _NOTE_SECTIONS and "name" in fields:
        return SourceFile(path, _read_note(lines, body, fields))
    return SourceFile(path, _read_under_front_matter(lines, body, fields), is_rules)


def _read_our_own(text: str) -> Reading:
    """A file that pi-memory or the original extension wrote has the entries that it has in a store."""
    document, reading = markdown.parse(text), Reading()
    for item in document.items:
        entry = item.entry
        fact = FoundFact(place=lines_named(item.start, item.end), text=entry.text, context=entry.context)
        fact.section, fact.timestamp = entry.section, entry.timestamp
        fact.user, fact.done = entry.user, entry.done
        reading.facts.append(fact)
    for remark in document.remarks:
        if reason := _NOT_ENTRIES.get(remark.kind):
            reading.left_out.append(LeftOut(lines_named(remark.line, remark.line + 1), reason))
    return reading


def _read_note(lines: Sequence[str], body: int, fields: Mapping[str, str]) -> Reading:
    """One of Claude Code's notes is one fact under its description, with its reason, unless it is long."""
    description, text = fields.get("description") or fields["name"], "\n".join(lines[body:]).strip()
    if len(text) > WHOLE_CHARS:
        reading = read_prose(lines[body:], body, label(description))
    else:
        context = label(description) if text and description not in text else ""
        reading = Reading([FoundFact(place=f"line {body + 1}", text=text or description, context=context)])
    if text and len(description) > MAX_CONTEXT_CHARS // 2:  # as a context it may be shortened
        reading.facts.insert(0, FoundFact(place="front matter", text=description))
    for fact in reading.facts:
        fact.section, fact.timestamp = _NOTE_SECTIONS[fields["type"]], timestamp_of(fields.get("modified"))
    return reading


def _read_under_front_matter(lines: Sequence[str], body: int, fields: Mapping[str, str]) -> Reading:
    """Front matter says when a file's rules apply, so its globs and description are their context."""
    globs = front_matter.globs_of(fields)
    limited = globs and fields.get("alwaysapply", "").lower() != "true"
    context = joined(f"For `{', '.join(globs)}`" if limited else "", label(fields.get("description", "")))
    reading = read_prose(lines[body:], body, context)
    if not reading.facts and fields.get("description"):
        reading.facts.append(FoundFact(place="front matter", text=fields["description"]))
    elif body and not (context or globs or "alwaysapply" in fields):
        reading.left_out.insert(0, LeftOut(lines_named(0, body), "front matter"))
    reading.globs = globs
    return reading


def _companions(main: Path) -> list[Path]:
    """The overflow files of a MEMORY.md, and the files in its folder that it links to."""
    folder = main.parent
    linked = (folder / unquote(name) for name in _LINK.findall(text_of(main)))
    inside = [file for file in linked if file.is_file() and file.resolve().is_relative_to(folder.resolve())]
    return _without(list(dict.fromkeys([*(folder / name for name in markdown_names(folder)), *inside])), MAIN)


def _without(paths: Sequence[Path], name: str) -> list[Path]:
    return [path for path in paths if path.name != name]


def _begins_with_record(path: Path) -> bool:
    """Whether a .jsonl file is some program's memory. It may be a huge session, so little of it is read."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        start = file.read(_FIRST_LINE_BYTES).decode("utf-8-sig", errors="replace")
    first_lines = re.split(r"[\r\n]+", start.strip(), maxsplit=5)[:5]
    return first_lines[0].startswith("[") or any(map(records.is_record, first_lines))
