"""Where an endpoint is, given a model server's base URL as its provider's docs or a user wrote it."""

import re

_VERSION = re.compile(r"v\d+(?:[a-z.][a-z\d]*)?", re.I)


def openai_urls(base_url: str, endpoint: str) -> list[str]:
    """The URLs at which an OpenAI-compatible `endpoint`, such as "embeddings", may be: the likeliest first.

    There are two when the base has a path that does not end in a version, since some servers want /v1 after
    such a path and others do not. A query stays at the end.
    """
    base, query = _split_query(base_url)
    if base.endswith(f"/{endpoint}"):
        return [base + query]
    as_given, with_v1 = f"{base}/{endpoint}{query}", f"{base}/v1/{endpoint}{query}"
    is_version = [bool(_VERSION.fullmatch(segment)) for segment in base.split("/")[3:]]
    if not is_version:
        return [with_v1]
    if is_version[-1]:
        return [as_given]
    return [as_given, with_v1] if any(is_version) else [with_v1, as_given]


def ollama_urls(base_url: str, endpoint: str) -> list[str]:
    """The URLs at which Ollama's own `endpoint`, such as "chat", may be: the likeliest first.

    There are two when the base ends in /api, which is mostly Ollama's own path but may be a proxy's.
    """
    base, query = _split_query(base_url)
    root = base.removesuffix(f"/api/{endpoint}").removesuffix("/v1")
    roots = dict.fromkeys([root.removesuffix("/api"), root])
    return [f"{each}/api/{endpoint}{query}" for each in roots]


def _split_query(url: str) -> tuple[str, str]:
    base, mark, query = url.partition("?")
    return base.rstrip("/"), mark + query
