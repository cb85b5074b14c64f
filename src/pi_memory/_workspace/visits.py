"""local/projects.json: which repository this machine last found at each path, and its project."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._workspace import files
from pi_memory._workspace.checkout import Checkout, checkout_at
from pi_memory._workspace.folder import Folder


class Visit(msgspec.Struct, frozen=True, omit_defaults=True):
    """What was at one path. The extension reads `id` and the config's digest, to find a fallback cap."""

    id: str
    """The folder that took new entries."""
    created: str = msgspec.field(default="", name="witness")
    """`Checkout.created`."""
    config: str = ""
    config_digest: str = ""
    inode: int = 0
    """`Checkout.inode`. The first release kept none of the fields from here on."""
    had_remote: bool = False
    own: str = ""
    """The checkout's own folder, which is not `id` after it has adopted one with no remote."""
    left_behind: tuple[str, ...] = ()
    declined: tuple[str, ...] = ()
    """As in `Project`."""

    @property
    def own_id(self) -> str:
        """The checkout's own folder."""
        return self.own or self.id


class Visits(msgspec.Struct, frozen=True):
    """The visits as they were at one moment. One outlasts its repository, which may turn up elsewhere."""

    by_path: Mapping[str, Visit]
    """The latest last."""

    def at(self, path: Path) -> Visit | None:
        """The last visit to this path, whatever was there."""
        return self.by_path.get(_key(path))

    def to(self, checkout: Checkout) -> Visit | None:
        """The last visit to this very repository or folder, even if it has been renamed since."""
        last = self.at(checkout.main)
        if last and last.created == checkout.created:
            return last
        if checkout.git:
            # A copy may keep the repository's times, but only a rename keeps its inode too.
            for visit in reversed(list(self.by_path.values())):
                if (visit.created, visit.inode) == (checkout.created, checkout.inode):
                    return visit
        # A plain folder may since have had `git init`, but a clone in its place is another project.
        return last if last and not last.created and not checkout.cloned_from else None

    def ids_in_use(self) -> set[str]:
        """The folders whose checkouts are still where they were visited. It looks at each path."""
        return {
            visit.own_id
            for path, visit in self.by_path.items()
            if os.path.isdir(path) and (found := checkout_at(path)) and found.created == visit.created
        }


class VisitsFile:
    """The record of visits."""

    def __init__(self, folder: Folder) -> None:
        self._file = files.Watched(folder.local / "projects.json", _parse)

    def read(self) -> Visits:
        """Every visit. A file that cannot be read holds none."""
        with suppress(PiMemoryError, OSError):
            return Visits(self._file.get())
        return Visits({})

    def record(self, checkout: Checkout, visit: Visit) -> None:
        """Note a visit to the checkout and its main checkout. Hold the write lock."""
        visits = files.read_state(self._file.path, dict[str, Visit], {})
        for key in map(_key, {checkout.root, checkout.main}):
            if (old := visits.pop(key, None)) and old.created not in ("", visit.created):
                visits[f"{key} (created {old.created})"] = old
            visits[key] = visit
        files.write_state(self._file.path, visits, durable=True)


def _key(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _parse(text: str) -> dict[str, Visit]:
    with suppress(ValueError):
        return msgspec.json.decode(text, type=dict[str, Visit])
    return {}
