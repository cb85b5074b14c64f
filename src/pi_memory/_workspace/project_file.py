"""project.json, and how it links several folders under projects/ into one project."""

from collections.abc import Iterable, Mapping

import msgspec

from pi_memory._workspace.remote import Remote, forge_spelling

_LISTS = ("remotes", "shorthands", "includes", "part_of")


class ProjectFile(msgspec.Struct, frozen=True):
    """The project.json in a project's folder. It is synced. The first release reads `name` and `remotes`."""

    name: str = ""
    remotes: tuple[str, ...] = ()
    """A repository with one of these remotes reads this folder."""
    shorthands: tuple[str, ...] = ()
    """Those of `remotes` that mean something only inside one repository, listed for the first release."""
    includes: tuple[str, ...] = ()
    """Adopted folders of an earlier remote. They may be a template's, so they do not read this one."""
    part_of: tuple[str, ...] = ()
    """Adopted folders with no remote. They read this one too, and take its new entries."""
    commit: str = ""
    """An early commit of a repository with no remote, by which another machine recognises it."""

    def lists(self, remote: Remote) -> bool:
        """Whether this folder is that remote's, under any spelling."""
        return any(remote.is_spelled(listed) and listed not in self.shorthands for listed in self.remotes)

    def with_remote(self, remote: Remote | None) -> "ProjectFile":
        """This file with the remote listed, both as it is written and as it resolves."""
        if not remote:
            return self
        shorthands = (remote.written,) if remote.is_shorthand else ()
        return self.merged(ProjectFile(remotes=(remote.written, remote.resolved), shorthands=shorthands))

    def merged(self, other: "ProjectFile", base: "ProjectFile | None" = None) -> "ProjectFile":
        """This file with what `other` has added to `base`, and without what it has removed."""
        lists = {}
        for field in _LISTS:
            ours, theirs, old = (set(getattr(file, field, ())) for file in (self, other, base))
            lists[field] = tuple(sorted((ours - (old - theirs)) | (theirs - old)))
        return ProjectFile(self.name or other.name, **lists, commit=self.commit or other.commit)


KnownProjects = Mapping[str, ProjectFile]
"""Every folder under projects/, by its name."""
NO_FILE = ProjectFile()


def with_linked(ids: Iterable[str], known: KnownProjects) -> tuple[str, ...]:
    """These folders and all that are read with them. The one that takes new entries comes first."""
    found = list(dict.fromkeys(ids))
    parts = [(part, file.part_of) for part, file in known.items() if file.part_of]
    passed_over: set[str] = set()
    for id_ in found:  # which grows meanwhile
        file = known.get(id_, NO_FILE)
        linked = [*file.part_of, *file.includes, *(part for part, wholes in parts if id_ in wholes)]
        found += [other for other in dict.fromkeys(linked) if other in known and other not in found]
        passed_over.update(file.includes)
        if any(whole in known for whole in file.part_of):
            passed_over.add(id_)
    return tuple(sorted(found, key=lambda id_: id_ in passed_over))


def folders_of_project(id_: str, known: KnownProjects) -> tuple[str, ...]:
    """Every folder of the project that this folder belongs to, without those of projects that adopted it."""

    def remotes(folder: str) -> set[str]:
        return {forge_spelling(r) for r in known[folder].remotes if r not in known[folder].shorthands}

    adopters = [other for other, file in known.items() if id_ in file.includes]
    own_remotes = remotes(id_).difference(*map(remotes, adopters))
    return with_linked([id_, *(other for other in known if own_remotes & remotes(other))], known)
