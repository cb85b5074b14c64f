"""Which project a working folder belongs to.

A project is its git remote, else its repository, else the working folder. Its entries may sit in several
folders under projects/ (one made before it had a remote, one from another machine, one that the user
adopted). Those are read as one, so nothing ever has to move.
"""

import hashlib
import itertools
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._workspace import files
from pi_memory._workspace.checkout import Checkout, checkout_at, read_if_possible
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.project_file import NO_FILE, KnownProjects, ProjectFile, with_linked
from pi_memory._workspace.remote import Remote, Remotes
from pi_memory._workspace.trust import Trust
from pi_memory._workspace.visits import Visit, Visits, VisitsFile


class Project(msgspec.Struct, frozen=True):
    """A project as seen from one working folder."""

    ids: tuple[str, ...]
    """The names of its folders under projects/. New entries go to the first."""
    name: str
    root: Path
    """The top of this checkout or worktree, or the working folder."""
    remote: Remote | None = None
    checkout: Checkout | None = None
    """None once the working folder has gone."""
    own_id: str = ""
    """The folder that takes new entries unless another is adopted."""
    left_behind: tuple[str, ...] = ()
    """Folders that may hold this checkout's earlier memory. Only the user knows, so they are not read."""
    declined: tuple[str, ...] = ()
    """Folders that the user has said are not this project's."""
    team_scope: str = ""
    """The id of this checkout's team scope. Empty unless the user trusts the repository."""
    just_left: tuple[str, ...] = ()
    """Those of `left_behind` that `register` has not yet noted. If one is switched off, so is this."""

    @property
    def id(self) -> str:
        """The folder that takes new entries."""
        return self.ids[0]


def scopes_of(project: Project | None) -> tuple[str, ...]:
    """The scopes seen from a project: the global one, then its own, then the team's if that is trusted."""
    return (GLOBAL, *project.ids, *filter(None, [project.team_scope])) if project else (GLOBAL,)


class Projects:
    """Finds the project of a working folder. It owns every project.json, and the record of visits."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._project_files: dict[str, files.Watched[ProjectFile]] = {}
        self._remotes = Remotes()
        self.visits = VisitsFile(folder)
        self.trust = Trust(folder)

    def known(self) -> dict[str, ProjectFile]:
        """Every project folder by its id. A project.json that is missing or damaged reads as empty."""
        found = {}
        with suppress(FileNotFoundError), os.scandir(self._folder.projects) as listing:
            for name in sorted(item.name for item in listing if item.is_dir()):
                if name not in self._project_files:
                    self._project_files[name] = files.Watched(self._path_of(name), _parse_project_file)
                try:
                    found[name] = self._project_files[name].get()
                except (PiMemoryError, OSError):
                    found[name] = NO_FILE
        return found

    def find(self, cwd: str | os.PathLike[str]) -> Project | None:
        """The project of a working folder; None for the home folder. It writes nothing and starts nothing."""
        if not (checkout := checkout_at(cwd)):
            return None
        # Each is read once: a visit recorded meanwhile would make this checkout's own id look taken.
        known, visits = self.known(), self.visits.read()
        if not checkout.git and (gone := _project_that_was_at(checkout.root, known, visits)):
            return gone
        remote, last = self._remotes.of(checkout), visits.to(checkout)
        name = (re.split(r"[/\\]", remote.resolved)[-1] if remote else "") or checkout.main.name

        # Its own folders: the one that it had, those of its remote, or else a new one.
        own = [last.own_id] if last and not _remote_has_changed(last, remote, known) else []
        if remote:
            own += _folders_of_remote(name, remote, known)
        if not own:
            own = [_project_id(name, remote.resolved) if remote else _new_id(name, checkout, known, visits)]
        ids = with_linked(own, known)

        # What it may have been before. That is kept after adoption, so that an undo offers it again.
        origins = (last.own_id,) if last else _possible_origins(checkout, remote, known, visits)
        just_left = tuple(id_ for id_ in origins if id_ not in own)
        earlier = (*last.left_behind, *just_left) if last else origins
        left_behind = dict.fromkeys([*earlier, *_namesakes_from_elsewhere(name, ids, known, visits)])

        own_id = ids[0] if ids[0] in own else own[0]
        declined = last.declined if last else ()
        team = self.trust.open_team_scope(checkout, (GLOBAL, *ids))
        return Project(
            ids, name, checkout.root, remote, checkout, own_id, tuple(left_behind), declined, team, just_left
        )

    def is_switched_off(self, project: Project | None) -> bool:
        """Whether `pi-memory off` holds for this project or, given none, outside all projects."""
        ids = (*project.ids, *project.just_left) if project else (GLOBAL,)
        return any(map(self._folder.is_switched_off, ids))

    def as_noted(self, ids: tuple[str, ...], name: str, cwd: Path, found: Project | None) -> Project | None:
        """The project that a queued session had. `found`, now at its `cwd`, may be another."""
        known = self.known()
        if os.path.isdir(cwd) and (not found or ids[0] in found.ids or ids[0] not in known):
            return found
        return Project(with_linked(ids, known), name, cwd)

    def register(self, project: Project) -> None:
        """Make the project's folder, list its remote there, and note which repository is at its path."""
        checkout = project.checkout
        visit = _visit_to(project, checkout) if checkout else None
        paths = (checkout.root, checkout.main) if checkout else ()
        visits = self.visits.read()
        if not self._outdated_files(project) and all(visits.at(path) == visit for path in paths):
            return
        with self._folder.lock():
            for id_, file in self._outdated_files(project).items():
                self.save(id_, file)
            if any(map(self._folder.is_switched_off, project.just_left)):
                files.write(self._folder.off_marker(project.id), "")
            if checkout and visit:
                # A caller's project may be older than the user's last `adopt --decline`.
                last = self.visits.read().to(checkout)
                declined = tuple(sorted({*visit.declined, *(last.declined if last else ())}))
                self.visits.record(checkout, msgspec.structs.replace(visit, declined=declined))

    def save(self, project_id: str, file: ProjectFile) -> None:
        """Write a project.json. Raises `PiMemoryError` for an id that cannot be a folder's name."""
        if not re.fullmatch(r"\w[\w.-]{0,99}", project_id):
            raise PiMemoryError(f"{project_id[:60]!r} cannot be a project's id.")
        files.write_state(self._path_of(project_id), file, durable=True)

    def _outdated_files(self, project: Project) -> dict[str, ProjectFile]:
        """The new content of each of the project's own files that lacks something."""
        known, outdated = self.known(), {}
        for id_ in {project.id, project.own_id or project.id}:
            old = known.get(id_, NO_FILE)
            commit = project.checkout.early_commit if project.checkout and not project.remote else ""
            new = old.with_remote(project.remote).merged(ProjectFile(project.name or id_, commit=commit))
            if new != old:
                outdated[id_] = new
        return outdated

    def _path_of(self, project_id: str) -> Path:
        return self._folder.scope(project_id) / "project.json"


