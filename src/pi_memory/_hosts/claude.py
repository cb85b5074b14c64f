"""Claude Code as a host."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pi_memory._hosts import commands
from pi_memory._hosts.base import Message, ModelAnswer, SessionHeader, ShellCommand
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
from pi_memory._hosts.servers import read_if_present, server_of
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import digest

_EVENTS: Mapping[str, EventKind] = {
    "SessionStart": "start",
    "SubagentStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "calling",
    "PostToolUse": "tool",
    "PostToolUseFailure": "tool",
    "Stop": "reply",
    "SessionEnd": "end",
}
_SHELLS = ("Bash", "PowerShell")
_ACTING = "|".join([*_SHELLS, "Read", "Edit", "MultiEdit", "Write", "NotebookEdit"])
_MATCHERS = {"PreToolUse": f"mcp__{OUR_TOOLS}", "PostToolUse": _ACTING, "PostToolUseFailure": _ACTING}
_SERVER_PATH = ("mcpServers", SERVER)
_SERVER_OPTIONS = {"alwaysLoad": True}  # or the model gets the tools' names only
_ALLOWED = ("permissions", "allow"), f"mcp__{SERVER}"

_LEADING_COMMAND = re.compile(r"/[\w:-]+\s+(?=\S)")
_COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.S)
_NOT_TYPED = ("<task-notification>", "<local-command-", "<bash-", "[Request interrupted by user")
_PASTED_TAGS = ("system-reminder", "ide_selection", "ide_opened_file")
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "MANTLE", "GATEWAY")
_CLOUD_ADDRESS = re.compile(r"ANTHROPIC_\w+_(BASE_URL|RESOURCE)")
_CHOOSES_SERVER = re.compile(r"CLAUDE_CODE_USE_\w+|ANTHROPIC_\w*(BASE_URL|RESOURCE|UNIX_SOCKET)")
_HEADER_LINES = 200
_NO_MODEL = "<synthetic>"


class ClaudeCode(HookedHost):
    """Anthropic's agent. `HookedHost` documents each method."""

    name, title, shell_variable = "claude", "Claude Code", "CLAUDE_CODE_SESSION_ID"
    event_kinds, max_size = _EVENTS, 10_000

    def _complete_event(self, event: Event, record: Record, environment: Environment) -> Event:
        paths = (string(record, "tool_input", key) for key in ("file_path", "notebook_path"))
        model = ""
        if event.kind in ("reply", "end"):
            model = string(record, "model") or _last_model_id(event.file)
        return replace(
            event,
            # The event's own folder follows each `cd` of the model's.
            cwd=environment.get("CLAUDE_PROJECT_DIR") or event.cwd,
            ephemeral=environment.get("CLAUDE_CODE_STARTER_SAVES_NOTHING") == "1",
            is_watched=environment.get("CLAUDE_CODE_SESSION_ATTENDED") != "0",
            model=model and self.model_name(_provider_in(environment), model),
            paths=[os.path.join(event.cwd, path) for path in paths if path],
            error="" if record.get("is_interrupt") else string(record, "error"),
        )

    def user_words(self, prompt: str, commands: Collection[str] = ()) -> str:
        for tag in _PASTED_TAGS:
            head, *rest = prompt.split(f"<{tag}>")
            prompt = head + "".join(part.rpartition(f"</{tag}>")[2] for part in rest)
        if (prompt := without_memory(prompt)).startswith(_NOT_TYPED):
            return ""
        if prompt.startswith(("<command-name>", "<command-message>")):
            return found[1].strip() if (found := _COMMAND_ARGUMENTS.search(prompt)) else ""
        leading = _LEADING_COMMAND.match(prompt)
        return prompt[leading.end() :] if leading and not os.path.exists(leading[0].strip()) else prompt

    def reopen_command(self, path: Path) -> str:
        return f"claude --resume {shlex.quote(self.read_header(path).id)}"

    def _header(self, path: Path) -> SessionHeader | None:
        if not string(first_record(path), "type"):
            return None
        for record in islice(records_in(path), _HEADER_LINES):
            if string(record, "sessionId") and string(record, "cwd"):
                header = SessionHeader(*(string(record, key) for key in ("sessionId", "cwd", "timestamp")))
                return None if record.get("isSidechain") else header
        return None

    def _read(self, path: Path) -> Iterator[Said]:
        running: dict[str, str] = {}
        for record in records_in(path):
            role, message, at = string(record, "type"), record.get("message"), string(record, "timestamp")
            if any(map(record.get, ("isSidechain", "isMeta", "isCompactSummary", "isApiErrorMessage"))):
                continue
            key, blocks = digest(string(record, "uuid"), at), listed(message, "content")
            results = [block for block in blocks if string(block, "type") == "tool_result"]
            if role == "assistant" and string(message, "model") != _NO_MODEL:
                yield Message(key, role, without_memory(content_text(message)), at)
                for call in blocks:
                    if string(call, "name") in _SHELLS:
                        running[string(call, "id")] = string(call, "input", "command")
            elif role == "user" and not results and record.get("promptSource") != "system":
                yield Message(key, role, self.user_words(content_text(message)), at)
            elif string(record, "attachment", "commandMode") == "prompt":  # typed while the agent worked
                typed = content_text({"content": field(record, "attachment", "prompt")})
                yield Message(key, "user", self.user_words(typed), at)
            for result in results:
                if command := running.pop(call_id := string(result, "tool_use_id"), ""):
                    failed = result.get("is_error") is True
                    output = without_memory(content_text(result)) if failed else ""
                    yield ShellCommand(digest(key, call_id), 0, command, failed, output, at)

    def _server_variables(self, environment: Environment) -> Environment:
        """Its settings win over the variables that it is started with."""
        variables: dict[str, str] = {}
        for path in (_state_file(environment), self.config_folder(environment) / "settings.json"):
            if isinstance(found := parse_record(read_if_present(path)).get("env"), dict):
                variables |= {name: str(found[name]) for name in found if _CHOOSES_SERVER.fullmatch(name)}
        return variables

    def _helper_provider(self, shot: OneShot) -> str:
        return _provider_in(shot.environment)

    def _ask(self, shot: OneShot) -> ModelAnswer:
        done = shot.run(
            *("-p", "--safe-mode", "--no-session-persistence", "--tools", "", "--output-format", "json"),
            *(f"--model={shot.model}", "--system-prompt-file", str(shot.system_file)),
            CLAUDE_CODE_DISABLE_ATTACHMENTS="1",  # or an @path in the text would bring that file along
        )
        result = parse_record(done.stdout)
        if result.get("is_error") is not False:
            raise failure(done, string(result, "result"))
        counts = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
        reason, tokens = string(result, "stop_reason"), token_count(result.get("usage"), *counts)
        return ModelAnswer(string(result, "result"), tokens, reason in ("max_tokens", "refusal"), reason)

    def config_folder(self, environment: Environment) -> Path:
        return Path(environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")

    def _settings(self, plan: Plan) -> ConfigFile:
        return plan.config(self.config_folder(os.environ) / "settings.json")

    def _servers(self, plan: Plan) -> ConfigFile:
        return plan.config(_state_file(os.environ))

    def _is_installed(self, settings: Settings) -> bool:
        return any(commands.our_hooks(self._settings(Plan(settings, self.name))))

    def _plan_install(self, plan: Plan, settings: Settings) -> list[str]:
        file, line = self._settings(plan), commands.hook_line(settings, self.name, windows_shell="bash")
        commands.set_hooks(
            file, {name: commands.group(line, 10, _MATCHERS.get(name, "")) for name in _EVENTS}
        )
        if not (no_tools := commands.why_no_tools(settings, self.name)):
            servers = self._servers(plan)
            _note_users_rule(plan, file, servers)
            file.add_to_set(*_ALLOWED)
            commands.add_server(servers, _SERVER_PATH, commands.mcp_launch(settings), _SERVER_OPTIONS)
        return [*no_tools, self._why_off(file) or "New sessions of Claude Code have memory."]

    def _plan_uninstall(self, plan: Plan) -> list[str]:
        file, servers = self._settings(plan), self._servers(plan)
        _note_users_rule(plan, file, servers)
        file.remove_from_set(*_ALLOWED)
        commands.set_hooks(file, {})
        commands.remove_server(servers, _SERVER_PATH, _SERVER_OPTIONS)
        return []

    def _obstacle(self, plan: Plan) -> str:
        file = self._settings(plan)
        return self._why_off(file) or commands.why_hooks_are_broken(file, self.name, _EVENTS)

    def _why_off(self, file: ConfigFile) -> str:
        if file.get(("disableAllHooks",)):
            return f"Take disableAllHooks out of {file.path}."
        return commands.why_unread(file, self.title, allows_bom=True)


def _note_users_rule(plan: Plan, settings: ConfigFile, servers: ConfigFile) -> None:
    """Without notes, a rule that allows our tools is ours only if the server is."""
    path, rule = _ALLOWED
    if rule in settings.items(path) and not (
        plan.has_notes or commands.has_our_server(servers, _SERVER_PATH)
    ):
        settings.note_as_users((*path, rule))


def _state_file(environment: Environment) -> Path:
    return Path(environment.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")


def _provider_in(variables: Environment) -> str:
    """A hook's variables hold the outcome of all the session's settings, so they alone tell its server."""
    clouds = [
        cloud.lower()
        for cloud in _CLOUDS
        if variables.get(f"CLAUDE_CODE_USE_{cloud}", "").strip().lower() in ("1", "true", "yes", "on")
    ]
    names = ["ANTHROPIC_BASE_URL", "ANTHROPIC_UNIX_SOCKET"]
    if clouds:
        names += sorted(filter(_CLOUD_ADDRESS.fullmatch, variables))
    server = server_of(*(variables.get(name, "") for name in names))
    return "+".join(filter(None, [*clouds, server])) or "api.anthropic.com"


def _last_model_id(file: str) -> str:
    models = (string(record, "message", "model") for record in last_records(file, '"assistant"'))
    return next((model for model in models if model not in ("", _NO_MODEL)), "")
