"""Settings: what each `PI_MEMORY_*` variable means, and which source wins."""

import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pi_memory._errors import PiMemoryError, describe
from pi_memory._workspace.env_file import PREFIX, EnvLine, is_relevant, read_env_file

T = TypeVar("T")
STARTED_BY_SESSION = "PI_MEMORY_STARTED_BY_SESSION"
"""Set by the extension or a hook for the sidecar that it starts, whose environment is then one session's."""
_OTHER_AGENTS = ("claude:", "codex:", "gemini:")
_NO_HELPER = ("off", "0", "false", "no", "none", "disabled")
_OLD_NAMES = {"PREFLIGHT_TIMEOUT_MS": "PREFLIGHT_BUDGET_MS"}
SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


def _tuning(default: T, doc: str, low: float = 0, high: float = math.inf) -> T:
    """A count, threshold, budget or switch, which a project's `.env` may set too."""
    return field(default=default, metadata={"doc": doc, "range": (low, high), "tuning": True})


def _trusted(default: T, doc: str, *choices: str, low: float = 0) -> T:
    """What decides where text goes or what it costs: a cloned repo must not set it."""
    return field(
        default=default, metadata={"doc": doc, "range": (low, math.inf), "choices": choices}, repr=False
    )


@dataclass(frozen=True)
class Settings:
    """Every setting of one caller. Each field with a description is the variable PI_MEMORY_<ITS NAME>."""

    agent_dir: str = _trusted(
        "~/.pi/pi-memory-data", "The memory folder: an absolute path, in which ~ and $NAME are expanded"
    )
    env_file: str = _trusted("", "A further file of settings")
    python: str = _trusted(
        "", "A Python that has pi-memory, for the extension and hooks to run; empty: its own"
    )
    scope: str = _trusted(
        "auto", "auto: Preferences are global, the rest the project's; global: all is", "auto", "global"
    )
    off: bool = _trusted(False, "This session is given nothing and leaves nothing")
    review: bool = _trusted(False, "Whatever a model writes waits for your review")
    auto_sync: bool = _trusted(
        True, "After `sync init`, sync by itself; 0: only by hand and in the daily job"
    )

    top_k: int = _tuning(3, "Most entries recalled for one prompt", 1, 20)
    min_relevance: float = _tuning(0.4, "Least relevance of a recalled entry, on a calibrated scale", 0, 1)
    mmr_lambda: float = _tuning(0.8, "How alike two entries must be to share a place; 1: none do", 0, 1)
    cap_chars: int = _tuning(
        8000, "Characters of entries that a session starts with (the cap); 0: none", 0, 200_000
    )
    chunk_max_chars: int = _tuning(512, "Longer entries are indexed in chunks; 0: never", 128, 4000)
    preflight_budget_ms: int = _tuning(800, "Longest that a turn waits for memory", 250, 1500)
    reindex_debounce_ms: int = _tuning(500, "Wait after a write before a backlog is embedded", 0, 60_000)
    consolidate_debounce_ms: int = _tuning(2000, "Wait before upkeep that is due starts", 0, 600_000)
    intent_retries: int = _tuning(0, "Further tries at rewriting a prompt that points to the past", 0, 3)
    intent_cache: bool = _tuning(True, "Keep a session's rewritten prompts")
    warm_sidecar: bool = _tuning(True, "Start the background process when a session starts")
    idle_minutes: float = _trusted(
        30.0, "The background process exits after this long without a request", low=0.01
    )
    http_timeout_ms: int = _tuning(
        30_000, "Time-out of a call to a helper model or an embedder", 100, 600_000
    )
    debug: bool = _tuning(False, "Report how long each prompt waited for memory")
    skip_scheduler_sync: bool = _trusted(False, "Never touch the system's scheduler")

    embedder: str = _trusted(
        "local", "The embedder: the model that compares texts by meaning", "local", "hash", "ollama", "openai"
    )
    embed_dim: int = _trusted(0, "Size of a vector; 0: the model's own")
    openai_api_key: str = _trusted("", "Key of the openai embedder; else OPENAI_API_KEY")
    openai_base_url: str = _trusted("https://api.openai.com/v1", "Server of the openai embedder")
    openai_embed_model: str = _trusted("text-embedding-3-small", "Model of the openai embedder")
    ollama_base_url: str = _trusted("http://127.0.0.1:11434", "Server of the ollama embedder")
    ollama_embed_model: str = _trusted("nomic-embed-text", "Model of the ollama embedder")

    helper_model: str = _trusted(
        "",
        "The helper: provider/id in Pi, AGENT:MODEL in another agent, or off; empty: the session's",
    )
    helper_api_key: str = _trusted("", "Key for the helper model's provider, where Pi has none")
    helper_daily_calls: int = _trusted(200, "Past this many helper calls, work waits for tomorrow")
    helper_daily_tokens: int = _trusted(200_000, "Past this many helper tokens, work waits for tomorrow")
    learn_failures: str = _trusted(
        "session",
        "Whether the helper sees failed commands; session: only if its provider ran them",
        "session",
        "1",
        "0",
    )
    write_cues: bool = _trusted(True, "The helper writes cues, in the background, for entries that lack them")
    ollama_llm_model: str = _trusted("", "An Ollama model as the helper")
    ollama_llm_base_url: str = _trusted("", "Its server; empty: that of the ollama embedder")
    openai_compat_model: str = _trusted("", "A model on an OpenAI-compatible server as the helper")
    openai_compat_base_url: str = _trusted("", "Base URL of that server")
    openai_compat_api_key: str = _trusted("", "That server's key")

    pi_dir: Path = Path()
    """Pi's own agent folder."""
    notices: tuple[str, ...] = ()
    """What was wrong with the settings, and so ignored."""
    blocked: str = ""
    """Why nothing may be sent or written: the user's settings file or memory folder cannot be made out."""

    @property
    def topic_log(self) -> Path:
        """The tracker's log, where pi-topic-memory kept it."""
        return self.pi_dir / "topic-memory.log"

    @property
    def embedder_name(self) -> str:
        """The embedder that these settings ask for, in words. Equal words mean comparable vectors."""
        models = {"ollama": self.ollama_embed_model, "openai": self.openai_embed_model}
        size = f"{self.embed_dim} dimensions" if self.embed_dim > 0 and self.embedder != "local" else ""
        return " ".join(filter(None, (self.embedder, models.get(self.embedder), size)))


