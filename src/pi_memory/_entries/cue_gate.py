"""What cues and triggers pass before they are stored: normalise, mask, check limits."""

from collections.abc import Iterable

from pi_memory._entries.cues import Cues
from pi_memory._entries.gate import refuse_tool_call_tags
from pi_memory._errors import PiMemoryError
from pi_memory._safety.planted import suspicion
from pi_memory._safety.secrets import is_only_secret, mask

MAX_CUES = 12
MAX_TRIGGERS = 12
MAX_CHARS = 400
_MODEL_CUES = 6
_MODEL_TRIGGERS = 3


def clean(cues: Iterable[str], triggers: Iterable[str]) -> Cues:
    """The user's cues and triggers as they are stored. Raises `PiMemoryError` for one that cannot be."""
    kept = Cues(_distinct(map(_cue, cues)), _distinct(map(_trigger, triggers)))
    if len(kept.cues) > MAX_CUES or len(kept.triggers) > MAX_TRIGGERS:
        raise PiMemoryError(f"An entry takes at most {MAX_CUES} cues and {MAX_TRIGGERS} triggers.")
    return kept


def clean_from_model(cues: Iterable[str], triggers: Iterable[str]) -> Cues:
    """Those of a model's cues and triggers that are fit to keep.

    No model is shown them, so one that would wait for review as an entry is simply dropped. So is a trigger
    that fits every file.
    """
    good_cues, good_triggers = list[str](), list[str]()
    for texts, check, good in ((cues, _cue, good_cues), (triggers, _trigger, good_triggers)):
        for text in texts:
            try:
                refuse_tool_call_tags(text)
                if not suspicion(checked := check(text)) and checked.strip("*/.…"):
                    good.append(checked)
            except PiMemoryError:
                continue
    # By `*.py` a model means every such file, as .gitignore would.
    good_triggers = [f"**/{t}" if t.startswith("*.") and "/" not in t else t for t in good_triggers]
    return Cues(_distinct(good_cues)[:_MODEL_CUES], _distinct(good_triggers)[:_MODEL_TRIGGERS])


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))


def _cue(text: str) -> str:
    if len(text) > MAX_CHARS:
        raise PiMemoryError(f"A cue or trigger has {len(text):,} characters, and the limit is {MAX_CHARS}.")
    masked = mask(" ".join(text.encode(errors="replace").decode().split()))
    if is_only_secret(masked):
        raise PiMemoryError("A cue or trigger is only a secret.")
    return masked


def _trigger(text: str) -> str:
    trigger = _cue(text).strip("`")
    if trigger.startswith("$"):
        if not (command := trigger[1:].strip()):
            raise PiMemoryError("The trigger `$` names no command. Write it like `$git commit`.")
        return "$" + command
    glob = trigger.replace("\\", "/").removeprefix("./")
    if glob.startswith("~") or glob[1:3] == ":/" or ".." in glob.split("/"):
        raise PiMemoryError(f"The trigger {trigger!r} is outside the repository. Give a path from its root.")
    return glob
