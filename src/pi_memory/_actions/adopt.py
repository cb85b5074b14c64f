"""The verb `adopt`: make another project's memory this project's, and find the memory that may be.

No file moves. A link in project.json has the two read as one, so every entry, topic, tombstone, review item
and queued session keeps its id and its history, and a machine on the first release loses sight of nothing.
"""

import dataclasses
from collections.abc import Iterable

import msgspec

from pi_memory._actions.caps import try_save_caps
from pi_memory._entries.history import Change
from pi_memory._errors import PiMemoryError
from pi_memory._learning.queue import Queue
from pi_memory._services import Caller, Services
from pi_memory._workspace.project import Project
from pi_memory._workspace.project_file import NO_FILE, KnownProjects, ProjectFile, folders_of_project
from pi_memory._workspace.remote import normalise_remote

KIND = "project"
"""The `kind` of a change to a project.json in history."""
_NAMES_SHOWN = 10


class OtherProject(msgspec.Struct, frozen=True):
    """A project whose memory is offered, adopted or declined."""

    id: str
    remotes: tuple[str, ...]
    folders: tuple[str, ...]
    entries: int

    @property
    def offer(self) -> str:
        """The sentence that offers it to the user."""
        origin = f"under the remote {self.remotes[0]}" if self.remotes else "at another path or machine"
        caveat = "a template or another project" if self.remotes else "another project"
        return (
            f"Memory saved {origin} may be this project's. To bring all of it along, run "
            f"`pi-memory adopt {self.id}`. If that was {caveat}, add --decline."
        )


def adopt(services: Services, caller: Caller, name: str) -> OtherProject:
    """Read the named project's memory as this project's from now on, as one step that `undo` takes back.

    `name` is a folder under projects/, its path, or a project's name. Only the user can.
    """
    with services.store.history.one_step():
        project, other = _this_and_other(services, caller, name)
        services.projects.register(project)
        known = services.projects.known()
        link = ProjectFile(includes=other.folders) if other.remotes else ProjectFile(part_of=(other.id,))
        new = {id_: known[id_].with_remote(project.remote) for id_ in other.folders}
        new[project.id] = known[project.id].merged(link)
        _save(services, caller, new, f"adopt {other.id}")
    return other


def decline(services: Services, caller: Caller, name: str) -> OtherProject:
    """Stop offering the named project's memory in this checkout. It can still be adopted."""
    project, other = _this_and_other(services, caller, name)
    services.projects.register(msgspec.structs.replace(project, declined=other.folders))
    return other


def revert(services: Services, caller: Caller, step: Iterable[Change], undoes: str) -> list[Change]:
    """Take back a step's changes to project.json files, keeping later ones. Returns what that changed."""
    known, new = services.projects.known(), {}
    for change in step:
        if change.kind == KIND and change.id in known:
            before, after = (msgspec.convert(state, ProjectFile) for state in (change.before, change.after))
            new[change.id] = known[change.id].merged(before, base=after)
    return _save(services, caller, new, "undo", undoes) if new else []


def left_behind(services: Services, project: Project | None) -> list[OtherProject]:
    """The projects with entries that this checkout may have been. Quick enough for every request."""
    if not project:
        return []
    return [other for other in _still_open(services, project, project.left_behind) if other.entries]


def offers(services: Services, project: Project | None) -> list[OtherProject]:
    """Every project that may be this one and holds anything. It may start git, and reads the ledger."""
    if not project:
        return []
    ids = [*_lookalikes(services, project), *_clone_source(services, project), *project.left_behind]
    candidates = _still_open(services, project, ids)
    if all(other.entries for other in candidates):
        return candidates
    in_use = {topic.project_id for topic in services.ledger.topics().values()}
    in_use |= {proposal.entry.project_id for proposal in services.review.waiting()}
    in_use |= {queued.project_id for queued in Queue(services.folder).sessions()}
    in_use |= {(stone.before or {}).get("project_id", "") for stone in services.store.history.tombstones()}
    return [other for other in candidates if other.entries or in_use.intersection(other.folders)]


def _lookalikes(services: Services, project: Project) -> list[str]:
    """Projects with no remote and no checkout on this machine, which have this one's name or history."""
    if project.remote or not project.checkout:
        return []
    not_offered = {*project.ids, *services.projects.visits.read().ids_in_use()}
    others = {i: f for i, f in services.projects.known().items() if not f.remotes and i not in not_offered}
    shared = project.checkout.commits_among([file.commit for file in others.values()])
    return [id_ for id_, file in others.items() if file.name == project.name or file.commit in shared]


def _clone_source(services: Services, project: Project) -> list[str]:
    """The folders of the remote that was cloned. This finds a change of remote that no visit has noted."""
    source = normalise_remote(project.checkout.cloned_from) if project.checkout else ""
    return [id_ for id_, file in services.projects.known().items() if source in file.remotes]


def _still_open(services: Services, project: Project, ids: Iterable[str]) -> list[OtherProject]:
    """The projects of these folders, each once, without those that were adopted or declined."""
    settled, found = {*project.ids, *project.declined}, []
    ids = [id_ for id_ in ids if id_ not in settled]
    known = services.projects.known() if ids else {}
    for id_ in reversed(ids):  # the latest first, since it may have adopted the earlier ones
        if id_ in known and id_ not in settled:
            found.append(other := _describe(services, project, id_, known))
            settled.update(other.folders)
    return found


def _describe(services: Services, project: Project, id_: str, known: KnownProjects) -> OtherProject:
    folders = tuple(folder for folder in folders_of_project(id_, known) if folder not in project.ids)
    remotes = tuple(dict.fromkeys(remote for folder in (id_, *folders) for remote in known[folder].remotes))
    return OtherProject(id_, remotes, folders, services.store.count(folders))


def _this_and_other(services: Services, caller: Caller, name: str) -> tuple[Project, OtherProject]:
    caller.require_user("say which project's memory belongs here")
    if not (project := caller.project):
        raise PiMemoryError("The home folder is no project. Run this in the project's folder.")
    known, name = services.projects.known(), name.replace("\\", "/").rstrip("/").rpartition("/")[2]
    named = [name] if name in known else [id_ for id_, file in known.items() if name and file.name == name]
    others = [id_ for id_ in named if id_ not in project.ids]
    if len(others) == 1:
        return project, _describe(services, project, others[0], known)
    if named and not others:
        raise PiMemoryError(f"The memory of {name} is this project's already.")
    choices = ", ".join((others or [id_ for id_ in known if id_ not in project.ids])[:_NAMES_SHOWN])
    raise PiMemoryError(
        f"{name[:60]!r} does not name one project. Give a folder in {services.folder.projects}: "
        f"{choices or 'there is no other'}."
    )


def _save(
    services: Services, caller: Caller, new: dict[str, ProjectFile], why: str, undoes: str = ""
) -> list[Change]:
    """Record and write the files that differ, and bring up to date what the extension falls back on."""
    known = services.projects.known()
    new = {id_: file for id_, file in new.items() if file != known.get(id_, NO_FILE)}
    as_dict = msgspec.to_builtins
    changes = [
        Change(kind=KIND, id=id_, op="link", before=as_dict(known[id_]), after=as_dict(file))
        for id_, file in new.items()
    ]
    written = services.store.history.record(caller.actor, why, changes, undoes)
    for id_ in reversed(new):  # the link first, without which new entries might go to the adopted folder
        services.projects.save(id_, new[id_])
    if caller.project and (project := services.projects.find(caller.project.root)):
        services.projects.register(project)
        try_save_caps(services, dataclasses.replace(caller, project=project))
    return written
