"""`Helper`: ask the helper model, with the text masked, the call counted, and each failure explained."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from pi_memory._errors import HelperError
from pi_memory._hosts import PI, host_of_model
from pi_memory._hosts.base import AskModel, ModelAnswer, ModelCall
from pi_memory._llm import spend
from pi_memory._llm.route import Route, ollama_url, route_of
from pi_memory._llm.servers import ask_ollama, ask_openai
from pi_memory._llm.text import estimate_tokens, without_thinking
from pi_memory._safety.secrets import REDACTED, mask
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import State

NO_FALLBACK = "__none__"
"""In place of a fallback model's name: there is none."""
_ERROR_CHARS = 300
_HTTP_STATUS = re.compile(r"(?<![\w.:/-])[45]\d\d(?![\w/-]|\.\d)")


@dataclass(frozen=True)
class Endpoint:
    """One model, and the means to reach it."""

    route: Route
    send: AskModel
    api_key: str = field(repr=False)


def endpoints(
    settings: Settings, session_model: str, through_host: AskModel, *, model: str, fallback: str
) -> list[Endpoint]:
    """The helper model and then its fallback; none when the helper is off or no model is known.

    `model`, if given, comes before the settings' choice. It and `fallback` are models of the host's.
    """

    def in_host(name: str) -> Endpoint:
        # The key is for the provider that the user named with it, and goes to no other.
        same_provider = name.partition("/")[0] == settings.helper_model.partition("/")[0]
        key = settings.helper_api_key if same_provider else ""
        return Endpoint(Route("host", str(settings.pi_dir), name, bool(key)), through_host, key)

    route = route_of(settings)
    if route.kind == "off":
        return []
    if model or route.kind == "host":
        first = in_host(model or route.model or session_model)
    elif route.kind == "openai":
        send = partial(ask_openai, settings.openai_compat_base_url)
        first = Endpoint(route, send, settings.openai_compat_api_key)
    else:
        first = Endpoint(route, partial(ask_ollama, ollama_url(settings)), "")
    chosen = [first] if fallback in (first.route.model, NO_FALLBACK) else [first, in_host(fallback)]
    return [endpoint for endpoint in chosen if endpoint.route.model]


@dataclass(frozen=True)
class Helper:
    """The helper model of one session. Get one from `Services.helper`."""

    _endpoints: Sequence[Endpoint]
    _settings: Settings
    _thinking: str
    _state: State
    _jobs: Jobs

    @property
    def label(self) -> str:
        """The model that is asked first, and its server."""
        return self._endpoints[0].route.label

    def ask(self, system: str, prompt: str, *, timeout_ms: int | None = None) -> str:
        """A whole answer, from the model or else from its fallback. The time-out is for each of them.

        Raises `HelperError`, whose message gives the cure, or `LimitReached`.
        """
        system, prompt = (mask(text.encode(errors="replace").decode()) for text in (system, prompt))
        timeout_ms = timeout_ms or self._settings.http_timeout_ms
        reserved, problems = estimate_tokens(system + prompt), []
        for endpoint in self._endpoints:
            spend.reserve(self._state, self._settings, reserved)
            call = ModelCall(
                endpoint.route.model, system, prompt, self._thinking, timeout_ms, endpoint.api_key
            )
            try:
                text = self._whole_text(endpoint.send(call), reserved)
            except TimeoutError:
                problem = f"no answer in {timeout_ms / 1000:g} s. Raise PI_MEMORY_HTTP_TIMEOUT_MS."
            except HelperError as error:
                problem = _explained(str(error), endpoint)
            else:
                self._jobs.record_helper_answered(endpoint.route.label)
                return text
            problems.append(f"{endpoint.route.label}: {problem}")
        raise HelperError("The helper model " + " Then ".join(problems), self.label)

    def _whole_text(self, answer: ModelAnswer, reserved: int) -> str:
        """Count what the answer cost, and return its text. Raises `HelperError` if it is cut or empty."""
        more = answer.tokens - reserved if answer.tokens > 0 else estimate_tokens(answer.text)
        spend.add(self._state, 0, more)
        if answer.cut:
            raise HelperError(f"its answer was cut off ({answer.stop_reason or 'no reason given'}).")
        if not (text := without_thinking(answer.text)):
            raise HelperError("its answer was empty.")
        return text


def _explained(problem: str, endpoint: Endpoint) -> str:
    """A provider's error as one masked line, followed by the cure for its HTTP status if it has one."""
    if endpoint.api_key:
        problem = problem.replace(endpoint.api_key, REDACTED)
    problem = " ".join(mask(problem).split())[:_ERROR_CHARS]
    status = _HTTP_STATUS.search(problem)
    return f"{problem.rstrip('.')}. {_cure(int(status[0]), endpoint.route)}" if status else problem


def _cure(status: int, route: Route) -> str:
    if status in (401, 403):
        if route.kind == "openai":
            return "Its key was refused: check PI_MEMORY_OPENAI_COMPAT_API_KEY."
        if route.kind == "ollama":
            return "It refused access: check PI_MEMORY_OLLAMA_LLM_BASE_URL."
        if route.needs_key:
            return "Its key was refused: check PI_MEMORY_HELPER_API_KEY."
        return f"Its key was refused: {_log_in(route)}, or check the provider's API key."
    if status in (402, 429):
        return "Check the account's credit and rate limit."
    if status >= 500:
        return "Its server is failing, so it will be tried again. If that lasts, check the server or its URL."
    return "Check the model's name and its base URL, or choose another with PI_MEMORY_HELPER_MODEL."


def _log_in(route: Route) -> str:
    host = host_of_model(route.model)
    return "run /login in Pi" if host is PI else f"log in to {host.title}"
