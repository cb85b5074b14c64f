"""The check that stops a sync when a file was deleted or emptied."""

from pi_memory._entries.history import HAND
from pi_memory._sync import history, topics, tree
from pi_memory._sync.merge import REMOTE
from pi_memory._sync.scopes import ScopeReader
from pi_memory._sync.tree import LEDGER, Tree
from pi_memory._workspace.folder import Folder

# A save recreates a deleted file. So a file that exists also counts as lost, if all of this many are gone.
_MIN_SUSPECT_LOSS = 5


def lost_files(folder: Folder, base: Tree, ours: Tree) -> dict[str, int]:
    """The files that lost all their entries or topics, though no command removed them, with the count."""
    paths = [path for path in base if base[path] != ours.get(path)]
    scopes = {tree.scope_of(path) for path in paths if tree.is_markdown(path)}
    reader, here = ScopeReader(folder), f"{folder.root}/"
    then = {
        tree.path_in(scope, name): {entry.id for entry in entries}
        for scope, version in reader.read(base, scopes, REMOTE).items()
        for name, entries in version.files.items()
    }
    now = {id_ for version in reader.read(ours, scopes, here).values() for id_ in version.by_id}
    then[LEDGER] = set(topics.read_rows(base, REMOTE))
    now.update(topics.read_rows(ours, here))
    explained = {
        change.id
        for change in history.unshared_changes(ours, base)
        if change.after is None and change.who != HAND.who
    }
    found = {}
    for path in paths:
        had = then.get(path, set())
        lost = had - now - explained
        if lost and (
            not ours.get(path, b"").strip() or (had.isdisjoint(now) and len(lost) >= _MIN_SUSPECT_LOSS)
        ):
            found[path] = len(lost)
    return found
