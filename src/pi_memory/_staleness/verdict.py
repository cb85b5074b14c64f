"""Decide which of the things that entries name are gone. In any doubt, a thing is not."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from pi_memory._entries.model import Entry
from pi_memory._staleness.definitions import DEFINING_FILES, defines
from pi_memory._staleness.references import Reference, ReferenceKind, references_in
from pi_memory._staleness.repository import Repository
from pi_memory._workspace.checkout import read_if_possible

_BUILD_FOLDERS = {"dist", "build", "out", "target", "coverage", "node_modules", ".next", "__pycache__"}
_MOST_RENAMES = 20
_FILES_FOLLOWED = 50
_REASONS_GIVEN = 3


class _Gone(NamedTuple):
    """What became of something that the repository had."""

    new_name: str = ""


def stale_reasons(repository: Repository, entries: Iterable[Entry]) -> dict[Entry, str]:
    """Why each entry that the repository contradicts may be outdated. Ticked-off todos are passed over."""
    root = repository.root.as_posix()
    named = {e: found for e in entries if not e.done and (found := references_in(e.full_text, root))}
    names: defaultdict[ReferenceKind, set[str]] = defaultdict(set)
    for references in named.values():
        for kind, name in references:
            names[kind].add(name)
    gone: dict[Reference, _Gone] = {}
    for kind, each in names.items():
        fates = _gone_paths(repository, each) if kind == "path" else _gone_commands(repository, kind, each)
        gone |= {Reference(kind, name): fate for name, fate in fates.items()}
    reasons = {entry: _reason(references, gone) for entry, references in named.items()}
    return {entry: reason for entry, reason in reasons.items() if reason}


def _reason(references: Collection[Reference], gone: Mapping[Reference, _Gone]) -> str:
    """An entry that gives the new name too knows of the change."""
    parts = []
    for reference in references:
        if (fate := gone.get(reference)) is None:
            continue
        what = reference.name if reference.kind == "path" else f"the {reference.kind} {reference.name}"
        if not fate.new_name:
            parts.append(f"{what} is no longer in the repository")
        elif Reference(reference.kind, fate.new_name) not in references:
            parts.append(f"{what} is now {fate.new_name}")
    more = [f"and {len(parts) - _REASONS_GIVEN} more"] if len(parts) > _REASONS_GIVEN else []
    return "; ".join([*parts[:_REASONS_GIVEN], *more])


def _gone_paths(repository: Repository, names: set[str]) -> dict[str, _Gone]:
    names = _not_among(names, repository.files)
    had: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)  # each file, and the part of it named
    for name, file, place in _matches(names, repository.deleted if names else ()):
        had[name].append((file, place))
    if not had:
        return {}
    names = _not_among(had, repository.working_files)
    for tip in repository.live_branches:
        names = names and _not_among(names, repository.files_at(tip))
    ignored = repository.ignored({file for name in names for file in (name, had[name][0][0])})
    gone = {}
    for name in names:
        file, place = had[name][0]
        if {name, file} & ignored or any(os.path.lexists(repository.root / at) for at in (name, place)):
            continue
        if any(repository.files.get(folder) == "" for folder in _folders_above(file)):
            continue  # it is in a submodule now
        new_name = _new_place(repository, place, [file for file, at in had[name] if at == place])
        if new_name or not _BUILD_FOLDERS.intersection(file.split("/")[:-1]):
            gone[name] = _Gone(new_name)
    return gone


def _matches(names: Collection[str], files: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Each name that is the end of a file's path or of a folder above it, that file, and that whole path."""
    last_parts = {name.rpartition("/")[2] for name in names}
    for file in files:
        parts = file.split("/")
        for end, part in enumerate(parts, 1):
            if part in last_parts:
                for start in range(end):
                    if (name := "/".join(parts[start:end])) in names:
                        yield name, file, "/".join(parts[:end])


def _not_among(names: Collection[str], files: Iterable[str]) -> set[str]:
    return set(names) - {name for name, _, _ in _matches(names, files)}


def _folders_above(file: str) -> Iterator[str]:
    while file := file.rpartition("/")[0]:
        yield file


def _new_place(repository: Repository, place: str, files: list[str]) -> str:
    """Where a file is now, or where most of a folder's renamed files are. Empty if git sees no rename."""
    places = Counter[str]()
    for file in files[:_FILES_FOLLOWED]:
        below, path = file.removeprefix(place), file
        for _ in range(_MOST_RENAMES):
            if path in repository.files or path not in repository.deleted:
                break
            path = repository.renames_in(repository.deleted[path]).get(path, "")
        if path in repository.files and path.endswith(below):
            places[path.removesuffix(below)] += 1
    [(best, votes)] = places.most_common(1) or [("", 0)]
    return best if 2 * votes > places.total() else ""


def _gone_commands(repository: Repository, kind: ReferenceKind, names: set[str]) -> dict[str, _Gone]:
    """The scripts or targets that some file once defined, and none does now."""
    defining = DEFINING_FILES[kind]

    def defined_in(files: Mapping[str, str]) -> dict[str, str]:
        texts = repository.contents(id_ for path, id_ in files.items() if id_ and defining.includes(path))
        return {name: body for text in texts.values() for name, body in defining.read(text).items()}

    present = defined_in(repository.files)
    if not (names := {name for name in names if not defines(present, name)}):
        return {}
    changes = [change for change in repository.changes_to(defining.globs) if defining.includes(change.path)]
    texts = repository.contents(id_ for change in changes for id_ in (change.before, change.after))
    versions = {id_: defining.read(text) for id_, text in texts.items()}
    became: dict[str, str] = {}  # of each name that was removed: the one added with the same command, if any
    for change in changes:
        before, after = versions.get(change.before, {}), versions.get(change.after, {})
        added = {body: name for name, body in after.items() if body and name not in before}
        for name in before.keys() - after.keys():
            became.setdefault(name, added.get(before[name], ""))
    if not (names := names & became.keys()):
        return {}
    elsewhere = [defined_in(repository.files_at(tip)) for tip in repository.live_branches]
    for path in filter(defining.includes, repository.working_files):
        if (file := repository.root / path).is_file() and not file.is_symlink():
            elsewhere.append(dict(defining.read(read_if_possible(file).decode(errors="replace"))))
    return {
        name: _Gone(_last_name(name, became, present))
        for name in names
        if not any(defines(definitions, name) for definitions in elsewhere)
    }


def _last_name(name: str, became: Mapping[str, str], present: Collection[str]) -> str:
    for _ in range(_MOST_RENAMES):
        if (name := became.get(name, "")) in present:
            return name
    return ""
