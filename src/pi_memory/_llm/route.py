"""`Route`: which helper model a session's settings choose, in a form that can be stored without a key."""

import dataclasses
import re
from pathlib import Path
from typing import Literal

import msgspec

from pi_memory._workspace.settings import Settings

_CREDENTIALS_IN_URL = re.compile(r"(?<=//)[^/]*@|\?.*")
_HELPER_SETTINGS = (
    "helper_model",
    "helper_api_key",
    "openai_compat_model",
    "openai_compat_base_url",
    "openai_compat_api_key",
    "ollama_llm_model",
)


class Route(msgspec.Struct, frozen=True):
    """Where a session's words may be sent for background work. It never holds a key."""

    kind: Literal["off", "host", "openai", "ollama"]
    """host: through the coding agent, with the agent's credentials."""
    url: str
    """The server. For "host" and "off", the agent's own folder, which says what its providers are."""
    model: str = ""
    """Empty: the session's own model."""
    needs_key: bool = False

    @property
    def is_named(self) -> bool:
        """Whether the user chose a helper, rather than none or each session's own model."""
        return bool(self.model)

    @property
    def server(self) -> tuple[str, str, str]:
        """Equal for two routes on which the same key is valid."""
        return self.kind, self.url, self.model.partition("/")[0] if self.kind == "host" else ""

    @property
    def label(self) -> str:
        """The model and its server, as a user is told them."""
        return f"{self.model} at {self.url}" if self.kind != "host" and self.url else self.model


def route_of(settings: Settings) -> Route:
    """The first that is set: HELPER_MODEL, the OpenAI-compatible model, the Ollama model, the session's."""
    if settings.helper_model.lower() == "off":
        return Route("off", str(settings.pi_dir))
    if settings.helper_model:
        return Route("host", str(settings.pi_dir), settings.helper_model, bool(settings.helper_api_key))
    if settings.openai_compat_model:
        url, key = settings.openai_compat_base_url, settings.openai_compat_api_key
        return _server_route("openai", url, settings.openai_compat_model, key)
    if settings.ollama_llm_model:
        return _server_route("ollama", ollama_url(settings), settings.ollama_llm_model, "")
    return Route("host", str(settings.pi_dir))


def ollama_url(settings: Settings) -> str:
    """The Ollama helper's server, which defaults to that of the Ollama embedder."""
    return settings.ollama_llm_base_url or settings.ollama_base_url


def with_route(settings: Settings, route: Route, key_source: Settings | None) -> Settings:
    """These settings, changed to choose `route`. `key_source` are settings for the same server, if any."""
    cleared = with_helper_of(settings, Settings())
    if route.kind == "openai":
        return dataclasses.replace(
            cleared,
            openai_compat_model=route.model,
            openai_compat_base_url=key_source.openai_compat_base_url if key_source else route.url,
            openai_compat_api_key=key_source.openai_compat_api_key if key_source else "",
        )
    if route.kind == "ollama":
        url = ollama_url(key_source) if key_source else route.url
        return dataclasses.replace(cleared, ollama_llm_model=route.model, ollama_llm_base_url=url)
    return dataclasses.replace(
        cleared,
        helper_model="off" if route.kind == "off" else route.model,
        helper_api_key=key_source.helper_api_key if key_source else "",
        pi_dir=Path(route.url),
    )


def with_helper_of(settings: Settings, other: Settings) -> Settings:
    """These settings, with the other's choice of helper model and its keys."""
    chosen = {name: getattr(other, name) for name in _HELPER_SETTINGS}
    return dataclasses.replace(settings, **chosen, ollama_llm_base_url=ollama_url(other))


def _server_route(kind: Literal["openai", "ollama"], url: str, model: str, key: str) -> Route:
    public_url = _CREDENTIALS_IN_URL.sub("", url)
    return Route(kind, public_url.rstrip("/"), model, needs_key=bool(key) or public_url != url)
