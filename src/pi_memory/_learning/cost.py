"""What learning some sessions will cost, worked out without calling a model."""

import math
from collections import Counter
from itertools import islice

from pi_memory._hosts.base import Transcript
from pi_memory._learning.parts import KNOWN_TOKENS, request_for, tokens_to_show, unlearned_parts
from pi_memory._learning.rule_files import RuleFiles
from pi_memory._learning.transcript import learned_keys
from pi_memory._llm import estimate_tokens
from pi_memory._services import Caller, Services
from pi_memory._workspace.settings import Settings

BACKLOG_SHARE = 0.75
"""How much of a day's limit may be spent before long and imported sessions wait for tomorrow."""
_ANSWER_TOKENS = 250
_LEARNED_TOKENS = 120
"""What one call adds to the entries that later calls are shown."""
_ENOUGH_ENTRIES = 100


class Cost:
    """Adds up the calls and tokens of sessions: prompts, the entries shown with them, and answers."""

    def __init__(self, services: Services) -> None:
        self.calls = self.tokens = 0
        self._services, self._learned = services, learned_keys(services.state)
        self._counted: set[str] = set()
        self._calls_by_project = Counter[str]()

    def __contains__(self, key: object) -> bool:
        """Whether a passage is learned or counted already, as a fork's copy is."""
        return key in self._counted or key in self._learned

    def days(self, settings: Settings) -> int:
        """How many days these calls take in the background, under the daily limits."""
        limits = (self.calls, settings.helper_daily_calls), (self.tokens, settings.helper_daily_tokens)
        return max(math.ceil(needed / max(BACKLOG_SHARE * limit, 1)) for needed, limit in limits)

    def add(self, transcript: Transcript, caller: Caller) -> None:
        """Count one more session, to be learned as `caller`."""
        rules = RuleFiles(caller.project)
        stored = tokens_to_show(islice(self._services.store.entries(caller.scopes), _ENOUGH_ENTRIES))
        for part in unlearned_parts(transcript, caller, self):
            known = min(stored + _LEARNED_TOKENS * self._calls_by_project[caller.scope], KNOWN_TOKENS)
            self.tokens += estimate_tokens("".join(request_for(part, [], rules))) + known + _ANSWER_TOKENS
            self.calls += 1
            self._calls_by_project[caller.scope] += 1
            self._counted.update(passage.key for passage in part.passages)