VARIABLES: dict[str, Field[Any]] = {f.name.upper(): f for f in fields(Settings) if f.metadata}

_HELPER_OFF = ("helper_model", "off")
_FAIL_CLOSED: dict[str, tuple[str, object]] = {
    "off": ("off", True),
    "review": ("review", True),
    "auto_sync": ("auto_sync", False),
    "skip_scheduler_sync": ("skip_scheduler_sync", True),
    "learn_failures": ("learn_failures", "0"),
    "embedder": ("embedder", "local"),
    "openai_base_url": ("embedder", "local"),
    "helper_model": _HELPER_OFF,
    "helper_daily_calls": _HELPER_OFF,
    "helper_daily_tokens": _HELPER_OFF,
    "ollama_llm_model": _HELPER_OFF,
    "ollama_llm_base_url": _HELPER_OFF,
    "openai_compat_model": _HELPER_OFF,
    "openai_compat_base_url": _HELPER_OFF,
}
"""For each setting that protects the user: what is set in its place when it cannot be understood."""


class _SettingsSource(NamedTuple):
    """One place that settings come from."""

    where: str
    trusted: bool
    lines: tuple[EnvLine, ...]


def load(
    env: Mapping[str, str], cwd: Path | None, agent_dir: str | os.PathLike[str] | None = None
) -> Settings:
    """The settings as seen from `cwd`, with `agent_dir` as the memory folder if it is given.

    It never raises. A bad value gets a notice, and what cannot be read fails closed: see `Settings.blocked`.
    """
    pi_dir = Path(env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()
    given = tuple(EnvLine(key, value) for key, value in env.items() if is_relevant(key))
    sources, notices, blocked = [_SettingsSource("the environment", True, given)], [], ""
    for path, trusted, required in _files(env, cwd, pi_dir):
        # A project's .env may be a virtual environment, or a secrets manager's pipe.
        if required or (os.path.lexists(path) if trusted else os.path.isfile(path)):
            try:
                sources.append(_SettingsSource(str(path), trusted, read_env_file(path)))
            except (PiMemoryError, OSError) as error:
                if trusted:
                    blocked = blocked or f"Your settings cannot be read. {describe(error)}"
                else:
                    notices.append(f"Settings ignored: {describe(error)}")
    folder = os.fspath(agent_dir) if agent_dir else ""
    return _combine(tuple(sources), folder, pi_dir, tuple(notices), blocked)


def _files(env: Mapping[str, str], cwd: Path | None, pi_dir: Path) -> list[tuple[Path, bool, bool]]:
    """The files to read, in order: each with whether it is the user's own, and whether it must exist."""
    named = env.get(PREFIX + "ENV_FILE", "").strip()
    first = [Path(cwd or "", os.path.expanduser(named))] if named not in ("", os.devnull) else []
    projects = [cwd / ".env", cwd / ".env.local"] if cwd else []
    own = [pi_dir / "pi-memory.env", Path.home() / ".pi" / "agent" / "pi-memory.env"]
    return [(path, path in first + own, path in first) for path in dict.fromkeys(first + projects + own)]


@lru_cache(maxsize=256)
def _combine(
    sources: tuple[_SettingsSource, ...], folder: str, pi_dir: Path, problems: tuple[str, ...], blocked: str
) -> Settings:
    """Take each setting from the first source that has it."""
    values: dict[str, Any] = {"agent_dir": folder} if folder else {}
    notices = list(problems)
    for source in sources:
        faults = _take_values(source, values, notices, pi_dir)
        for name, fault in faults:
            if name == "agent_dir" and name not in values:
                blocked = blocked or fault
            elif name in _FAIL_CLOSED and name not in values and _FAIL_CLOSED[name][0] not in values:
                closed, value = _FAIL_CLOSED[name]
                values[closed] = value
                shown = int(value) if isinstance(value, bool) else value
                notices.append(f"{fault} Until then, {PREFIX}{closed.upper()} is {shown}.")
            else:
                notices.append(fault)
    plain_keys = (
        line.value for s in sources if s.trusted for line in s.lines if line.name == "OPENAI_API_KEY"
    )
    values.setdefault("openai_api_key", next(filter(None, plain_keys), ""))
    if blocked:
        blocked += " Memory is off until that is mended."
        values |= {"helper_model": "off", "embedder": "local"}
        notices.insert(0, blocked)
    return Settings(**values, pi_dir=pi_dir, notices=tuple(notices), blocked=blocked)


def _take_values(
    source: _SettingsSource, values: dict[str, Any], notices: list[str], pi_dir: Path
) -> list[tuple[str, str]]:
    """Add a source's good values to those not set yet. Returns each faulty setting, and its fault."""
    faults, refused = [], []
    for key, raw, number in sorted(source.lines, key=lambda line: line.name):  # a name before its old one
        name = key.removeprefix(PREFIX)
        variable = VARIABLES.get(_OLD_NAMES.get(name, name)) if key.startswith(PREFIX) else None
        where = f"{source.where}, line {number}" if number else source.where
        if not variable:
            # Other programs share the prefix, so only a likely slip of the hand is worth a notice.
            for meant in (
                difflib.get_close_matches(name, VARIABLES, 1, 0.85) if key != "OPENAI_API_KEY" else ()
            ):
                fault = f"{key} in {where} is not a setting. Did you mean {PREFIX}{meant}?"
                faults.append((meant.lower() if source.trusted and meant != "AGENT_DIR" else "", fault))
        elif not source.trusted and not variable.metadata.get("tuning"):
            refused.append(key)
        elif raw is None:
            faults.append((variable.name, f"{where}: write the setting as {key}=value, in UTF-8."))
        elif raw.strip() and variable.name not in values:
            try:
                values[variable.name] = _convert(variable, raw.strip())
            except ValueError as error:
                faults.append((variable.name, f"{key}={raw[:40]} in {where} is ignored: it must be {error}."))
    if refused:
        notices.append(
            f"{', '.join(refused)} in {source.where}: ignored, since a project may only set tuning. "
            f"If you meant it, move it to {pi_dir / 'pi-memory.env'}."
        )
    return faults


def _convert(variable: Field[Any], raw: str) -> object:
    """A variable's value from its text. Raises `ValueError`, whose message says what it must be."""
    choices = SWITCHES if variable.type is bool else {c: c for c in variable.metadata.get("choices", ())}
    if choices:
        if raw.lower() not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return choices[raw.lower()]
    if variable.name == "agent_dir":
        # A relative path would put memory inside whichever repository is open.
        if not os.path.isabs(os.path.expanduser(os.path.expandvars(raw))):
            raise ValueError("an absolute path, or begin with ~ or with a variable that is set")
        return os.path.expandvars(raw)
    if variable.name == "helper_model" and "/" not in raw and not raw.startswith(_OTHER_AGENTS):
        if raw.lower() not in _NO_HELPER:
            raise ValueError("provider/id, or off")
        return "off"
    return raw if variable.type is str else _number(variable, raw)


def _number(variable: Field[Any], raw: str) -> int | float:
    """The number, clamped to the variable's range."""
    try:
        number = float(raw)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("a number")
    if variable.name == "chunk_max_chars" and number <= 0:
        return 0
    low, high = variable.metadata["range"]
    number = min(max(number, low), high)
    return int(number) if variable.type is int else float(number)
