"""Importing is about the stored text, so these tests use the embedder that needs no model."""

import textwrap

import pytest


@pytest.fixture
def write(terminal):
    """Writes a file in the project, and returns its path."""

    def write(name, text):
        (path := terminal.project / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).lstrip("\n").encode())
        return path

    return write


@pytest.fixture
def imported(terminal, write):
    """Imports a text, and returns each stored entry's context and text."""

    def imported(text, name="CLAUDE.md"):
        assert terminal.json("import", write(name, text))["refused"] == []
        return sorted((entry["context"], entry["text"]) for entry in terminal.json("list"))

    return imported
