"""Import other programs' rules and memory files: choose each fact's section and scope, and warn."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from pi_memory._actions.entries import parse_scope, parse_section
from pi_memory._actions.import_step import Imported, Incoming, add_entries
from pi_memory._entries import cue_gate
from pi_memory._entries.model import UNDATED, Entry, Section, new_id, now
from pi_memory._errors import PiMemoryError
from pi_memory._importing import sources
from pi_memory._importing.found import FoundFact
from pi_memory._importing.rules_files import agent_of_folder, agents_that_read
from pi_memory._importing.sources import SourceFile
from pi_memory._services import Caller, Services
from pi_memory._workspace.folder import GLOBAL


def import_files(
    services: Services,
    caller: Caller,
    path: Path,
    found: Sequence[Path],
    *,
    section: str | None,
    scope: str | None,
    dry_run: bool,
) -> Imported:
    """Take in the files that were `found` at `path`, as one step."""
    read, report, incoming = sources.read(found), Imported(), list[Incoming]()
    home_project = services.projects.find(found[0].parent)
    in_repository = home_project and home_project.checkout and home_project.checkout.git
    if home_project and in_repository and read[0].is_rules and not scope:
        if not caller.project:
            caller = dataclasses.replace(caller, project=home_project)
        elif home_project.id != caller.project.id:
            report.warnings.append(
                f"{path.name} lies in project {home_project.name}, but is imported into "
                f"{caller.project.name}, where you are. If that is not meant, undo it and import it there."
            )
    for source in read:
        folder = path if path.is_dir() else path.parent
        name = source.path.relative_to(folder).as_posix()
        triggers = _triggers(caller, source, report.warnings)
        for fact, entry in _entries(caller, source, section, scope):
            incoming.append(Incoming(f"{name}, {fact.place}", entry, triggers))
        report.left_out += [f"{name}, {each.place}: {each.reason}" for each in source.reading.left_out]
        if not (source.reading.facts or source.reading.left_out):
            report.left_out.append(f"{name}: nothing in it reads as a fact")
    if not incoming:
        why = report.left_out[0] if read[0].reading.left_out else "write each as a bullet or a paragraph"
        raise PiMemoryError(f"{path} holds no facts: {why}.")
    report.warnings += _already_read(caller, found)
    add_entries(services, caller, path.name, incoming, report, dry_run=dry_run, trusted=False)
    return report


def _entries(
    caller: Caller, source: SourceFile, section: str | None, scope: str | None
) -> Iterator[tuple[FoundFact, Entry]]:
    today = now()
    for fact in source.reading.facts:
        chosen = parse_section(section, fact.section or ("Conventions" if source.is_rules else "Findings"))
        usual_scope = _usual_scope(caller, source, fact, chosen, was_named=bool(section))
        entry = Entry(
            id=new_id(),
            section=chosen,
            text=fact.text,
            context=fact.context,
            user=fact.user or source.is_rules,
            timestamp=today if fact.timestamp == UNDATED else fact.timestamp,
            project_id=parse_scope(caller, scope, chosen) if scope else usual_scope,
            done=fact.done,
        )
        yield fact, entry


def _triggers(caller: Caller, source: SourceFile, warnings: list[str]) -> tuple[str, ...]:
    """A file's globs, from the repository's root. One that cannot be a trigger gets a warning.

    In a rule, `*.ts` holds at any depth, and globs start at the folder that has the `.cursor`.
    """
    base = next((folder.parent for folder in source.path.parents if folder.name == ".cursor"), None)
    root, triggers = caller.project.root if caller.project else None, tuple[str, ...]()
    prefix = base.relative_to(root).parts if base and root and base.is_relative_to(root) else ()
    for glob in source.reading.globs:
        trigger = "/".join([*prefix, glob.removeprefix("./") if "/" in glob else f"**/{glob}"])
        try:
            triggers = cue_gate.clean((), [*triggers, trigger]).triggers
        except PiMemoryError as error:
            warnings.append(f"{source.path.name}: the glob {glob[:80]} is not kept as a trigger. {error}")
    return triggers


def _usual_scope(
    caller: Caller, source: SourceFile, fact: FoundFact, section: Section, *, was_named: bool
) -> str:
    """Preferences are global, but not a project's rules, nor those under "Database preferences"."""
    if source.is_rules and agent_of_folder(source.path, caller.settings.pi_dir):
        return GLOBAL
    stays = source.is_rules or (bool(fact.context) and not was_named)
    return parse_scope(caller, None, "Conventions" if stays else section)


def _already_read(caller: Caller, paths: Sequence[Path]) -> Iterator[str]:
    """A warning for each set of agents that read some of these files by themselves."""
    root, names = caller.project.root if caller.project else None, dict[tuple[str, ...], list[str]]()
    for path in paths:
        if agents := agents_that_read(path, root, caller.settings.pi_dir):
            names.setdefault(tuple(agents), []).append(path.name)
    for (first, *others), (name, *more) in names.items():
        also = f" (as {'does' if len(others) == 1 else 'do'} {', '.join(others)})" if others else ""
        yield (
            f"{first} already reads {name}{f' and {len(more):,} more' if more else ''}{also}, so its model "
            "gets each rule twice. Keep the rules in one place: there, or in memory."
        )
