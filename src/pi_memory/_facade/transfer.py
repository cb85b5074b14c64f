"""Move memory in and out: our JSON, any Markdown list, and Pi's session files."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pi_memory._entries import gate, markdown
from pi_memory._entries.model import UNDATED, Entry, new_id, now
from pi_memory._entries.scope import MAIN
from pi_memory._entries.store import Step
from pi_memory._errors import PiMemoryError
from pi_memory._facade import writing
from pi_memory._facade.core import View
from pi_memory._safety.planted import suspicion
from pi_memory._safety.secrets import mask
from pi_memory._workspace import files
from pi_memory._workspace.project import About

FORMAT, VERSION = "pi-memory", 1
_LEAD_CHARS = 80
_FORBIDS = re.compile(
    r"\b(?:never|not|don['’]?ts?|avoid|forbidden|prohibited|banned|anti-?patterns?)\b|不要|不得|不许|禁止|避免|严禁|切勿",
    re.I,
)


class Imported(msgspec.Struct):
    entries: int = 0
    topics: int = 0
    repeats: int = 0
    review: int = 0
    """Entries that wait for the user's review."""
    sessions: int = 0
    tokens: int = 0
    """About what draining those sessions will cost."""
    refused: list[str] = []


class _Export(msgspec.Struct, frozen=True):
    format: str
    version: int
    projects: dict[str, About] = {}
    entries: list[Any] = []
    topics: list[Any] = []


def as_json(entry: Entry) -> dict[str, Any]:
    return msgspec.structs.asdict(entry) | {"text": mask(entry.text), "scope": entry.scope}


def export(view: View) -> dict[str, Any]:
    """Every project's entries and topics; for a model, only what it sees from here."""
    core, scopes = view.core, writing.visible(view)
    if problems := core.store.problems(scopes):
        raise PiMemoryError(problems[0])
    projects = {id_: about for id_, about in core.projects.known().items() if id_ in scopes}
    entries = [as_json(entry) for entry in core.store.entries(scopes)]
    topics = [
        t.as_dict() for t in core.ledger.topics().values() if view.actor.is_user or t.is_in(view.project)
    ]
    exported: dict[str, Any] = msgspec.to_builtins(_Export(FORMAT, VERSION, projects, entries, topics))
    return exported


