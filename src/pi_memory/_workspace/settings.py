"""Settings: what each `PI_MEMORY_*` variable means, and which source wins."""

import difflib
import io
import math
import os
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pi_memory._errors import PiMemoryError, describe
from pi_memory._workspace.files import Watched

T = TypeVar("T")
PREFIX = "PI_MEMORY_"
_OLD_NAMES = {"PREFLIGHT_TIMEOUT_MS": "PREFLIGHT_BUDGET_MS"}
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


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

    agent_dir: str = _trusted("~/.pi/pi-memory-data", "The memory folder")
    env_file: str = _trusted("", "A further file of settings")
    python: str = _trusted("", "A Python that has pi-memory, for the extension to run; empty: its own")
    scope: str = _trusted(
        "auto", "auto: Preferences are global, the rest the project's; global: all is", "auto", "global"
    )
    review: bool = _trusted(False, "Whatever a model writes waits for your review")

    top_k: int = _tuning(3, "Most entries recalled for one prompt", 1, 20)
    min_relevance: float = _tuning(0.4, "Least relevance of a recalled entry, on a calibrated scale", 0, 1)
    mmr_lambda: float = _tuning(0.8, "Weight of relevance against variety", 0, 1)
    cap_chars: int = _tuning(8000, "Size of the cap that a session starts with; 0: no cap", 0, 200_000)
    chunk_max_chars: int = _tuning(512, "Longer entries are indexed in chunks; 0: never", 128, 4000)
    preflight_budget_ms: int = _tuning(800, "Longest that a turn waits for memory", 250, 1500)
    reindex_debounce_ms: int = _tuning(500, "Wait after a write before a backlog is embedded", 0, 60_000)
    consolidate_debounce_ms: int = _tuning(2000, "Wait before the sidecar starts due upkeep", 0, 600_000)
    intent_retries: int = _tuning(0, "Further tries at a QueryIntent", 0, 3)
    intent_cache: bool = _tuning(True, "Keep a session's QueryIntents")
    warm_sidecar: bool = _tuning(True, "Start the sidecar and the model when a session starts")
    idle_minutes: float = _trusted(30.0, "The sidecar exits after this long without a request", low=0.01)
    http_timeout_ms: int = _tuning(
        30_000, "Time-out of a call to a helper model or an embedder", 100, 600_000
    )
    debug: bool = _tuning(False, "Report each preflight's timing")
    skip_scheduler_sync: bool = _trusted(False, "Never touch the system's scheduler")

    embedder: str = _trusted("local", "What turns text into vectors", "local", "hash", "ollama", "openai")
    embed_dim: int = _trusted(0, "Size of a vector; 0: the model's own")
    openai_api_key: str = _trusted("", "Key of the openai embedder; else OPENAI_API_KEY")
    openai_base_url: str = _trusted("https://api.openai.com/v1", "Server of the openai embedder")
    openai_embed_model: str = _trusted("text-embedding-3-small", "Model of the openai embedder")
    ollama_base_url: str = _trusted("http://127.0.0.1:11434", "Server of the ollama embedder")
    ollama_embed_model: str = _trusted("nomic-embed-text", "Model of the ollama embedder")

    helper_model: str = _trusted("", "The helper model: provider/id in Pi, or off; empty: the session's")
    helper_api_key: str = _trusted("", "Key for the helper model's provider, where Pi has none")
    helper_daily_calls: int = _trusted(200, "Past this many helper calls, work waits for tomorrow")
    helper_daily_tokens: int = _trusted(200_000, "Past this many helper tokens, work waits for tomorrow")
    ollama_llm_model: str = _trusted("", "An Ollama model as the helper")
    ollama_llm_base_url: str = _trusted("", "Its server; empty: that of the ollama embedder")
    openai_compat_model: str = _trusted("", "A model on an OpenAI-compatible server as the helper")
    openai_compat_base_url: str = _trusted("", "Base URL of that server")
    openai_compat_api_key: str = _trusted("", "That server's key")

    pi_dir: Path = Path()
    """Pi's own agent folder."""
    notices: tuple[str, ...] = ()
    """What was wrong with the settings, and so ignored."""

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
_Source = tuple[str, bool, tuple[tuple[str, str], ...]]  # where, whether trusted, what it sets


