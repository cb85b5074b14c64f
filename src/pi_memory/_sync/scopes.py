"""One side's entries, read from its files by the store's own rules."""

from collections.abc import Collection, Mapping

from pi_memory._entries import markdown
from pi_memory._entries.scope import ScopeFiles
from pi_memory._sync import tree
from pi_memory._sync.tree import Tree
from pi_memory._workspace.folder import Folder


class Draft(ScopeFiles):
    """A scope's files, held in memory."""

    def __init__(self, folder: Folder, scope: str, documents: Mapping[str, markdown.Document]) -> None:
        super().__init__(folder, scope)
        self.documents = dict(sorted(documents.items()))
        self._take(list(self.documents))


class Reader:
    """Parses a file once, however many sides have it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._parsed: dict[tuple[str, bytes], markdown.Document] = {}

    def drafts(self, side: Tree, scopes: Collection[str], where: str) -> dict[str, Draft]:
        """`where` comes before a path in a message."""
        documents: dict[str, dict[str, markdown.Document]] = {scope: {} for scope in scopes}
        for path, content in side.items():
            if (scope := tree.scope_of(path)) in scopes and tree.is_markdown(path):
                if (path, content) not in self._parsed:
                    self._parsed[path, content] = markdown.parse(
                        tree.text(content, where + path), scope, path
                    )
                documents[scope][path.rpartition("/")[2]] = self._parsed[path, content]
        return {scope: Draft(self._folder, scope, documents[scope]) for scope in scopes}
