"""A scripted model on loopback that speaks the APIs of Anthropic, OpenAI and Gemini, for the other agents."""

from __future__ import annotations

import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support.harness import Reply


class Part(NamedTuple):
    """One block of a request. A call's text is its name and its arguments as JSON."""

    role: str  # system, developer, user, assistant, call or result
    text: str


@dataclass
class ModelRequest:
    """A request in one form for every API. `parts` starts with the system prompt."""

    api: str  # anthropic, responses, chat or gemini
    model: str
    tools: dict[str, dict]
    parts: list[Part]
    body: dict = field(repr=False)

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts)


def only_appends(earlier: ModelRequest, later: ModelRequest) -> bool:
    """True when `later` only appends to `earlier`, as a provider's prompt cache needs."""
    return earlier.tools == later.tools and later.parts[: len(earlier.parts)] == earlier.parts


# Each API has a reader, which gives a body's tools and parts, and a writer, which gives a reply's events.


def _texts(content) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block["text"] if "text" in block else json.dumps(block) for block in content or []]


def _call(name: str, arguments) -> Part:
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return Part("call", f"{name} {json.dumps(parsed, sort_keys=True, ensure_ascii=False)}")


def _read_anthropic(body: dict) -> tuple[dict, list[Part]]:
    parts = [Part("system", text) for text in _texts(body.get("system"))]
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                parts.append(_call(block["name"], block["input"]))
            elif block["type"] == "tool_result":
                parts.append(Part("result", "\n".join(_texts(block.get("content")))))
            else:
                parts.append(Part(message["role"], _texts([block])[0]))
    tools = {t["name"]: {k: v for k, v in t.items() if k != "cache_control"} for t in body.get("tools", [])}
    return tools, parts


