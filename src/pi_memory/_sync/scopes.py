"""Read the entries of one side of a merge, by the same rules as the store."""

from collections.abc import Collection, Mapping

from pi_memory._entries import markdown
from pi_memory._entries.scope import ScopeFiles
from pi_memory._sync import tree
from pi_memory._sync.tree import Tree
from pi_memory._workspace.folder import Folder


class ScopeVersion(ScopeFiles):
    """One version of a scope's Markdown files, held in memory rather than read from disk."""

    def __init__(self, folder: Folder, scope: str, documents: Mapping[str, markdown.Document]) -> None:
        super().__init__(folder, scope)
        self.documents = dict(sorted(documents.items()))
        self._take(list(self.documents))


class ScopeReader:
    """Parses the Markdown of the sides of one merge. A file that several sides share is parsed once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._parsed: dict[tuple[str, bytes], markdown.Document] = {}

    def read(self, side: Tree, scopes: Collection[str], where: str) -> dict[str, ScopeVersion]:
        """These scopes as `side` has them, by scope id. An error message puts `where` before a path."""
        documents: dict[str, dict[str, markdown.Document]] = {scope: {} for scope in scopes}
        for path, content in side.items():
            if (scope := tree.scope_of(path)) in scopes and tree.is_markdown(path):
                if (path, content) not in self._parsed:
                    self._parsed[path, content] = markdown.parse(
                        tree.decode(content, where + path), scope, path
                    )
                documents[scope][path.rpartition("/")[2]] = self._parsed[path, content]
        return {scope: ScopeVersion(self._folder, scope, documents[scope]) for scope in scopes}
