"""Reach a model on an OpenAI-compatible server or on Ollama."""

from typing import Annotated, TypeVar

import msgspec

from pi_memory._errors import HelperError
from pi_memory._hosts.base import ModelAnswer, ModelCall
from pi_memory._workspace import http

T = TypeVar("T")
_MAX_BYTES = 4 * 2**20
# Ollama silently drops what exceeds its small default context, and reloads a model whenever this changes.
_OLLAMA_CONTEXT = 16_384


class _ChatMessage(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _ChatMessage
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    total_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _Usage | None = None


class _OllamaReply(msgspec.Struct):
    message: _ChatMessage
    done: bool = True
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0


def ask_openai(base_url: str, call: ModelCall) -> ModelAnswer:
    """Ask an OpenAI-compatible server. Raises `HelperError` or `TimeoutError`."""
    if not base_url:
        raise HelperError("it has no server. Set PI_MEMORY_OPENAI_COMPAT_BASE_URL.")
    if not (url := base_url.rstrip("/")).endswith("/chat/completions"):
        url = url.removesuffix("/v1") + "/v1/chat/completions"
    reply = _chat(url, call, {}, _Completion)
    choice, tokens = reply.choices[0], reply.usage.total_tokens if reply.usage else 0
    cut = choice.finish_reason in ("length", "content_filter")
    return ModelAnswer(choice.message.content or "", tokens or 0, cut)


def ask_ollama(base_url: str, call: ModelCall) -> ModelAnswer:
    """Ask Ollama by its own API. Raises `HelperError` or `TimeoutError`."""
    url = base_url.rstrip("/").removesuffix("/v1") + "/api/chat"
    reply = _chat(url, call, {"options": {"num_ctx": _OLLAMA_CONTEXT}}, _OllamaReply)
    cut = not reply.done or reply.done_reason == "length"
    return ModelAnswer(reply.message.content or "", reply.prompt_eval_count + reply.eval_count, cut)


def _chat(url: str, call: ModelCall, options: dict[str, object], reply_type: type[T]) -> T:
    messages = [{"role": "system", "content": call.system}, {"role": "user", "content": call.prompt}]
    body = {"model": call.model, "messages": messages, "stream": False, **options}
    try:
        response = http.post_json(
            url, body, api_key=call.api_key, seconds=call.timeout_ms / 1000, max_bytes=_MAX_BYTES
        )
    except http.NoResponse as error:
        raise HelperError(f"{error}. Check that it runs, and its base URL.") from None
    if not 200 <= response.status < 300:
        raise HelperError(f"HTTP {response.status}: {response.body[:2000].decode(errors='replace')}")
    try:
        return msgspec.json.decode(response.body, type=reply_type)
    except (ValueError, RecursionError):
        raise HelperError("its server sent no chat reply. Check its base URL.") from None
