"""Reach a model on an OpenAI-compatible server or on Ollama."""

import time
from typing import Annotated, TypeVar

import msgspec

from pi_memory._llm.call import Answer, Call, HelperError, timed_out

T = TypeVar("T")
_MAX_BYTES = 4 * 2**20
# Ollama silently drops what exceeds its small default context, and reloads a model whenever this changes.
_OLLAMA_CONTEXT = 16_384


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    total_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _Usage | None = None


class _Chat(msgspec.Struct):
    message: _Message
    done: bool = True
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0


def ask_openai(base_url: str, call: Call) -> Answer:
    if not base_url:
        raise HelperError("it has no server. Set PI_MEMORY_OPENAI_COMPAT_BASE_URL.")
    if not (url := base_url.rstrip("/")).endswith("/chat/completions"):
        url = url.removesuffix("/v1") + "/v1/chat/completions"
    reply = _post(url, call, {}, _Completion)
    choice, tokens = reply.choices[0], reply.usage.total_tokens if reply.usage else 0
    cut = choice.finish_reason in ("length", "content_filter")
    return Answer(choice.message.content or "", tokens or 0, cut)


def ask_ollama(base_url: str, call: Call) -> Answer:
    url = base_url.rstrip("/").removesuffix("/v1") + "/api/chat"
    reply = _post(url, call, {"options": {"num_ctx": _OLLAMA_CONTEXT}}, _Chat)
    cut = not reply.done or reply.done_reason == "length"
    return Answer(reply.message.content or "", reply.prompt_eval_count + reply.eval_count, cut)


def _post(url: str, call: Call, extra: dict[str, object], kind: type[T]) -> T:
    import httpx2

    messages = [{"role": "system", "content": call.system}, {"role": "user", "content": call.prompt}]
    seconds, body = call.timeout_ms / 1000, bytearray()
    deadline = time.monotonic() + seconds
    try:
        with httpx2.stream(
            "POST",
            url,
            json={"model": call.model, "messages": messages, "stream": False, **extra},
            headers={"Authorization": f"Bearer {call.api_key}"} if call.api_key else {},
            timeout=seconds,
            # What is meant for this machine must not leave it by a proxy.
            trust_env=httpx2.URL(url).host not in ("localhost", "127.0.0.1", "::1"),
        ) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:
                    raise timed_out(call)
                if len(body) > _MAX_BYTES:
                    raise HelperError(f"its answer is larger than {_MAX_BYTES >> 20} MB.")
    except httpx2.TimeoutException:
        raise timed_out(call) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise HelperError(f"its server cannot be reached ({error}). Check its base URL and key.") from None
    if not response.is_success:
        raise HelperError(f"HTTP {response.status_code}: {body[:2000].decode(errors='replace')}")
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError):
        raise HelperError("its server sent no chat reply. Check its base URL.") from None
