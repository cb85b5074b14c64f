"""OpenCode as a host. Its events come from extension/opencode.js, in the form of the other agents' hooks.

Its sessions are rows of one database, and all else here goes by a session's file. So each session gets a
small file that only points to its rows, and that is written again at each turn.
"""

import json
import os
import re
import shlex
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from string import Template
from typing import Any

from pi_memory._errors import HelperError, PiMemoryError
from pi_memory._hosts import commands, jsonc
from pi_memory._hosts.base import Message, ModelAnswer, ModelCall, SessionHeader, ShellCommand
from pi_memory._hosts.config import Plan
from pi_memory._hosts.hooked import (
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
from pi_memory._hosts.records import Record, field, first_record, parse_record, string, without_memory
from pi_memory._hosts.servers import UNKNOWN, server_of, without_server
from pi_memory._workspace import files, installation, windows
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import digest

_EVENTS: Mapping[str, EventKind] = {
    "start": "start",
    "compacted": "compacted",
    "prompt": "prompt",
    "calling": "calling",
    "tool": "tool",
    "reply": "reply",
    "end": "end",
    "deleted": "end",
}
_SESSION_ID = re.compile(r"[\w-]{1,100}")
# A plugin that throws fails the turn, and this file may outlive the package.
_LOADER = Template(f"""// {installation.WRITTEN_BY_INSTALL}; `pi-memory uninstall opencode` removes it.
const setup = $setup;
export const PiMemory = async (input) =>
  (await import(setup.plugin).catch(() => undefined))?.attach(input, setup) ?? {{}};
""")
_PARTS = (
    "SELECT m.id, m.time_created, m.data, p.data FROM message m JOIN part p ON p.message_id = m.id "
    "WHERE m.session_id = ? ORDER BY m.time_created, m.id, p.id"
)
_LATEST_MESSAGES = "SELECT data FROM message WHERE session_id = ? ORDER BY time_created DESC LIMIT 20"
_HELPER = "pi-memory-helper"
_OFFLINE = (
    "With any plugin, OpenCode waits for npm when it starts. Without a network that can take two minutes: "
    "set npm_config_offline=true there."
)
_ADDRESS_OPTIONS = ("baseURL", "endpoint", "enterpriseUrl", "resourceName")


class OpenCode(HookedHost):
    """The OpenCode agent. `HookedHost` documents each method."""

    name, title, shell_variable = "opencode", "OpenCode", "OPENCODE_SESSION_ID"
    event_kinds, sends_cap_with_each_request = _EVENTS, True

    def _complete_event(self, event: Event, record: Record, environment: Environment) -> Event:
        path, pointer = string(record, "tool_input", "filePath"), ""
        if _SESSION_ID.fullmatch(event.session):
            pointer = str(_data_folder(environment) / SERVER / f"{event.session}.json")
        provider, model = string(record, "provider"), string(record, "model")
        server = _server_in(record.get("providers"), provider, model, environment)
        return replace(
            event,
            file=pointer,
            model=self.model_name(f"{provider}@{server}", model),
            paths=[path] if path else [],
            error=string(record, "error"),
        )

    def format_reply(self, event: Event, context: str, notice: str, cap: str) -> Record:
        return {"context": context, "notice": notice, "cap": cap}

    def note_turn(self, event: Event, environment: Environment) -> None:
        if event.file and event.name == "deleted":
            Path(event.file).unlink(missing_ok=True)
        elif event.file:
            database = _data_folder(environment) / (environment.get("OPENCODE_DB") or "opencode.db")
            pointer = {"opencodeSession": event.session, "database": str(database)}
            files.write(Path(event.file), json.dumps(pointer) + "\n", durable=False)

    def shell_session(self, environment: Environment) -> str:
        """The plugin sets the session's id. OpenCode itself only says that the shell is its own."""
        return super().shell_session(environment) or ("opencode" if environment.get("OPENCODE_PID") else "")

    def reopen_command(self, path: Path) -> str:
        return f"opencode --session {shlex.quote(self.read_header(path).id)}"

    def _header(self, path: Path) -> SessionHeader | None:
        for id_, folder, created in _rows(
            path, "SELECT id, directory, time_created FROM session WHERE id = ?"
        ):
            return SessionHeader(id_, folder, _iso_time(created))
        return None

    def _read(self, path: Path) -> Iterator[Said]:
        for (_, created, data), rows in groupby(_rows(path, _PARTS), lambda row: row[:3]):
            info, texts, ran = parse_record(data.encode()), [], []
            if info.get("summary") is True:
                continue
            at = _iso_time(field(info, "time", "created") or created)
            model = self._model_of(info)
            for *_, part_data in rows:
                part = parse_record(part_data.encode())
                if part.get("type") == "text" and not (part.get("synthetic") or part.get("ignored")):
                    texts.append(string(part, "text"))
                elif part.get("tool") == "bash" and string(part, "state", "status") == "completed":
                    failed = bool(field(part, "state", "metadata", "exit"))
                    output = without_memory(string(part, "state", "output")) if failed else ""
                    command = string(part, "state", "input", "command")
                    ran.append(
                        ShellCommand(
                            digest(at, string(part, "callID")), 0, command, failed, output, at, model
                        )
                    )
            if text := without_memory("\n".join(texts)):
                # A fork gives each message a new id, and keeps its time.
                yield Message(digest(at, text), string(info, "role"), text, at)
            yield from ran

    def _last_model(self, path: Path) -> str:
        infos = (parse_record(data.encode()) for (data,) in _rows(path, _LATEST_MESSAGES))
        return next(filter(None, map(self._model_of, infos)), "")

    def _model_of(self, info: Record) -> str:
        """The database does not say which server a message went to."""
        return self.model_name(f"{string(info, 'providerID')}@{UNKNOWN}", string(info, "modelID"))

    def _helper_provider(self, shot: OneShot) -> str:
        """OpenCode is asked, since it merges its configuration from many places."""
        if (name := without_server(shot.provider)) == shot.provider:
            return name
        unprompted = replace(shot, call=ModelCall(shot.call.model, "", "", timeout_ms=shot.call.timeout_ms))
        done = unprompted.run("debug", "config", "--pure", OPENCODE_DB=str(shot.folder / "helper.db"))
        if not (config := parse_record(done.stdout)):
            raise HelperError("its server is not known, so nothing was sent. Mend `opencode debug config`.")
        return f"{name}@{_server_in(config.get('provider', {}), name, shot.model, shot.environment)}"

    def _ask(self, shot: OneShot) -> ModelAnswer:
        config = parse_record(shot.environment.get("OPENCODE_CONFIG_CONTENT", "").encode())
        prompt = f"{{file:{shot.system_file}}}"
        config["agent"] = {_HELPER: {"mode": "primary", "prompt": prompt, "permission": {"*": "deny"}}}
        config["mcp"] = {name: {"enabled": False} for name in self._servers(shot.environment)}
        done = shot.run(
            *("run", "--pure", "--title", SERVER, "--agent", _HELPER, "--format", "json"),
            "--model=" + "/".join(filter(None, (without_server(shot.provider), shot.model))),
            OPENCODE_CONFIG_CONTENT=json.dumps(config | {"share": "disabled", "snapshot": False}),
            OPENCODE_DB=str(shot.folder / "helper.db"),  # so that it leaves no session in the user's list
        )
        events = [parse_record(line) for line in done.stdout.split(b"\n")]
        by_type = {string(event, "type"): event for event in events}
        if "step_finish" not in by_type or "error" in by_type:
            raise failure(done, string(by_type, "error", "error", "data", "message"))
        text = "".join(string(event, "part", "text") for event in events if event.get("type") == "text")
        end = field(by_type, "step_finish", "part")
        reason = string(end, "reason")
        return ModelAnswer(text, token_count(field(end, "tokens"), "total"), reason != "stop", reason)

    def _servers(self, environment: Environment) -> Iterator[str]:
        """The names of the user's MCP servers."""
        for path in self.config_folder(environment).glob("opencode.json*"):
            with suppress(ValueError, PiMemoryError):  # OpenCode reports that itself
                yield from field(jsonc.loads(files.read_text(path)), "mcp") or ()

    def config_folder(self, environment: Environment) -> Path:
        return Path(environment.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")

    def _loader_path(self) -> Path:
        return self.config_folder(os.environ) / "plugins" / "pi-memory.js"

    def _is_installed(self, settings: Settings) -> bool:
        return installation.is_ours(self._loader_path())

    def _plan_install(self, plan: Plan, settings: Settings) -> list[str]:
        no_tools = commands.why_no_tools(settings, self.name)
        plugin = str(installation.EXTENSION / "opencode.js")
        setup = {"plugin": plugin, "program": commands.program(settings), "tools": not no_tools}
        plan.own_file(self._loader_path(), _LOADER.substitute(setup=json.dumps(setup)))
        return [*no_tools, "OpenCode has memory from its next start.", _OFFLINE]

    def _plan_uninstall(self, plan: Plan) -> list[str]:
        plan.own_file(self._loader_path(), None)
        return []

    def _obstacle(self, plan: Plan) -> str:
        written = files.read_text(self._loader_path()).partition("const setup = ")[2].partition(";\n")[0]
        setup = parse_record(written.encode())
        for path in (string(setup, "plugin"), *setup.get("program", ())):
            if os.path.isabs(path) and not os.path.exists(path):
                return f"Its plugin needs {path}, which has gone. Run `pi-memory install opencode` again."
        return ""


def _server_in(providers: object, name: str, model: str, environment: Environment) -> str:
    """A model's server, given the `provider` key of the merged configuration."""
    if not isinstance(providers, dict):
        return UNKNOWN
    provider, prefix = providers.get(name), name.upper().replace("-", "_")
    sources = [field(provider, "models", model, "provider"), provider]
    addresses = [string(provider, "options", key) for key in _ADDRESS_OPTIONS]
    addresses += [string(source, "api") for source in sources]
    addresses += [environment.get(f"{prefix}_{key}", "") for key in ("BASE_URL", "RESOURCE_NAME")]
    named = server_of(*(Template(address).safe_substitute(environment) for address in addresses))
    # Without an address, the provider's package has one of its own.
    return named or server_of(*(string(source, "npm") for source in sources)) or "default"


def _data_folder(environment: Environment) -> Path:
    return Path(environment.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "opencode")


def _rows(pointer: Path, query: str) -> Iterator[Any]:
    """The rows of a query about the session that this file points to. Raises `OSError`."""
    record = first_record(pointer)
    session, path = string(record, "opencodeSession"), Path(string(record, "database"))
    if not (session and path.is_absolute()):
        return
    try:
        with closing(sqlite3.connect(f"{windows.sqlite_uri(path)}?mode=ro", uri=True)) as database:
            yield from database.execute(query, (session,))
    except sqlite3.Error as error:
        raise OSError(0, f"OpenCode's database cannot be read ({error})", str(path)) from None


def _iso_time(milliseconds: object) -> str:
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(milliseconds, int | float):
            return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")
    return ""
