"""Sessions with a sidecar that a module's tests share."""

from contextlib import closing

import pytest

from support.harness import shared_sidecar
from support.topical import TopicSessions


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with shared_sidecar(tmp_path_factory, "hash") as terminal:
        yield terminal


@pytest.fixture
def chat(sidecar):
    with closing(TopicSessions(sidecar)) as sessions:
        yield sessions
