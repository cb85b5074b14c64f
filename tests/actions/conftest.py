"""These tests are about the stored text, so they use the embedder that needs no model."""

import pytest


@pytest.fixture(autouse=True)
def hash_embedder(home, monkeypatch):
    monkeypatch.setenv("PI_MEMORY_EMBEDDER", "hash")