def _project_that_was_at(path: Path, known: KnownProjects, visits: Visits) -> Project | None:
    """For a folder that has gone, such as that of a queued session: the project last seen there."""
    if os.path.exists(path):
        return None
    for place in (path, *path.parents):
        if (visit := visits.at(place)) and (place == path or visit.created):
            return Project(with_linked([visit.own_id], known), place.name, place)
    return None


def _new_id(name: str, checkout: Checkout, known: KnownProjects, visits: Visits) -> str:
    """The id of a project with no remote: by its path, unless an earlier project there has taken that."""
    taken = {id_ for id_, file in known.items() if file.remotes}
    taken |= {visit.own_id for visit in visits.by_path.values()}
    path, created = checkout.main, checkout.created
    numbered = (f"{path} {created} {number}" for number in itertools.count(2))
    ids = (_project_id(name, text) for text in itertools.chain([str(path), f"{path} {created}"], numbered))
    return next(id_ for id_ in ids if id_ not in taken)


def _possible_origins(
    checkout: Checkout, remote: Remote | None, known: KnownProjects, visits: Visits
) -> tuple[str, ...]:
    """For a checkout that is new here: what it may be after a move between disks, or a restore."""
    origins = [
        visit.own_id
        for visit in visits.by_path.values()
        if checkout.git and visit.created == checkout.created and not os.path.exists(visit.config)
    ]
    if not remote and (replaced := visits.at(checkout.main)):
        origins += [] if known.get(replaced.own_id, NO_FILE).remotes else [replaced.own_id]
    return tuple(origins)


def _namesakes_from_elsewhere(
    name: str, ids: tuple[str, ...], known: KnownProjects, visits: Visits
) -> list[str]:
    """Projects of this name with no remote that came by sync or import. Their paths mean nothing here."""
    namesakes = [i for i, file in known.items() if file.name == name and not file.remotes and i not in ids]
    visited = {visit.own_id for visit in visits.by_path.values()} if namesakes else ()
    return [id_ for id_ in namesakes if id_ not in visited]


def _remote_has_changed(last: Visit, remote: Remote | None, known: KnownProjects) -> bool:
    """If so the checkout is a new project: nothing tells a renamed remote from a template's clone."""
    if not remote:
        return last.had_remote
    file = known.get(last.own_id, NO_FILE)
    return bool(file.remotes) and not file.lists(remote)


def _folders_of_remote(name: str, remote: Remote, known: KnownProjects) -> list[str]:
    """Those that list it, and any that is named after it and has lost its project.json."""
    by_name = (_project_id(name, remote.resolved), _project_id(name, remote.written))
    return [
        id_
        for id_, file in known.items()
        if id_ == by_name[0] or (file.lists(remote) if file.remotes else id_ == by_name[1])
    ]


def _visit_to(project: Project, checkout: Checkout) -> Visit:
    config = checkout.git / "config" if checkout.git else None
    return Visit(
        id=project.id,
        created=checkout.created,
        config=str(config or ""),
        config_digest=hashlib.sha256(read_if_possible(config)).hexdigest() if config else "",
        inode=checkout.inode,
        had_remote=bool(project.remote),
        own=project.own_id,
        left_behind=project.left_behind,
        declined=project.declined,
    )


def _project_id(name: str, identity: str) -> str:
    slug = re.sub(r"[\W_]+", "-", name.lower()).strip("-")[:40] or "project"
    return f"{slug}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:10]}"


def _parse_project_file(text: str) -> ProjectFile:
    with suppress(ValueError):
        return msgspec.json.decode(text.removeprefix("\ufeff"), type=ProjectFile)
    return NO_FILE
