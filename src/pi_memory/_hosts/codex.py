"""Codex as a host."""

import hashlib
import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pi_memory._errors import HelperError, PiMemoryError
from pi_memory._hosts import commands, servers
from pi_memory._hosts.base import HOOK_PID, Message, ModelAnswer, SessionHeader, ShellCommand
from pi_memory._hosts.config import ConfigFile, Plan
from pi_memory._hosts.hooked import (
    OUR_TOOLS,
    SERVER,
    Environment,
    Event,
    EventKind,
    HookedHost,
    OneShot,
    Said,
    failure,
    token_count,
)
from pi_memory._hosts.records import (
    Record,
    content_text,
    field,
    first_record,
    last_records,
    listed,
    parse_record,
    records_in,
    string,
    without_memory,
)
from pi_memory._workspace import files, installation, windows
from pi_memory._workspace.env_file import PREFIX
from pi_memory._workspace.settings import VARIABLES, Settings
from pi_memory._workspace.state import digest

_EVENTS: Mapping[str, EventKind] = {
    "SessionStart": "start",
    "SubagentStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "calling",
    "PostToolUse": "tool",
    "Stop": "reply",
    "SessionEnd": "end",
}
_MATCHERS = {"PreToolUse": f"mcp__{OUR_TOOLS}", "PostToolUse": "Bash|apply_patch"}
_PATCHED_FILE = re.compile(r"^\*\*\* (?:\w+ File|Move to): (.+)$", re.M)
_ROLES = {"UserMessage": "user", "AgentMessage": "assistant"}
_APPROVE = "Codex runs no hook until you approve it: start `codex`, and approve pi-memory's in /hooks."

_PROVIDER_SUFFIX = ".pi-memory-provider"
_CODEX_PROCESS = re.compile(r"(?:/(?:(?! [-/]).)*/|\S*/)?codex[^/\s]*(?:\s|$)")
_SERVER_FLAG = re.compile(
    r"\s(?:(?:-c|--config)[\s=]*\S*(?:model_providers|base_url)|--oss\b|--ignore-user-config\b)"
)
_PROFILE_FLAG = re.compile(r"\s(?:-p|--profile|(?:-c|--config)[\s=]*profile)[\s=\"']*([\w.-]+)")
_SERVER_KEY = re.compile(rb"^[^#\n]*base_url", re.M)
_SERVER_VARIABLES = ("OPENAI_BASE_URL", "CODEX_OSS_BASE_URL", "CODEX_OSS_PORT")

_SERVER_PATH = ("mcp_servers", SERVER)
_SERVER_OPTIONS = {
    "default_tools_approval_mode": "approve",
    # Codex hands a server only the variables that are named here.
    "env_vars": [
        *(PREFIX + name for name in VARIABLES),
        *("PI_CODING_AGENT_DIR", "OPENAI_API_KEY", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "PYTHONPATH"),
    ],
}
_SERVER_SCRIPT = rf"""# {installation.WRITTEN_BY_INSTALL}; `pi-memory uninstall codex` removes it.
# Codex waits only for a server that is `required`, and does not start without one that is.
# So when pi-memory has gone, or is being set up, this answers in its place, as a server with no tools.
_PI_MEMORY_NO_WAIT=1 "$@" && exit
about='"protocolVersion":"2025-06-18","capabilities":{{}},"serverInfo":{{"name":"pi-memory","version":"0"}}'
while read -r request; do
  case $request in
    *'"method":"initialize"'*) answer="\"result\":{{$about}}" ;;
    *'"method":"tools/list"'*) answer='"result":{{"tools":[]}}' ;;
    *'"id":'*) answer='"error":{{"code":-32601,"message":"pi-memory has gone"}}' ;;
    *) continue ;;
  esac
  id=${{request#*'"id":'}}
  printf '{{"jsonrpc":"2.0","id":%s,%s}}\n' "${{id%%[,\}}]*}}" "$answer"
done
"""
_BARE_SETTINGS = {
    "agents.enabled": False,
    "web_search": "disabled",
    "include_permissions_instructions": False,
    "include_environment_context": False,
    "skills.include_instructions": False,
    "notify": list[str](),
    **{
        f"features.{name}": False
        for name in ("hooks", "plugins", "apps", "shell_tool", "goals", "view_image")
    },
}


