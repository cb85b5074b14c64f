"""Which project a working folder belongs to.

A project is its git remote, else its main checkout's path, else the working folder. Its entries may sit
in several folders under projects/ (one made before it had a remote, one from another machine). Those that
list the same remote are read as one, so nothing ever has to move.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._workspace import files
from pi_memory._workspace.checkout import Checkout, checkout_at, read_if_possible
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.remote import remote_of


class Project(msgspec.Struct, frozen=True):
    """A project as seen from one working folder."""

    ids: tuple[str, ...]
    """The names of its folders under projects/. New entries go to the first."""
    name: str
    root: Path
    """The top of this checkout or worktree, or the working folder."""
    remote: str = ""
    checkout: Checkout | None = None
    former: str = ""
    """The project that this repository was until its remote changed."""

    @property
    def id(self) -> str:
        """The folder that takes new entries."""
        return self.ids[0]


class ProjectFile(msgspec.Struct, frozen=True):
    """The project.json in a project's folder. It is synced."""

    name: str = ""
    remotes: tuple[str, ...] = ()
    """A repository with one of these remotes reads this folder."""


class _Visit(msgspec.Struct, frozen=True):
    """What this machine last found at a path. The extension reads it to find a fallback cap."""

    id: str
    created: str = msgspec.field(default="", name="witness")
    config: str = ""
    config_digest: str = ""


def scopes_of(project: Project | None) -> tuple[str, ...]:
    """The scopes seen from a project: the global one, then its own."""
    return (GLOBAL, *project.ids) if project else (GLOBAL,)


class Projects:
    """Finds the project of a working folder. It owns every project.json, and local/projects.json."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._project_files: dict[str, files.Watched[ProjectFile]] = {}
        self._visits = files.Watched(folder.local / "projects.json", _parse_visits)

    def known(self) -> dict[str, ProjectFile]:
        """Every project folder by its id. A project.json that is missing or damaged reads as empty."""
        found = {}
        with suppress(FileNotFoundError), os.scandir(self._folder.projects) as listing:
            for name in sorted(item.name for item in listing if item.is_dir()):
                if name not in self._project_files:
                    self._project_files[name] = files.Watched(self._path_of(name), _parse_project_file)
                found[name] = ProjectFile()
                with suppress(PiMemoryError, OSError):
                    found[name] = self._project_files[name].get()
        return found

    def find(self, cwd: str | os.PathLike[str]) -> Project | None:
        """The project of a working folder; None for the home folder. Writes nothing."""
        if not (checkout := checkout_at(cwd)):
            return None
        known, remote = self.known(), remote_of(checkout)
        name = re.split(r"[/\\]", remote)[-1] or checkout.main.name
        used_before = self._folder_used_before(checkout)
        if not remote:
            ids = (used_before or _id_from_path(name, checkout, known),)
            return Project(ids, name, checkout.root, checkout=checkout)

        # Clones of one template become projects of their own, and nothing tells that from a rename.
        earlier_remotes = known.get(used_before, ProjectFile()).remotes
        former = used_before if earlier_remotes and remote not in earlier_remotes else ""
        own = _project_id(name, remote)
        folders = [used_before] if used_before and not former else []
        folders += [id_ for id_, file in known.items() if remote in file.remotes or id_ == own]
        return Project(tuple(dict.fromkeys(folders or [own])), name, checkout.root, remote, checkout, former)

    def register(self, project: Project) -> None:
        """Make the project's folder, and note which repository is at its path."""
        checkout = project.checkout or Checkout(project.root, project.root)
        visit, paths = _Visit(project.id), {checkout.root, checkout.main}
        if checkout.git:
            config = checkout.git / "config"
            digest = hashlib.sha256(read_if_possible(config)).hexdigest()
            visit = _Visit(project.id, checkout.created, str(config), digest)
        file = self.known().get(project.id) or ProjectFile()
        listed = file.name and (not project.remote or project.remote in file.remotes)
        if listed and all(self._last_visit(path) == visit for path in paths):
            return
        with self._folder.lock():
            file = self.known().get(project.id) or ProjectFile()
            remotes = tuple(sorted({*file.remotes, project.remote} - {""}))
            self.save(project.id, ProjectFile(file.name or project.name or project.id, remotes))
            visits = files.read_state(self._visits.path, dict[str, _Visit], {})
            visits |= {_key(path): visit for path in paths}
            files.write_state(self._visits.path, visits, durable=True)

    def save(self, project_id: str, file: ProjectFile) -> None:
        """Write a project.json. Raises `PiMemoryError` for an id that cannot be a folder's name."""
        if not re.fullmatch(r"\w[\w.-]{0,99}", project_id):
            raise PiMemoryError(f"{project_id[:60]!r} cannot be a project's id.")
        files.write_state(self._path_of(project_id), file, durable=True)

    def _folder_used_before(self, checkout: Checkout) -> str:
        """The id that this machine last gave the checkout; empty if another one was at its path then."""
        if not (last := self._last_visit(checkout.main)):
            return ""
        # A plain folder may since have had `git init`, but a clone in its place is another project.
        same = last.created == checkout.created or (not last.created and not checkout.is_clone)
        return last.id if same else ""

    def _path_of(self, project_id: str) -> Path:
        return self._folder.scope(project_id) / "project.json"

    def _last_visit(self, path: Path) -> _Visit | None:
        with suppress(PiMemoryError, OSError):
            return self._visits.get().get(_key(path))
        return None


def _id_from_path(name: str, checkout: Checkout, known: Mapping[str, ProjectFile]) -> str:
    """The id of a project with no remote. It is not that of an earlier one here that gained a remote."""
    by_path = _project_id(name, str(checkout.main))
    if known.get(by_path, ProjectFile()).remotes:
        return _project_id(name, f"{checkout.main} {checkout.created}")
    return by_path


def _project_id(name: str, identity: str) -> str:
    slug = re.sub(r"[\W_]+", "-", name.lower()).strip("-")[:40] or "project"
    return f"{slug}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:10]}"


def _key(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _parse_project_file(text: str) -> ProjectFile:
    with suppress(ValueError):
        return msgspec.json.decode(text.removeprefix("\ufeff"), type=ProjectFile)
    return ProjectFile()


def _parse_visits(text: str) -> dict[str, _Visit]:
    with suppress(ValueError):
        return msgspec.json.decode(text, type=dict[str, _Visit])
    return {}
