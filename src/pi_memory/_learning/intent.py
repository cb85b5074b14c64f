"""QueryIntent: have the helper say what a prompt that points to the past is looking for."""

import re
import threading
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from pi_memory._errors import HelperError
from pi_memory._learning import prompts
from pi_memory._learning.replies import json_in
from pi_memory._llm.helper import Helper
from pi_memory._llm.route import route_of
from pi_memory._llm.spend import LimitReached
from pi_memory._safety.secrets import mask
from pi_memory._services import Caller, Services
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import digest

MAX_CACHED = 512
_PROMPT_CHARS, _QUERY_CHARS = 2000, 500
_TIMEOUT_MS = 10_000
_PAST_WORDS = re.compile(
    r"(?<![a-z/])(?:recent(?:ly)?|last (?:time|week|month|session)|continue|previous(?:ly)?|remember|recall"
    r"|before|earlier|yesterday|the other day|did we)(?![a-z])"
    r"|之前|以前|上次|上回|上周|昨天|继续|记得|回忆|刚才",
    re.I,
)
_FILLER = re.compile(r"\b(?:please|ok|okay)\b|[请吧好的]|\W", re.I)
_cache_lock = threading.Lock()


class _Intent(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    raw_query: str | None = None
    what: str | None = None
    who: str | None = None
    where: str | None = None


def points_to_past(prompt: str) -> bool:
    """Whether it has a word such as "earlier", and something to look for besides, as "continue" has not."""
    rest, found = _PAST_WORDS.subn(" ", prompts.clipped(prompt.strip(), _PROMPT_CHARS))
    return bool(found and _FILLER.sub("", rest))


def start_rewrite(services: Services, caller: Caller, prompt: str) -> Future[str] | None:
    """Start asking for a better search query, if the prompt points to the past and a helper is named.

    The future never fails: it gives "" when there is no query. Nobody has to wait for it.
    """
    if not (route_of(caller.settings).is_named and points_to_past(prompt)):
        return None
    if not (helper := services.helper(caller)):
        return None
    future, key, cache = Future[str](), digest(caller.session, prompt), services.rewritten_queries
    if caller.settings.intent_cache:
        with _cache_lock:
            if (cached := cache.get(key)) and (not cached.done() or cached.result()):
                cache.move_to_end(key)
                return cached
            cache[key] = future
            if len(cache) > MAX_CACHED:
                cache.popitem(last=False)

    def rewrite() -> None:
        query = ""
        try:
            with suppress(LimitReached):
                query = _ask_for_query(prompt, helper, caller.settings)
        finally:
            future.set_result(query)

    services.jobs.run_concurrently("Rewriting a prompt for recall", rewrite, caller.scope)
    return future


def _ask_for_query(prompt: str, helper: Helper, settings: Settings) -> str:
    """Empty when the answer holds no intent. Raises `HelperError` when the last try gets no answer."""
    message = prompts.fenced("message", prompts.clipped(mask(prompt), _PROMPT_CHARS))
    timeout_ms = min(settings.http_timeout_ms, _TIMEOUT_MS)
    for tries_left in reversed(range(settings.intent_retries + 1)):
        try:
            reply = helper.ask(prompts.load("intent"), message, timeout_ms=timeout_ms)
        except HelperError:
            if tries_left:
                continue
            raise
        with suppress(ValueError):
            intent = msgspec.convert(next(iter(json_in(prompts.unfenced(reply))), None), _Intent)
            parts = " ".join(filter(None, (intent.what, intent.who, intent.where)))
            query = (intent.raw_query or "").strip() or parts
            return " ".join(query.encode(errors="replace").decode().split())[:_QUERY_CHARS]
    return ""