def load(
    env: Mapping[str, str], cwd: Path | None, agent_dir: str | os.PathLike[str] | None = None
) -> Settings:
    """Settings as seen from `cwd`. A bad value gets a notice and is passed over."""
    pi_dir = Path(env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()
    files = [(cwd / name, False) for name in (".env", ".env.local") if cwd]
    files += [(folder / "pi-memory.env", True) for folder in (pi_dir, Path.home() / ".pi" / "agent")]
    problems = []
    if named := env.get(PREFIX + "ENV_FILE"):
        files.insert(0, (Path(cwd or "", os.path.expanduser(named)), True))
        if not files[0][0].is_file():
            problems.append(f"{PREFIX}ENV_FILE names {named}, which is not a file.")
    sources: list[_Source] = [("the environment", True, _ours(env))]
    if agent_dir:
        sources.insert(0, ("--agent-dir", True, ((PREFIX + "AGENT_DIR", os.fspath(agent_dir)),)))
    trusted_files = {path for path, trusted in files if trusted}
    for path in dict(files):
        try:
            # A virtual environment is often called .env, and a secrets manager may put a pipe there.
            if os.path.isfile(path):
                sources.append((str(path), path in trusted_files, _env_file(path).get()))
        except (PiMemoryError, OSError) as error:
            problems.append(f"Settings ignored: {describe(error)}")
    return _combine(tuple(sources), pi_dir, tuple(problems))


def _ours(values: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((key, values[key]) for key in values if key.startswith(PREFIX) or key == "OPENAI_API_KEY")


@lru_cache(maxsize=256)
def _env_file(path: Path) -> Watched[tuple[tuple[str, str], ...]]:
    def parse(text: str) -> tuple[tuple[str, str], ...]:
        from dotenv.parser import parse_stream

        values = {}
        for binding in parse_stream(io.StringIO(text.removeprefix("\ufeff"), newline=None)):
            line = binding.original.string.strip()
            if binding.key and binding.value is not None:
                values[binding.key.upper()] = binding.value
            elif (binding.error or binding.key) and PREFIX in line.upper():
                number = binding.original.line + binding.original.string.partition(line)[0].count("\n")
                raise PiMemoryError(f"{path}, line {number}: write a setting as NAME=value.")
        return _ours(values)

    return Watched(path, parse)


@lru_cache(maxsize=256)
def _combine(sources: tuple[_Source, ...], pi_dir: Path, problems: tuple[str, ...]) -> Settings:
    values: dict[str, Any] = {}
    notices, plain_key = list(problems), ""
    for where, trusted, pairs in sources:
        refused = []
        for key, raw in sorted(pairs):  # sorted, a setting's name comes before its old one
            name = key.removeprefix(PREFIX)
            variable = VARIABLES.get(_OLD_NAMES.get(name, name))
            if key == "OPENAI_API_KEY":
                plain_key = plain_key or (raw if trusted else "")
            elif not variable:
                # Other programs share the prefix, so only a likely slip of the hand is worth a notice.
                for meant in difflib.get_close_matches(name, VARIABLES, 1, 0.85):
                    notices.append(f"{key} in {where} is not a setting. Did you mean {PREFIX}{meant}?")
            elif not trusted and not variable.metadata.get("tuning"):
                refused.append(key)
            elif raw.strip() and variable.name not in values:
                try:
                    values[variable.name] = _convert(variable, raw.strip())
                except ValueError as error:
                    notices.append(f"{key}={raw[:40]} in {where} is ignored: it must be {error}.")
        if refused:
            notices.append(
                f"{', '.join(refused)} in {where}: ignored, since a project may only set tuning. "
                f"If you meant it, move it to {pi_dir / 'pi-memory.env'}."
            )
    values.setdefault("openai_api_key", plain_key)
    return Settings(**values, pi_dir=pi_dir, notices=tuple(notices))


def _convert(variable: Field[Any], raw: str) -> object:
    choices = _SWITCHES if variable.type is bool else {c: c for c in variable.metadata.get("choices", ())}
    if choices:
        if raw.lower() not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return choices[raw.lower()]
    if variable.type is str:
        return raw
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
