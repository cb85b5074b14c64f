"""The verbs `export` and `import`: our JSON, other programs' files, and a host's sessions."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pi_memory._actions.cues import cues_as_json, cues_from_json
from pi_memory._actions.entries import parse_scope, parse_section, visible_scopes
from pi_memory._actions.import_files import import_files
from pi_memory._actions.import_step import Imported, Incoming, add_entries
from pi_memory._entries import markdown, splicing
from pi_memory._entries.cues import Cues
from pi_memory._entries.history import snapshot
from pi_memory._entries.model import Entry
from pi_memory._entries.outline import label
from pi_memory._entries.review import masked_entry
from pi_memory._errors import PiMemoryError
from pi_memory._importing import records, sources
from pi_memory._importing.rules_files import is_rules_file
from pi_memory._learning import sessions
from pi_memory._services import Caller, Services
from pi_memory._workspace.folder import GLOBAL, is_team
from pi_memory._workspace.project_file import ProjectFile

FORMAT, VERSION = "pi-memory", 1


class _Export(msgspec.Struct, frozen=True):
    """The JSON that `export` writes."""

    format: str
    version: int
    projects: dict[str, ProjectFile] = {}
    entries: list[Any] = []
    topics: list[Any] = []


def as_json(entry: Entry) -> dict[str, Any]:
    """An entry as `--json` and exports give it, with its text and context masked."""
    return snapshot(entry) | {"scope": entry.scope, "team": entry.team, "stale": entry.stale}


def export(services: Services, caller: Caller, scope: str | None = None) -> dict[str, Any]:
    """Every project's entries and topics, or only those of the scope "project" or "global".

    A model gets only what it sees from here, and no cues.
    """
    scopes = _scopes_to_export(services, caller, scope)
    projects = {id_: about for id_, about in services.projects.known().items() if id_ in scopes}
    stored = services.store.entries(scopes)
    cues = services.store.cues.of(stored) if caller.is_user else {}
    entries = [as_json(entry) | cues_as_json(cues.get(entry)) for entry in stored]
    topics = [
        topic.as_dict()
        for topic in services.ledger.topics().values()
        if scope != "global" and ((caller.is_user and not scope) or topic.is_in(caller.project))
    ]
    exported: dict[str, Any] = msgspec.to_builtins(_Export(FORMAT, VERSION, projects, entries, topics))
    return exported


def export_markdown(services: Services, caller: Caller, scope: str | None = None) -> str:
    """The entries that `export` gives, as a MEMORY.md would hold them, under a heading for each project."""
    known, by_title = services.projects.known(), dict[str, list[Entry]]()
    for entry in services.store.entries(_scopes_to_export(services, caller, scope)):
        name = known[entry.project_id].name if entry.project_id in known else ""
        title = f"Project {label(name or entry.project_id)}" if entry.project_id else "Memory"
        masked = masked_entry(entry)
        by_title.setdefault(title, []).append(replace(masked, typed=False, user=entry.protected))
    parts = (
        f"# {title}\n\n" + splicing.splice(markdown.parse(""), {}, entries)
        for title, entries in by_title.items()
    )
    return "\n".join(parts).rstrip("\n") or "# Memory"


def _scopes_to_export(services: Services, caller: Caller, scope: str | None) -> Sequence[str]:
    scopes: Sequence[str] = [each for each in visible_scopes(services, caller) if not is_team(each)]
    if scope:
        scopes = caller.own_scopes if parse_scope(caller, scope, "Findings") else [GLOBAL]
    if problems := services.store.problems(scopes):
        raise PiMemoryError(problems[0])
    return scopes


def import_(
    services: Services,
    caller: Caller,
    path: Path,
    *,
    section: str | None,
    scope: str | None,
    dry_run: bool,
    confirm: Callable[[Imported], object] | None = None,
) -> Imported:
    """Take in an export, or rules and memory files, as one step. Or queue session files for the drain.

    `confirm` is told the cost before sessions are queued, and raises to stop that.
    """
    path = Path(os.path.abspath(path))
    if not (found := sources.files_at(path)):
        report = _import_sessions(services, caller, path, dry_run, confirm)
        if section or scope:
            option = f"--{scope}" if scope else "--section"
            report.warnings.append(
                f"{option} does not apply to sessions: each is learned for the project in which it ran."
            )
        return report
    if found == [path] and _is_meant_as_export(path, text := sources.text_of(path)):
        return _import_export(services, caller, path, text, section, scope, dry_run)
    return import_files(services, caller, path, found, section=section, scope=scope, dry_run=dry_run)


def _import_sessions(
    services: Services,
    caller: Caller,
    path: Path,
    dry_run: bool,
    confirm: Callable[[Imported], object] | None,
) -> Imported:
    found = sessions.find_session_files(caller.host, Path(os.path.abspath(path)))
    cost = sessions.cost_of_import(services, caller, found)
    report = Imported(
        sessions=len(found), tokens=cost.tokens, calls=cost.calls, days=cost.days(caller.settings)
    )
    if not dry_run:
        if confirm and cost.calls:
            confirm(report)
        sessions.enqueue_imported(services, caller, found)
    return report


def _is_meant_as_export(path: Path, text: str) -> bool:
    """Whether a file is JSON that no other reader takes."""
    if path.suffix.lower() != ".json" and not re.match(r'\s*\{\s*"', text):
        return False
    if re.search(rf'"format"\s*:\s*"{FORMAT}"', text):
        return True
    return not (is_rules_file(path) or records.read_records(text))


def _import_export(
    services: Services,
    caller: Caller,
    path: Path,
    text: str,
    section: str | None,
    scope: str | None,
    dry_run: bool,
) -> Imported:
    from pi_memory._topics.actions import import_topics

    try:
        data = msgspec.json.decode(text, type=_Export)
    except (ValueError, RecursionError) as error:
        at = re.search(r"\(byte (\d+)\)", str(error))
        line = f", line {text.encode()[: int(at[1])].count(10) + 1}" if at else ""
        raise PiMemoryError(
            f"{path}{line}: not what `pi-memory export` writes ({error}), nor mem0's or an MCP memory graph."
        ) from None
    if (data.format, data.version) != (FORMAT, VERSION):
        raise PiMemoryError(
            f"{path} is {data.format[:40]!r} version {data.version}. Update pi-memory to read it."
        )
    caller.require_user("import an export")
    report, incoming, cues = Imported(), [], dict[Entry, Cues]()
    for number, row in enumerate(data.entries, 1):
        try:
            entry = _exported_entry(row, data)
        except ValueError as error:
            report.refused.append(f"{path.name}, entry {number}: {error}")
            continue
        entry = replace(entry, section=parse_section(section, entry.section))
        if scope and (target := parse_scope(caller, scope, entry.section)) != entry.project_id:
            # A typed bullet's id comes of its scope, so in another it needs a comment.
            entry = replace(entry, project_id=target, typed=False, user=entry.protected)
        incoming.append(Incoming(f"{path.name}, entry {number}", entry))
        try:
            if found := cues_from_json(row):
                cues[entry] = found
        except PiMemoryError as error:
            report.warnings.append(f"{path.name}, entry {number}: its cues were left out. {error}")
    services.flush_topics()
    with services.store.history.one_step():
        for id_, about in ({} if dry_run or (scope and not data.topics) else data.projects).items():
            ours = services.projects.known().get(id_, about)
            services.projects.save(id_, ours.merged(about))
        # An entry that is still live here may have been edited or moved since, and that stands.
        live = services.store.lookup((each.entry.id for each in incoming), services.store.scopes())
        purged = {purge.id for purge in services.store.history.purges()}
        report.refused += [f"{e.where}: it was purged here." for e in incoming if e.entry.id in purged]
        report.repeats += sum(each.entry.id in live for each in incoming)
        new = [each for each in incoming if each.entry.id not in live and each.entry.id not in purged]
        add_entries(services, caller, path.name, new, report, dry_run=dry_run, trusted=True)
        services.store.add_cues({} if dry_run else cues)
        topics = import_topics(services.ledger, caller.actor, data.topics, dry_run=dry_run)
    elsewhere = sum(live.get(e.entry.id, e.entry).project_id != e.entry.project_id for e in incoming)
    if scope and elsewhere:
        report.warnings.append(
            f"--{scope} does not move entries that are here already, and {elsewhere:,} are in another place. "
            f"`pi-memory edit ID --{scope}` moves one."
        )
    if scope and data.topics:
        report.warnings.append(f"--{scope} does not apply to topics: each keeps its project.")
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
    return replace(entry, context=label(entry.context), stale="")
