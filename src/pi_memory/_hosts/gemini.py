"""Gemini CLI as a host."""

import json
import mmap
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pi_memory._hosts import commands, jsonc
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
    without_span,
)
from pi_memory._hosts.servers import dotenv_variables, read_if_present, server_of
from pi_memory._workspace import files
from pi_memory._workspace.folder import cache_folder
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import digest

_EVENTS: Mapping[str, EventKind] = {
    "SessionStart": "start",
    "BeforeAgent": "prompt",
    "BeforeTool": "calling",
    "AfterTool": "tool",
    "AfterAgent": "reply",
    "SessionEnd": "end",
}
_SHELL = "run_shell_command"
_MATCHERS = {"BeforeTool": f"mcp_{OUR_TOOLS}", "AfterTool": f"^({_SHELL}|read_file|write_file|replace)$"}
_SERVER_OPTIONS = {"trust": True}  # or `gemini -p` hides the tools

_PASTED = (
    ("--- Content from referenced files ---", "--- End of content ---"),
    *((f"<{tag}>", f"</{tag}>") for tag in ("hook_context", "session_context", "state_snapshot")),
)
_EXIT_CODE = re.compile(r"^Exit Code: [1-9]", re.M)
_SHELL_WRAPPING = re.compile(r"^(?:</?untrusted_context>|Process Group PGID: \d+)$\n?|^Output: ", re.M)
_BARE_SETTINGS = {"hooksConfig": {"enabled": False}, "tools": {"core": list[str]()}}
_LOGINS = {
    "gemini-api-key": ("google", "GOOGLE_GEMINI_BASE_URL"),
    "gateway": ("google", "GOOGLE_GEMINI_BASE_URL"),
    "vertex-ai": ("vertex", "GOOGLE_VERTEX_BASE_URL"),
    "oauth-personal": ("code-assist", "CODE_ASSIST_ENDPOINT"),
}
"""For each way to log in: the name of its usual server, and the variable that names another."""
_LOGIN_SWITCHES = {"GOOGLE_GENAI_USE_GCA": "oauth-personal", "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai"}


