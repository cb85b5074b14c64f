"""The verbs `export` and `import`: our JSON, any Markdown list, and a host's session files."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pi_memory._actions.entries import parse_scope, parse_section, visible_scopes, writing
from pi_memory._entries import gate, markdown
from pi_memory._entries.history import snapshot
from pi_memory._entries.model import UNDATED, Entry, new_id, now
from pi_memory._entries.outline import label
from pi_memory._entries.scope import MAIN
from pi_memory._entries.store import Step
from pi_memory._errors import PiMemoryError
from pi_memory._learning import sessions
from pi_memory._learning.drain import tokens_to_learn
from pi_memory._safety.planted import suspicion
from pi_memory._services import Caller, Services
from pi_memory._workspace import files
from pi_memory._workspace.project_file import ProjectFile

FORMAT, VERSION = "pi-memory", 1


class Imported(msgspec.Struct):
    """What an import took in, or in a dry run would take."""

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
    """The JSON that `export` writes."""

    format: str
    version: int
    projects: dict[str, ProjectFile] = {}
    entries: list[Any] = []
    topics: list[Any] = []


def as_json(entry: Entry) -> dict[str, Any]:
    """An entry as `--json` and exports give it, with its text and context masked."""
    return snapshot(entry) | {"scope": entry.scope}


def export(services: Services, caller: Caller) -> dict[str, Any]:
    """Every project's entries and topics; for a model, only what it sees from here."""
    scopes = visible_scopes(services, caller)
    if problems := services.store.problems(scopes):
        raise PiMemoryError(problems[0])
    projects = {id_: about for id_, about in services.projects.known().items() if id_ in scopes}
    entries = [as_json(entry) for entry in services.store.entries(scopes)]
    topics = [
        t.as_dict() for t in services.ledger.topics().values() if caller.is_user or t.is_in(caller.project)
    ]
    exported: dict[str, Any] = msgspec.to_builtins(_Export(FORMAT, VERSION, projects, entries, topics))
    return exported


def import_(
    services: Services, caller: Caller, path: Path, *, section: str | None, scope: str | None, dry_run: bool
) -> Imported:
    """Take in an export or a Markdown list as one step, or queue session files for the drain."""
    if path.suffix.lower() == ".jsonl" or (path.is_dir() and not (path / MAIN).exists()):
        return _import_sessions(services, caller, path, dry_run)
    return _import_file(services, caller, path, section, scope, dry_run)


def _import_sessions(services: Services, caller: Caller, path: Path, dry_run: bool) -> Imported:
    found = sessions.find_session_files(caller.host, Path(os.path.abspath(path)))
    tokens = sum(tokens_to_learn(services, caller.host.read_transcript(file)) for file in found)
    if not dry_run:
        sessions.enqueue_imported(services, caller, found)
    return Imported(sessions=len(found), tokens=tokens)


def _import_file(
    services: Services, caller: Caller, path: Path, section: str | None, scope: str | None, dry_run: bool
) -> Imported:
    path = path / MAIN if path.is_dir() else path
    if not path.exists():
        raise PiMemoryError(f"{path} does not exist.")
    text = _read(path)
    if path.suffix.lower() == ".json" or re.match(r'\s*\{\s*"', text):
        return _import_export(services, caller, path, text, dry_run)
    documents = {path.name: markdown.parse(text)}
    if path.name == MAIN:
        documents |= {
            file.name: markdown.parse(_read(file)) for file in sorted(path.parent.glob("auto-*.md"))
        }
    rows = []
    for name, document in documents.items():
        for item in document.items:
            chosen = parse_section(section, item.entry.section)
            dated = item.entry.timestamp if item.entry.timestamp != UNDATED else now()
            entry = replace(item.entry, id=new_id(), section=chosen, timestamp=dated, typed=False)
            rows.append(
                (
                    f"{name}, line {item.start + 1}",
                    replace(entry, project_id=parse_scope(caller, scope, chosen)),
                )
            )
    if not rows:
        raise PiMemoryError(f"{path} holds no list items. Write each fact as a bullet: `- fact`.")
    return _add(services, caller, path, rows, Imported(), dry_run, trusted=False)


def _read(path: Path) -> str:
    if "\0" in (text := files.read_text(path).removeprefix(markdown.BOM)):
        raise PiMemoryError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _import_export(services: Services, caller: Caller, path: Path, text: str, dry_run: bool) -> Imported:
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
    caller.require_user("import an export")
    report, rows = Imported(), []
    for number, row in enumerate(data.entries, 1):
        try:
            rows.append((f"{path.name}, entry {number}", _exported_entry(row, data)))
        except ValueError as error:
            report.refused.append(f"{path.name}, entry {number}: {error}")
    services.flush_topics()
    with services.store.history.one_step():
        for id_, about in ({} if dry_run else data.projects).items():
            ours = services.projects.known().get(id_, about)
            services.projects.save(id_, ours.merged(about))
        # An entry that is still live here may have been edited or moved since, and that stands.
        live = services.store.lookup((entry.id for _, entry in rows), services.store.scopes())
        purged = {purge.id for purge in services.store.history.purges()}
        report.refused += [f"{where}: it was purged here." for where, entry in rows if entry.id in purged]
        report.repeats += sum(entry.id in live for _, entry in rows)
        _add(
            services,
            caller,
            path,
            [row for row in rows if row[1].id not in live and row[1].id not in purged],
            report,
            dry_run,
            trusted=True,
        )
        topics = import_topics(services.ledger, caller.actor, data.topics, dry_run=dry_run)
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
    return replace(entry, context=label(entry.context))


def _add(
    services: Services,
    caller: Caller,
    path: Path,
    rows: Iterable[tuple[str, Entry]],
    report: Imported,
    dry_run: bool,
    *,
    trusted: bool,
) -> Imported:
    """Add entries as one step, counting each in the report. Each row says where its entry came from."""
    with writing(services, caller, f"import of {path.name}") as step:
        for where, entry in rows:
            try:
                status = _add_one(
                    services, caller, step, replace(entry, text=gate.clean(entry.text).text), dry_run, trusted
                )
            except PiMemoryError as error:
                report.refused.append(f"{where}: {error}")
            else:
                setattr(report, status, getattr(report, status) + 1)
        if dry_run:
            step.edits.clear()
    return report


def _add_one(
    services: Services, caller: Caller, step: Step, entry: Entry, dry_run: bool, trusted: bool
) -> str:
    """Add one entry, and return the name of the count in `Imported` that it adds to."""
    scopes = [entry.project_id] if trusted or not entry.project_id else caller.scopes
    if step.repeat_of(entry.text, scopes, ticked=entry.done, context=entry.context):
        return "repeats"
    # A list from elsewhere may be a stranger's, so it is checked like a model's text.
    doubtful = not trusted and bool(suspicion(entry.text) or suspicion(entry.context))
    if caller.is_user and not doubtful:
        step.add(entry)
        return "entries"
    settings = dataclasses.replace(caller.settings, review=caller.settings.review and not caller.is_user)
    if dry_run:
        return "review" if doubtful or settings.review else "entries"
    outcome = services.review.offer(
        step, entry.text, entry.section, entry.project_id, caller.project, settings, context=entry.context
    )
    return {"saved": "entries", "review": "review"}.get(outcome.status, "repeats")