def _write_anthropic(reply: Reply, n: int, request: ModelRequest) -> Iterator[dict]:
    blocks = [{"type": "text", "text": reply.text}] if reply.text else []
    for i, (name, arguments) in enumerate(reply.tool_calls):
        blocks.append({"type": "tool_use", "id": f"toolu_{n}_{i}", "name": name, "input": arguments})
    end = {"stop_reason": "tool_use" if reply.tool_calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": reply.prompt_tokens, "output_tokens": 5}
    message = {
        "id": f"msg_{n}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "usage": usage,
    }
    if not request.body.get("stream"):
        yield {**message, **end, "content": blocks}
        return
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = (
                {"input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": end, "usage": usage}
    yield {"type": "message_stop"}


def _read_responses(body: dict) -> tuple[dict, list[Part]]:
    parts = [Part("system", text) for text in _texts(body.get("instructions"))]
    declared = list(body.get("tools") or [])
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "message":
            parts += [Part(item["role"], text) for text in _texts(item["content"])]
        elif kind == "function_call":
            parts.append(
                _call(".".join(filter(None, [item.get("namespace"), item["name"]])), item["arguments"])
            )
        elif kind.endswith("call_output"):
            parts.append(Part("result", "\n".join(_texts(item["output"]))))
        elif kind == "additional_tools":
            declared += item["tools"]
        else:
            parts.append(Part(kind, json.dumps(item, sort_keys=True)))
    tools = {}
    for entry in declared:
        if entry["type"] == "namespace":
            tools |= {f"{entry['name']}.{inner['name']}": inner for inner in entry["tools"]}
        else:
            tools[entry.get("name", entry["type"])] = entry
    return tools, parts


def _write_responses(reply: Reply, n: int, request: ModelRequest) -> Iterator[dict]:
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    items = (
        [{"type": "message", "id": f"msg_{n}", "role": "assistant", "content": content}] if reply.text else []
    )
    for i, (name, arguments) in enumerate(reply.tool_calls):
        namespace, _, name = name.rpartition(".")
        call = {"call_id": f"call_{n}_{i}", "name": name} | ({"namespace": namespace} if namespace else {})
        items.append({"type": "function_call", **call, "arguments": json.dumps(arguments)})
    usage = {"input_tokens": reply.prompt_tokens, "output_tokens": 5, "total_tokens": reply.prompt_tokens + 5}
    yield {"type": "response.created", "response": {"id": f"resp_{n}"}}
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{n}", "usage": usage}}


def _read_chat(body: dict) -> tuple[dict, list[Part]]:
    parts = []
    for message in body["messages"]:
        role = "result" if message["role"] == "tool" else message["role"]
        parts += [Part(role, text) for text in _texts(message.get("content")) if text]
        parts += [
            _call(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls", [])
        ]
    return {t["function"]["name"]: t["function"] for t in body.get("tools", [])}, parts


def _write_chat(reply: Reply, n: int, request: ModelRequest) -> Iterator[dict]:
    message: dict = {"role": "assistant", "content": reply.text}
    for i, (name, arguments) in enumerate(reply.tool_calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": i, "id": f"call_{n}_{i}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    finish = "tool_calls" if reply.tool_calls else "stop"
    choice = {
        "index": 0,
        "delta" if request.body.get("stream") else "message": message,
        "finish_reason": finish,
    }
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": 5,
        "total_tokens": reply.prompt_tokens + 5,
    }
    yield {"id": f"mock-{n}", "model": request.model, "choices": [choice], "usage": usage}


def _read_gemini(body: dict) -> tuple[dict, list[Part]]:
    parts = [Part("system", text) for text in _texts(body.get("systemInstruction", {}).get("parts"))]
    for content in body["contents"]:
        for block in content["parts"]:
            if "functionCall" in block:
                parts.append(_call(block["functionCall"]["name"], block["functionCall"].get("args", {})))
            elif "functionResponse" in block:
                parts.append(
                    Part("result", "\n".join(map(str, block["functionResponse"]["response"].values())))
                )
            else:
                parts.append(Part("assistant" if content["role"] == "model" else "user", _texts([block])[0]))
    return {
        t["name"]: t for group in body.get("tools", []) for t in group.get("functionDeclarations", [])
    }, parts


def _write_gemini(reply: Reply, n: int, request: ModelRequest) -> Iterator[dict]:
    blocks: list[dict] = [{"text": reply.text}] if reply.text else []
    blocks += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.tool_calls]
    used = reply.prompt_tokens
    yield {
        "candidates": [{"content": {"role": "model", "parts": blocks}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": used, "candidatesTokenCount": 5, "totalTokenCount": used + 5},
    }


_APIS = {
    "anthropic": (r"/messages$", _read_anthropic, _write_anthropic),
    "responses": (r"/responses$", _read_responses, _write_responses),
    "chat": (r"/chat/completions$", _read_chat, _write_chat),
    "gemini": (r":(streamG|g)enerateContent$", _read_gemini, _write_gemini),
}

Answer = Reply | str | Callable[[ModelRequest], Reply | str]


class AnyModel:
    """One server for Anthropic Messages, OpenAI Responses and Chat, and Gemini generateContent.

    A request that offers tools lands in `requests`, and is answered from `script` in order, then by
    `default`. One that offers none (a title, a summary, a one-shot call) lands in `side_requests`, and is
    answered by `side`. An answer is a reply, or a function from the request to a reply.
    Claude Code's summary requests do offer tools.
    """

    def __init__(self, script: Iterable[Answer] = (), default: Answer = "ok", side: Answer = "ok"):
        self.script, self.default, self.side = deque(script), default, side
        self.requests: list[ModelRequest] = []
        self.side_requests: list[ModelRequest] = []
        self._count = 0
        self._lock = threading.Lock()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self._send(*mock._answer(self.path.partition("?")[0], data))

            def do_GET(self):
                self._send(404, "application/json", "{}")

            def _send(self, status: int, kind: str, text: str):
                with suppress(ConnectionError):  # the agent aborted the turn
                    self.send_response(status)
                    self.send_header("Content-Type", kind)
                    self.send_header("Content-Length", str(len(text.encode())))
                    self.end_headers()
                    self.wfile.write(text.encode())

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _answer(self, path: str, data: bytes) -> tuple[int, str, str]:
        if path.endswith(("/count_tokens", ":countTokens")):
            return (
                200,
                "application/json",
                json.dumps(dict.fromkeys(["input_tokens", "totalTokens"], len(data) // 4)),
            )
        api = next((name for name, (pattern, *_) in _APIS.items() if re.search(pattern, path)), None)
        if not api:
            return 404, "application/json", "{}"
        _, read, write = _APIS[api]
        body = json.loads(data)
        request = ModelRequest(api, body.get("model") or re.split("[/:]", path)[-2], *read(body), body)
        with self._lock:
            n = self._count = self._count + 1
            (self.requests if request.tools else self.side_requests).append(request)
            reply = self.side if not request.tools else self.script.popleft() if self.script else self.default
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, str):
            reply = Reply(reply)
        reply = replace(reply, prompt_tokens=reply.prompt_tokens or 100)
        if reply.status != 200:
            return reply.status, "application/json", json.dumps({"error": {"message": reply.text}})
        events = list(write(reply, n, request))
        if not (body.get("stream") or ":stream" in path):
            return 200, "application/json", json.dumps(events[-1])
        lines = [
            (f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events
        ]
        return 200, "text/event-stream", "".join(lines) + ("data: [DONE]\n\n" if api == "chat" else "")

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.close()