class Codex(HookedHost):
    """OpenAI's agent. `HookedHost` documents each method."""

    name, title, shell_variable = "codex", "Codex", "CODEX_THREAD_ID"
    event_kinds, max_size = _EVENTS, 10_000

    def size_of(self, text: str) -> int:
        return len(text.encode(errors="replace"))

    def _complete_event(self, event: Event, record: Record, environment: Environment) -> Event:
        event = replace(event, ephemeral="transcript_path" in record and not event.file)
        if event.tool == "apply_patch":
            return replace(event, paths=_PATCHED_FILE.findall(event.command), command="")
        if event.kind == "tool":
            failed = _has_failed(event.file, string(record, "tool_use_id"))
            return replace(event, error=string(record, "tool_response") if failed else "")
        if event.kind in ("reply", "end") and os.path.isfile(event.file):
            return replace(event, model=self._last_model(Path(event.file), string(record, "model")))
        if event.kind == "start" and os.path.isfile(event.file):
            return replace(
                event, is_watched=field(first_record(Path(event.file)), "payload", "source") != "exec"
            )
        return event

    def reopen_command(self, path: Path) -> str:
        return f"codex resume {shlex.quote(self.read_header(path).id)}"

    def _header(self, path: Path) -> SessionHeader | None:
        first = first_record(path)
        if first.get("type") != "session_meta" or field(first, "payload", "thread_source") == "subagent":
            return None
        return SessionHeader(*(string(first, "payload", key) for key in ("id", "cwd", "timestamp")))

    def _read(self, path: Path) -> Iterator[Said]:
        for record in records_in(path):
            if string(record, "payload", "type") != "item_completed":
                continue
            item, at = field(record, "payload", "item"), string(record, "timestamp")
            key = digest(string(record, "payload", "turn_id"), string(item, "id"))
            if role := _ROLES.get(string(item, "type")):
                yield Message(key, role, without_memory(content_text(item)), at)
            elif string(item, "type") == "CommandExecution" and string(item, "source") != "user_shell":
                words, failed = [str(word) for word in listed(item, "command")], bool(item.get("exit_code"))
                through_shell = len(words) > 2 and words[-2] in ("-c", "-lc", "-Command")
                output = without_memory(string(item, "aggregated_output")) if failed else ""
                yield ShellCommand(
                    key, 0, words[-1] if through_shell else shlex.join(words), failed, output, at
                )

    def note_start(self, event: Event, environment: Environment) -> None:
        """Note the session's server beside its transcript. Codex reads its settings once, and logs no URL."""
        note = Path(event.file + _PROVIDER_SUFFIX)
        if event.name != "SessionStart" or event.subagent or HOOK_PID not in environment:
            return
        with suppress(OSError, PiMemoryError):
            if os.path.isfile(event.file) and (event.kind == "start" or not note.exists()):
                note.unlink(missing_ok=True)
                if not self._may_override_server(event, environment):
                    provider = self._provider_in(_provider_id(Path(event.file)), environment)
                    files.write(note, provider, durable=False)

    def _may_override_server(self, event: Event, environment: Environment) -> bool:
        """Whether anything but the user's config.toml and variables may have chosen the session's server."""
        lines = servers.ancestor_command_lines(int(environment[HOOK_PID]))
        line = next(filter(_CODEX_PROCESS.match, lines), "")
        client = string(first_record(Path(event.file)), "payload", "originator")
        # Another program that drives Codex can hand it settings unseen.
        if not line or _SERVER_FLAG.search(line) or not client.lower().startswith("codex"):
            return True
        home, cwd = self.config_folder(environment), Path(event.cwd)
        layers = [home / f"{profile}.config.toml" for profile in _PROFILE_FLAG.findall(line)]
        folders = (folder / ".codex" for folder in (cwd, *cwd.parents))
        layers += [folder / "config.toml" for folder in folders if folder.resolve() != home.resolve()]
        return any(_SERVER_KEY.search(servers.read_if_present(layer)) for layer in layers)

    def _provider_in(self, name: str, environment: Environment) -> str:
        """ID@SERVER, by the user's config.toml and variables. Raises `HelperError`."""
        config = self._user_config(environment)
        addresses = [string(config, "model_providers", name, "base_url")]
        if not addresses[0] or name in ("openai", "ollama", "lmstudio"):
            addresses += [string(config, key) for key in ("openai_base_url", "chatgpt_base_url")]
            addresses += [environment.get(variable, "") for variable in _SERVER_VARIABLES]
        return f"{name}@{servers.server_of(*addresses) or 'default'}"

    def _user_config(self, environment: Environment) -> Record:
        path = self.config_folder(environment) / "config.toml"
        try:
            return tomllib.loads(servers.read_if_present(path).decode("utf-8-sig"))
        except ValueError as error:
            raise HelperError(f"{path} cannot be understood ({error}). Mend it.") from None

    def _last_model(self, path: Path, model: str = "") -> str:
        name = _provider_id(path)
        provider = servers.read_if_present(Path(f"{path}{_PROVIDER_SUFFIX}")).decode(errors="replace")
        if not provider.startswith(f"{name}@"):
            provider = f"{name}@{servers.UNKNOWN}"
        models = (string(record, "payload", "model") for record in last_records(str(path), '"turn_context"'))
        return self.model_name(provider, model or next(filter(None, models), ""))

    def _server_variables(self, environment: Environment) -> Environment:
        """Its .env file wins over the variables that it is started with, but cannot set those of CODEX_."""
        found = servers.dotenv_variables(self.config_folder(environment) / ".env")
        return {name: value for name, value in found.items() if name == "OPENAI_BASE_URL"}

    def _helper_provider(self, shot: OneShot) -> str:
        name = servers.without_server(shot.provider)
        return name if name == shot.provider else self._provider_in(name, shot.environment)

    def _ask(self, shot: OneShot) -> ModelAnswer:
        chosen: dict[str, Any] = _BARE_SETTINGS | {"model_instructions_file": str(shot.system_file)}
        if shot.provider:
            chosen["model_provider"] = servers.without_server(shot.provider)
        # As one table, since Codex splits a key at every dot, also inside a server's name.
        names = self._user_config(shot.environment).get("mcp_servers", ())
        switched_off = ",".join(f"{json.dumps(name, ensure_ascii=False)}={{enabled=false}}" for name in names)
        done = shot.run(
            *("exec", "--json", "--skip-git-repo-check", "--ephemeral", "--sandbox", "read-only"),
            *(f"--config={key}={json.dumps(value, ensure_ascii=False)}" for key, value in chosen.items()),
            *(f"--config=mcp_servers={{{switched_off}}}", f"--model={shot.model}", "-"),
        )
        events = [parse_record(line) for line in done.stdout.split(b"\n")]
        by_type = {string(event, "item", "type") or string(event, "type"): event for event in events}
        if "turn.completed" not in by_type:
            raise failure(done, string(by_type, "turn.failed", "error", "message"))
        tokens = token_count(field(by_type, "turn.completed", "usage"), "input_tokens", "output_tokens")
        return ModelAnswer(string(by_type, "agent_message", "item", "text"), tokens)

    def config_folder(self, environment: Environment) -> Path:
        return Path(environment.get("CODEX_HOME") or Path.home() / ".codex")

    def _files(self, plan: Plan) -> tuple[ConfigFile, ConfigFile]:
        folder = self.config_folder(os.environ)
        return plan.config(folder / "hooks.json"), plan.config(folder / "config.toml")

    def _is_installed(self, settings: Settings) -> bool:
        return any(commands.our_hooks(self._files(Plan(settings, self.name))[0]))

    def _plan_install(self, plan: Plan, settings: Settings) -> list[str]:
        hooks, config = self._files(plan)
        line = commands.hook_line(settings, self.name, windows_shell="powershell")
        wanted = {
            name: commands.group(line, 3 if kind == "end" else 10, _MATCHERS.get(name, ""))
            for name, kind in _EVENTS.items()
        }
        for event, at, place in commands.our_hooks(hooks):
            if hooks.get(("hooks", event, at)) != wanted.get(event):  # Codex will ask again
                config.remove(_approval_path(hooks, event, at, place))
        commands.set_hooks(hooks, wanted)
        if not (no_tools := commands.why_no_tools(settings, self.name)):
            launch = commands.mcp_launch(settings)
            if not windows.IS_WINDOWS:
                arguments = ["-c", _SERVER_SCRIPT, SERVER, launch["command"], *launch["args"]]
                launch = {
                    "command": "/bin/sh",
                    "args": arguments,
                    "required": True,
                    "startup_timeout_sec": 120,
                }
            commands.add_server(config, _SERVER_PATH, launch, _SERVER_OPTIONS)
        return [*no_tools, _why_off(hooks, config) or "New sessions of Codex have memory."]

    def _plan_uninstall(self, plan: Plan) -> list[str]:
        hooks, config = self._files(plan)
        ours = list(commands.our_hooks(hooks))
        others_move = any(at + 1 < len(hooks.items(("hooks", event))) for event, at, _ in ours)
        for place in ours:
            config.remove(_approval_path(hooks, *place))
        commands.set_hooks(hooks, {})
        commands.remove_server(config, _SERVER_PATH, _SERVER_OPTIONS)
        return ["Codex will ask you again to approve the hooks that came after ours."] if others_move else []

    def _obstacle(self, plan: Plan) -> str:
        hooks, config = self._files(plan)
        return commands.why_hooks_are_broken(hooks, self.name, _EVENTS) or _why_off(hooks, config)


