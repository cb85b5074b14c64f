"""Sessions with a sidecar that a module's tests share."""

from contextlib import closing

import pytest

from support.harness import shared_sidecar
from support.topical import TopicSessions


@pytest.fixture(scope="module")
def sidecar_with_words(tmp_path_factory):
    with shared_sidecar(tmp_path_factory, "hash") as terminal:
        yield terminal


@pytest.fixture(scope="module")
def sidecar_with_meaning(tmp_path_factory):
    with shared_sidecar(tmp_path_factory, "local") as terminal:
        yield terminal


@pytest.fixture
def chat(request):
    """The tracker goes by words alone, unless the test gives this fixture the parameter "meaning"."""
    sidecar = request.getfixturevalue(f"sidecar_with_{getattr(request, 'param', 'words')}")
    with closing(TopicSessions(sidecar)) as sessions:
        yield sessions
