"""Reach a model on an OpenAI-compatible server or on Ollama."""

import json
import time
from collections.abc import Sequence
from typing import Annotated, TypeVar

import msgspec

from pi_memory._errors import HelperError
from pi_memory._hosts.base import ModelAnswer, ModelCall
from pi_memory._workspace import http
from pi_memory._workspace.base_urls import ollama_urls, openai_urls

T = TypeVar("T")
_MAX_BYTES = 4 * 2**20
_QUOTED_CHARS = 2000
# Ollama silently drops what exceeds its small default context, and reloads a model whenever this changes.
_OLLAMA_CONTEXT = 16_384
_NO_SUCH_PATH = (404, 405)
_BAD_REQUEST = (400, 422)
_WHOLE_ANSWER = frozenset(
    ("", "stop", "stop_sequence", "end", "end_turn", "eos", "eos_token", "normal", "complete", "completed")
)
"""The ways in which servers say that a model finished. Any other reason counts as an interruption."""


class _Chunk(msgspec.Struct):
    """One part of a message whose content is a list. Other types than text hold reasoning or references."""

    type: str = "text"
    text: str | None = None


class _ChatMessage(msgspec.Struct):
    content: str | list[_Chunk | str] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        chunks = (_Chunk(text=part) if isinstance(part, str) else part for part in self.content)
        return "".join(chunk.text or "" for chunk in chunks if chunk.type in ("text", "output_text"))


class _Choice(msgspec.Struct):
    message: _ChatMessage
    finish_reason: str | None = None
    error: object = None
    """Where a router puts the failure of a provider that had begun to answer."""


class _Usage(msgspec.Struct):
    total_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _Usage | None = None


class _OllamaChatReply(msgspec.Struct):
    message: _ChatMessage
    done: bool = True
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0


def ask_openai(base_url: str, call: ModelCall) -> ModelAnswer:
    """Ask an OpenAI-compatible server. Raises `HelperError` or `TimeoutError`."""
    if not base_url:
        raise HelperError("it has no server. Set PI_MEMORY_OPENAI_COMPAT_BASE_URL.")
    response = _ChatRequest(openai_urls(base_url, "chat/completions"), call).send()
    reply = _decode(response, _Completion)
    choice, tokens = reply.choices[0], reply.usage.total_tokens if reply.usage else 0
    if choice.error:
        raise HelperError(f"its server reported an error: {_quoted(choice.error)}")
    return _answer(choice.message, tokens or 0, choice.finish_reason or "")


def ask_ollama(base_url: str, call: ModelCall) -> ModelAnswer:
    """Ask Ollama by its own API, with thinking off unless the call names a level.

    Raises `HelperError` or `TimeoutError`.
    """
    request, options = _ChatRequest(ollama_urls(base_url, "chat"), call), {"num_ctx": _OLLAMA_CONTEXT}
    response = request.send(options=options, think=False) if call.thinking in ("", "off") else None
    if response is None or response.status in _BAD_REQUEST:  # the model or the server may refuse `think`
        response = request.send(options=options)
    reply = _decode(response, _OllamaChatReply)
    reason = (reply.done_reason or "") if reply.done else "not done"
    return _answer(reply.message, reply.prompt_eval_count + reply.eval_count, reason)


class _ChatRequest:
    """One call to a chat endpoint that is at one of `urls`. All its attempts share the call's time-out."""

    def __init__(self, urls: Sequence[str], call: ModelCall) -> None:
        self._urls, self._call = urls, call
        self._deadline = time.monotonic() + call.timeout_ms / 1000

    def send(self, **fields: object) -> http.Response:
        """Post the call with these further fields, to each URL in turn until one exists.

        If none does, the response is the first one's. Raises `HelperError` or `TimeoutError`.
        """
        call, not_found = self._call, []
        messages = [{"role": "system", "content": call.system}, {"role": "user", "content": call.prompt}]
        for url in self._urls:
            response = self._post(url, {"model": call.model, "messages": messages, "stream": False, **fields})
            if response.status not in _NO_SUCH_PATH:
                return response
            not_found.append(response)
        return not_found[0]

    def _post(self, url: str, body: object) -> http.Response:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        try:
            return http.post_json(
                url, body, api_key=self._call.api_key, seconds=seconds, max_bytes=_MAX_BYTES
            )
        except http.NoResponse as error:
            raise HelperError(f"{error}. Check that it runs, and its base URL.") from None


def _decode(response: http.Response, reply_type: type[T]) -> T:
    """The reply in a response. Raises `HelperError` with the server's own words, whatever its status."""
    if not 200 <= response.status < 300:
        raise HelperError(f"HTTP {response.status}: {response.body[:_QUOTED_CHARS].decode(errors='replace')}")
    try:
        body = msgspec.json.decode(response.body)
    except (ValueError, RecursionError):
        raise HelperError("its server sent no chat reply. Check its base URL.") from None
    if isinstance(body, dict) and body.get("error"):
        raise HelperError(f"its server reported an error: {_quoted(body['error'])}")
    try:
        return msgspec.convert(body, reply_type)
    except msgspec.ValidationError:
        raise HelperError(f"its server sent no chat reply, but: {_quoted(body)}") from None


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:_QUOTED_CHARS]


def _answer(message: _ChatMessage, tokens: int, reason: str) -> ModelAnswer:
    return ModelAnswer(message.text, tokens, reason.lower() not in _WHOLE_ANSWER, reason)