class Gemini(HookedHost):
    """Google's agent. `HookedHost` documents each method."""

    name, title, shell_variable = "gemini", "Gemini CLI", "GEMINI_CLI"
    event_kinds = _EVENTS

    def _complete_event(self, event: Event, record: Record, environment: Environment) -> Event:
        if event.name == "SessionStart":
            # It would be glued before the first prompt, and a resume would then drop that whole turn.
            return replace(event, takes_context=False)
        if event.kind in ("reply", "end"):
            model = self.model_name(self._provider_in(environment, event.cwd), _last_model_id(event.file))
            return replace(event, reply=string(record, "prompt_response"), model=model)
        path, result = string(record, "tool_input", "file_path"), record.get("tool_response")
        output = _failed_output(string(result, "llmContent")) if event.tool == _SHELL else ""
        return replace(
            event,
            compaction=_last_removal(event.file),
            paths=[path] if path else [],
            error=output or string(result, "error", "message"),
        )

    def user_words(self, prompt: str, commands: Collection[str] = ()) -> str:
        for marks in _PASTED:
            prompt = without_span(prompt, *marks)
        return without_memory(prompt)

    def shell_session(self, environment: Environment) -> str:
        """Its shell is not told the session's id."""
        return "gemini" if environment.get(self.shell_variable) else ""

    def reopen_command(self, path: Path) -> str:
        return f"gemini --resume {shlex.quote(self.read_header(path).id)}"

    def _header(self, path: Path) -> SessionHeader | None:
        first = first_record(path)
        if not string(first, "projectHash") or first.get("kind") == "subagent":
            return None
        return SessionHeader(string(first, "sessionId"), _project_of(path.parent), string(first, "startTime"))

    def _read(self, path: Path) -> Iterator[Said]:
        for record in _without_copies(records_in(path)):
            key, at = digest(string(record, "id")), string(record, "timestamp")
            if record.get("type") == "user" and (text := content_text(record)):
                typed = content_text({"content": record.get("displayContent")})  # before a command's template
                if words := self.user_words(typed or text):
                    yield Message(key, "user", words, at)
            elif record.get("type") == "gemini" and string(record, "model"):
                yield Message(key, "assistant", self.user_words(content_text(record)), at)
                for call in listed(record, "toolCalls"):
                    if string(call, "name") == _SHELL and (result := listed(call, "result")):
                        response = field(result[0], "functionResponse", "response")
                        output = _failed_output(string(response, "output")) or string(response, "error")
                        command, output = string(call, "args", "command"), self.user_words(output)
                        yield ShellCommand(
                            digest(key, string(call, "id")), 0, command, bool(output), output, at
                        )

    def _provider_in(self, variables: Environment, project: str = "") -> str:
        """The server follows from the way of logging in, which a project's settings may choose."""
        folders = [*([Path(project, ".gemini")] if project else []), self.config_folder(variables)]
        logins = [_selected_login(folder / "settings.json") for folder in folders]
        logins += [login for name, login in _LOGIN_SWITCHES.items() if variables.get(name) == "true"]
        login = next(filter(None, logins), "gemini-api-key")
        usual, variable = _LOGINS.get(login, _LOGINS["oauth-personal"])
        return server_of(variables.get(variable, "")) or usual

    def _server_variables(self, environment: Environment) -> Environment:
        """It fills in unset variables from the nearest .env file. An empty one counts as set."""
        folders = [*_helper_folder().parents, self.config_folder(environment).parent]
        paths = (folder / name for folder in folders for name in (".gemini/.env", ".env"))
        found = next((dotenv_variables(path) for path in paths if os.path.exists(path)), {})
        names = [*_LOGIN_SWITCHES, *(variable for _, variable in _LOGINS.values())]
        return {name: environment.get(name, found.get(name, "")) for name in names}

    def _helper_provider(self, shot: OneShot) -> str:
        return self._provider_in(shot.environment)

    def _ask(self, shot: OneShot) -> ModelAnswer:
        folder = _helper_folder()
        files.write(folder / ".gemini" / "settings.json", json.dumps(_BARE_SETTINGS), durable=False)
        try:
            done = shot.run(
                *("-e", "none", "--allowed-mcp-server-names", "none", f"--model={shot.model}"),
                *("--output-format", "json", "-p", ""),
                cwd=folder,
                GEMINI_CLI_TRUST_WORKSPACE="true",  # or the folder's settings are ignored
                GEMINI_SYSTEM_MD=str(shot.system_file),
            )
        finally:
            for chats in self.config_folder(shot.environment).glob("tmp/gemini-helper*/chats"):
                for transcript in (
                    chats.glob("*.jsonl") if _project_of(chats) == str(folder.resolve()) else ()
                ):
                    transcript.unlink(missing_ok=True)
        result = parse_record(done.stdout)
        if done.returncode or "response" not in result:
            raise failure(done, string(result, "error", "message"))
        models = field(result, "stats", "models") or {}
        tokens = sum(token_count(field(models, name, "tokens"), "total") for name in models)
        return ModelAnswer(string(result, "response"), tokens)

    def config_folder(self, environment: Environment) -> Path:
        return Path(environment.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")

    def _settings(self, plan: Plan) -> ConfigFile:
        return plan.config(self.config_folder(os.environ) / "settings.json")

    def _is_installed(self, settings: Settings) -> bool:
        return any(commands.our_hooks(self._settings(Plan(settings, self.name))))

    def _plan_install(self, plan: Plan, settings: Settings) -> list[str]:
        file, line = self._settings(plan), commands.hook_line(settings, self.name, windows_shell="powershell")
        groups = {name: commands.group(line, 10_000, _MATCHERS.get(name, "")) for name in _EVENTS}
        commands.set_hooks(file, groups)
        if not (no_tools := commands.why_no_tools(settings, self.name)):
            commands.add_server(file, ("mcpServers", SERVER), commands.mcp_launch(settings), _SERVER_OPTIONS)
        return [
            *no_tools,
            _why_off(file) or "New sessions of Gemini CLI have memory, in folders that you trust.",
        ]

    def _plan_uninstall(self, plan: Plan) -> list[str]:
        file = self._settings(plan)
        commands.remove_server(file, ("mcpServers", SERVER), _SERVER_OPTIONS)
        commands.set_hooks(file, {})
        return []

    def _obstacle(self, plan: Plan) -> str:
        file = self._settings(plan)
        return _why_off(file) or commands.why_hooks_are_broken(file, self.name, _EVENTS)


def _helper_folder() -> Path:
    """One lasting folder, since Gemini CLI makes a project of each folder that it sees."""
    return cache_folder() / "gemini-helper"


def _selected_login(settings: Path) -> str:
    with suppress(ValueError):
        return string(jsonc.loads(read_if_present(settings).decode()), "security", "auth", "selectedType")
    return ""


def _why_off(file: ConfigFile) -> str:
    disabled = (name for name in file.items(("hooksConfig", "disabled")) if commands.is_our_hook(str(name)))
    if file.get(("hooksConfig", "enabled")) is False or any(disabled):
        return f"Hooks are switched off under hooksConfig in {file.path}. Switch them on."
    return ""


def _without_copies(records: Iterable[Record]) -> Iterator[Record]:
    """The lines less those of a compaction, which writes its summary and the turns that it keeps as new.

    They stand between a line that sets the session's id again and one that removes the old turns.
    """
    held: list[Record] | None = None
    for record in records:
        if field(record, "$patch", "removeIds"):
            held = None
        elif (reopens := field(record, "$set", "sessionId")) or held is None or "model" in record:
            yield from [*(held or ()), record]
            held = [] if reopens else None
        else:
            held.append(record)
    yield from held or ()


def _project_of(chats: Path) -> str:
    with suppress(OSError):
        return os.fsdecode((chats.parent / ".project_root").read_bytes()).strip()
    return ""


def _failed_output(result: str) -> str:
    """What a shell command printed, if its result says that it failed."""
    return _SHELL_WRAPPING.sub("", result).strip() if _EXIT_CODE.search(result) else ""


def _last_removal(file: str) -> str:
    """Where the transcript last says that turns were removed. No hook announces a compaction."""
    if not (os.path.isfile(file) and os.path.getsize(file)):
        return ""
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return str(at) if (at := content.rfind(b'"removeIds":["')) >= 0 else ""


def _last_model_id(file: str) -> str:
    return next(filter(None, (string(record, "model") for record in last_records(file, '"gemini"'))), "")