def _provider_id(transcript: Path) -> str:
    """A resumed session may have changed its provider, so the latest settings come before the header."""
    applied = next(last_records(str(transcript), '"thread_settings_applied"'), {})
    latest = string(applied, "payload", "thread_settings", "model_provider_id")
    return latest or string(first_record(transcript), "payload", "model_provider")


def _has_failed(file: str, call_id: str) -> bool:
    """Only the transcript has a command's exit code."""
    with suppress(OSError):
        for record in last_records(file, '"CommandExecution"'):
            if string(record, "payload", "item", "id") == call_id:
                return bool(field(record, "payload", "item", "exit_code"))
    return False


def _approval_path(hooks: ConfigFile, event: str, at: int, place: int) -> tuple[str, ...]:
    """Where in config.toml Codex keeps the user's approval of a hook. We never write one."""
    folder = hooks.path.parent.resolve() if os.environ.get("CODEX_HOME") else hooks.path.parent
    return "hooks", "state", f"{folder / hooks.path.name}:{_in_snake_case(event)}:{at}:{place}"


def _in_snake_case(event: str) -> str:
    return re.sub(r"\B(?=[A-Z])", "_", event).lower()


def _is_approved(hooks: ConfigFile, config: ConfigFile, event: str, at: int, place: int) -> bool:
    """An approval is a hash of the hook, so an edit voids it."""
    group = hooks.get(("hooks", event, at))
    identity = {"event_name": _in_snake_case(event), "hooks": [{"async": False} | group["hooks"][place]]}
    if matcher := string(group, "matcher"):
        identity["matcher"] = matcher
    text = json.dumps(identity, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    expected = f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"
    state = config.get(_approval_path(hooks, event, at, place))
    return string(state, "trusted_hash") == expected and field(state, "enabled") is not False


def _why_off(hooks: ConfigFile, config: ConfigFile) -> str:
    if config.get(("features", "hooks")) is False:
        return f"Take `hooks = false` out of {config.path}."
    if unread := commands.why_unread(hooks, Codex.title, allows_bom=False):
        return unread
    approved = all(_is_approved(hooks, config, *place) for place in commands.our_hooks(hooks))
    return "" if approved else _APPROVE
