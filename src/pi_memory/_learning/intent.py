"""QueryIntent: have the helper say what a prompt that points to the past is looking for."""

import re
import threading
from collections import OrderedDict
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._learning import prompts
from pi_memory._learning.marks import digest
from pi_memory._learning.replies import json_in
from pi_memory._llm import Helper
from pi_memory._safety.secrets import mask
from pi_memory._workspace.settings import Settings

MAX_CACHED = 512
_PROMPT_CHARS, _QUERY_CHARS = 2000, 500
_TIMEOUT_MS = 10_000
_CUE = re.compile(
    r"(?<![a-z])(?:recent(?:ly)?|last (?:time|week|month|session)|continue|previous(?:ly)?|remember|recall"
    r"|before|earlier|yesterday|the other day|did we)(?![a-z])"
    r"|之前|以前|上次|上回|上周|昨天|继续|记得|回忆|刚才",
    re.I,
)
_FILLER = re.compile(r"\b(?:please|ok|okay)\b|[请吧好的]|\W", re.I)


class _Intent(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    raw_query: str | None = None
    what: str | None = None
    who: str | None = None
    where: str | None = None


def points_to_past(prompt: str) -> bool:
    """Whether it has a cue, and something to look for besides: a bare "continue" has not."""
    text = prompts.clipped(prompt.strip(), _PROMPT_CHARS)
    rest, cues = _CUE.subn(" ", text)
    return bool(cues and not text.startswith("/") and _FILLER.sub("", rest))


class QueryIntent:
    def __init__(self) -> None:
        self._cache: OrderedDict[str, Future[str]] = OrderedDict()
        self._guard = threading.Lock()

    def start(self, session: str, prompt: str, helper: Helper, settings: Settings) -> Future[str]:
        """The rewritten query, or "" when there is none. It never fails, and nobody has to wait for it."""
        key, future = digest(session, prompt), Future[str]()
        if settings.intent_cache:
            with self._guard:
                if (cached := self._cache.get(key)) and (not cached.done() or cached.result()):
                    self._cache.move_to_end(key)
                    return cached
                self._cache[key] = future
                if len(self._cache) > MAX_CACHED:
                    self._cache.popitem(last=False)
        future.set_running_or_notify_cancel()

        def work() -> None:
            query = ""
            try:
                query = _rewrite(prompt, helper, settings)
            finally:
                future.set_result(query)

        threading.Thread(target=work, name="intent", daemon=True).start()
        return future


def _rewrite(prompt: str, helper: Helper, settings: Settings) -> str:
    message = prompts.fenced("message", prompts.clipped(mask(prompt), _PROMPT_CHARS))
    timeout_ms = min(settings.http_timeout_ms, _TIMEOUT_MS)
    for _ in range(settings.intent_retries + 1):
        with suppress(PiMemoryError, OSError, ValueError):
            reply = helper.ask(prompts.load("intent"), message, timeout_ms=timeout_ms)
            intent = msgspec.convert(next(iter(json_in(prompts.unfenced(reply))), None), _Intent)
            parts = " ".join(filter(None, (intent.what, intent.who, intent.where)))
            query = (intent.raw_query or "").strip() or parts
            return " ".join(query.encode(errors="replace").decode().split())[:_QUERY_CHARS]
    return ""