def is_sessions(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl" or (path.is_dir() and not (path / MAIN).exists())


def import_sessions(view: View, path: Path, dry_run: bool) -> Imported:
    """Queue Pi's session files for the drain."""
    from pi_memory._learning import Queued

    found, tokens = view.core.learner.estimate([path])
    if not dry_run:
        view.core.learner.enqueue(*(Queued(str(file), "import") for file in found))
    return Imported(sessions=len(found), tokens=tokens)


def import_file(view: View, path: Path, section: str | None, scope: str | None, dry_run: bool) -> Imported:
    path = path / MAIN if path.is_dir() else path
    if not path.exists():
        raise PiMemoryError(f"{path} does not exist.")
    text = _read(path)
    if path.suffix.lower() == ".json" or re.match(r'\s*\{\s*"', text):
        return _import_export(view, path, text, dry_run)
    documents = {path.name: markdown.parse(text)}
    if path.name == MAIN:
        documents |= {
            file.name: markdown.parse(_read(file)) for file in sorted(path.parent.glob("auto-*.md"))
        }
    rows = []
    for name, document in documents.items():
        for item, fact in _facts(document):
            chosen = writing.section_of(section, item.entry.section)
            dated = item.entry.timestamp if item.entry.timestamp != UNDATED else now()
            entry = replace(item.entry, id=new_id(), section=chosen, text=fact, timestamp=dated, typed=False)
            rows.append(
                (
                    f"{name}, line {item.start + 1}",
                    replace(entry, project_id=writing.scope_of(view, scope, chosen)),
                )
            )
    if not rows:
        raise PiMemoryError(f"{path} holds no list items. Write each fact as a bullet: `- fact`.")
    return _add(view, path, rows, Imported(), dry_run, trusted=False)


def _read(path: Path) -> str:
    if "\0" in (text := files.read_text(path).removeprefix(markdown.BOM)):
        raise PiMemoryError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _facts(document: markdown.Document) -> Iterator[tuple[markdown.Item, str]]:
    """Each item and its text. Below "Never:" or the like, an item alone would say the opposite."""
    heading = lead = ""
    end = 0
    for item in document.items:
        for line in filter(None, map(str.strip, document.lines[end : item.start])):
            words = line.strip("#*_:： ")
            forbids = words if len(words) <= _LEAD_CHARS and _FORBIDS.search(words) else ""
            if line.startswith("#"):
                heading, lead = forbids, ""
            else:
                lead = forbids if line.rstrip("*_").endswith((":", "：")) or line.endswith("**") else ""
        end, text = item.end, item.entry.text
        yield item, f"{lead or heading}: {text}" if (lead or heading) and not _FORBIDS.match(text) else text


def _import_export(view: View, path: Path, text: str, dry_run: bool) -> Imported:
    from pi_memory._topics.actions import import_topics

    try:
        data = msgspec.json.decode(text, type=_Export)
    except (ValueError, RecursionError) as error:
        at = re.search(r"\(byte (\d+)\)", str(error))
        line = f", line {text.encode()[: int(at[1])].count(10) + 1}" if at else ""
        raise PiMemoryError(f"{path}{line}: not what `pi-memory export` writes ({error}).") from None
    if (data.format, data.version) != (FORMAT, VERSION):
        raise PiMemoryError(
            f"{path} is {data.format[:40]!r} version {data.version}. Update pi-memory to read it."
        )
    if not view.actor.is_user:
        raise PiMemoryError("Only the user can import an export.")
    report, rows = Imported(), []
    for number, row in enumerate(data.entries, 1):
        try:
            rows.append((f"{path.name}, entry {number}", _exported_entry(row, data)))
        except ValueError as error:
            report.refused.append(f"{path.name}, entry {number}: {error}")
    core = view.core
    core.flush_topics()
    with core.store.history.one_step():
        for id_, about in ({} if dry_run else data.projects).items():
            ours = core.projects.known().get(id_, about)
            core.projects.describe(id_, About(ours.name, tuple(sorted({*ours.remotes, *about.remotes}))))
        # An entry that is still live here may have been edited or moved since, and that stands.
        live = core.store.lookup((entry.id for _, entry in rows), core.store.scopes())
        purged = {stone.id for stone in core.store.history.tombstones() if stone.op == "purge"}
        report.refused += [f"{where}: it was purged here." for where, entry in rows if entry.id in purged]
        report.repeats += sum(entry.id in live for _, entry in rows)
        _add(
            view,
            path,
            [row for row in rows if row[1].id not in live and row[1].id not in purged],
            report,
            dry_run,
            trusted=True,
        )
        topics = import_topics(core.ledger, view.actor, data.topics, dry_run=dry_run)
    report.topics = len(topics.added)
    report.repeats += topics.skipped
    report.refused += [f"{path.name}: {line}" for line in topics.refused]
    return report


def _exported_entry(row: object, data: _Export) -> Entry:
    entry = msgspec.convert(row, Entry)
    if entry.project_id and entry.project_id not in data.projects:
        raise ValueError('its project is not among "projects"')
    if not re.fullmatch(r"[\w.:-]{1,100}", entry.id) or not re.fullmatch(
        r"[\dT:.+Z-]{10,40}", entry.timestamp
    ):
        raise ValueError("its id or timestamp is malformed")
    return entry


def _add(
    view: View,
    path: Path,
    rows: Iterable[tuple[str, Entry]],
    report: Imported,
    dry_run: bool,
    *,
    trusted: bool,
) -> Imported:
    with writing.step(view, f"import of {path.name}") as step:
        for where, entry in rows:
            try:
                status = _add_one(
                    view, step, replace(entry, text=gate.clean(entry.text).text), dry_run, trusted
                )
            except PiMemoryError as error:
                report.refused.append(f"{where}: {error}")
            else:
                setattr(report, status, getattr(report, status) + 1)
        if dry_run:
            step.edits.clear()
    return report


def _add_one(view: View, step: Step, entry: Entry, dry_run: bool, trusted: bool) -> str:
    """The count in `Imported` that this entry adds to."""
    scopes = [entry.project_id] if trusted or not entry.project_id else view.scopes
    if step.repeat_of(entry.text, scopes, ticked=entry.done):
        return "repeats"
    # A list from elsewhere may be a stranger's, so it is checked like a model's text.
    doubtful = not trusted and bool(suspicion(entry.text))
    if view.actor.is_user and not doubtful:
        step.add(entry)
        return "entries"
    settings = dataclasses.replace(view.settings, review=view.settings.review and not view.actor.is_user)
    if dry_run:
        return "review" if doubtful or settings.review else "entries"
    outcome = view.core.review.offer(
        step, entry.text, entry.section, entry.project_id, view.project, settings
    )
    return {"saved": "entries", "review": "review"}.get(outcome.status, "repeats")
