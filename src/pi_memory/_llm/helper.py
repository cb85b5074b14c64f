"""Choose the helper model, and ask it: masked, counted, and with a fallback."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from pi_memory._llm import spend
from pi_memory._llm.call import Bridge, Call, HelperError, estimate_tokens, without_thinking
from pi_memory._llm.pi import CHILD, ask_pi
from pi_memory._llm.servers import ask_ollama, ask_openai
from pi_memory._safety.secrets import REDACTED, mask
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

NO_FALLBACK = "__none__"
_ERROR_CHARS = 300


@dataclass(frozen=True)
class _Route:
    model: str
    send: Bridge
    api_key: str = field(repr=False)


@dataclass(frozen=True)
class Helper:
    _folder: Folder
    _settings: Settings
    _routes: Sequence[_Route]
    _thinking: str

    @property
    def model(self) -> str:
        return self._routes[0].model

    def ask(self, system: str, prompt: str, *, timeout_ms: int | None = None) -> str:
        """A whole answer, from the model or else its fallback. The time-out is for each of them."""
        system, prompt = (mask(text.encode(errors="replace").decode()) for text in (system, prompt))
        timeout_ms = timeout_ms or self._settings.http_timeout_ms
        reserved, problems = estimate_tokens(system + prompt), []
        for route in self._routes:
            spend.reserve(self._folder, self._settings, reserved)
            try:
                answer = route.send(
                    Call(route.model, system, prompt, self._thinking, timeout_ms, route.api_key)
                )
            except HelperError as error:
                problem = str(error).replace(route.api_key, REDACTED) if route.api_key else str(error)
            else:
                used = answer.tokens - reserved if answer.tokens > 0 else estimate_tokens(answer.text)
                spend.add(self._folder, 0, used)
                if (text := without_thinking(answer.text)) and not answer.cut:
                    return text
                problem = "its answer was cut off." if answer.cut else "its answer was empty."
            problems.append(f"{route.model}: {' '.join(mask(problem).split())[:_ERROR_CHARS]}")
        raise HelperError("The helper model failed. " + " Then ".join(problems))


def is_off(settings: Settings) -> bool:
    return settings.helper_model.lower() == "off"


def is_named(settings: Settings) -> bool:
    """Whether the user chose a helper, rather than leave it to each session's model."""
    named = settings.helper_model or settings.openai_compat_model or settings.ollama_llm_model
    return bool(named) and not is_off(settings)


def open_helper(
    folder: Folder,
    settings: Settings,
    session_model: str,
    bridge: Bridge | None = None,
    *,
    model: str = "",
    fallback: str | None = None,
    thinking: str = "",
) -> Helper | None:
    """None when the helper is off, no model is known, or this process is itself part of a helper call.

    The first that is set wins: `model`, HELPER_MODEL, the OpenAI-compatible model, the Ollama model, the
    session's. A `fallback` of None is the session's model.
    """
    if is_off(settings) or os.environ.get(CHILD):
        return None

    def through_pi(name: str) -> _Route:
        # The key is for the provider that the user named with it, and goes to no other.
        own = name.partition("/")[0] == settings.helper_model.partition("/")[0]
        return _Route(name, partial(ask_pi, settings.pi_dir, bridge), settings.helper_api_key if own else "")

    if model or settings.helper_model:
        first = through_pi(model or settings.helper_model)
    elif settings.openai_compat_model:
        send = partial(ask_openai, settings.openai_compat_base_url)
        first = _Route(settings.openai_compat_model, send, settings.openai_compat_api_key)
    elif settings.ollama_llm_model:
        send = partial(ask_ollama, settings.ollama_llm_base_url or settings.ollama_base_url)
        first = _Route(settings.ollama_llm_model, send, "")
    else:
        first = through_pi(session_model)
    second = session_model if fallback is None else fallback
    routes = [first] if second in (first.model, NO_FALLBACK) else [first, through_pi(second)]
    routes = [route for route in routes if route.model]
    return Helper(folder, settings, routes, thinking) if routes else None
