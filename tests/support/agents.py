"""Drive Claude Code, Codex, Gemini CLI and OpenCode in a sandbox's home, against a scripted model.

Each is the copy that scripts/test installed. It gets a clean environment and a dummy key, and its proxies
point at a closed loopback port.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from support import ROOT
from support.any_model import AnyModel
from support.harness import Reply, tool

KEY = "dummy-key"


def merge_json(path: Path, patch: dict) -> None:
    """Add `patch` to a JSON file: objects are merged, and lists extended."""

    def merged(old, new):
        if isinstance(old, dict) and isinstance(new, dict):
            return old | {key: merged(old.get(key), value) for key, value in new.items()}
        return old + new if isinstance(old, list) and isinstance(new, list) else new

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps(merged(json.loads(path.read_text()) if path.exists() else {}, patch), indent=1)
    )


class Agent:
    """One agent in the home and project of a `Sandbox`, whose pi-memory settings it shares.

    Each has `ask`, `follow_up` (the same conversation, in a new process), and the replies `shell`, `read`
    and `memory_tool`. Its shell runs without a question.
    """

    name: str
    model: str

    def __init__(self, box):
        programs = ROOT / ".tools" / self.name / "node_modules" / ".bin"
        self.program = programs / self.name
        assert self.program.exists(), f"{self.name} is missing: run scripts/test"
        self.box, self.home, self.project, self.llm = box, box.home, box.project, AnyModel()
        (scratch := self.home / "tmp").mkdir(0o700, exist_ok=True)
        self._closed_port = socket.socket()  # bound, so that nobody else gets it, and never listening
        self._closed_port.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{self._closed_port.getsockname()[1]}"
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy)
        proxies["no_proxy"] = "127.0.0.1,localhost"
        ours = ("PI_MEMORY_", "PYTHONPATH", "HF_HOME", "XDG_CACHE_HOME")
        folders = [programs, Path(shutil.which("node")).parent, Path(sys.executable).parent, os.defpath]
        self.env = {
            "PATH": os.pathsep.join(map(str, folders)),
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "TMPDIR": str(scratch),
            "XDG_RUNTIME_DIR": str(scratch),
            "DO_NOT_TRACK": "1",
            **proxies,
            **{key.upper(): value for key, value in proxies.items()},
            **{key: value for key, value in box.env.items() if key.startswith(ours)},
        }
        self._prepare()

    def run(self, *args, stdin: str = "", program=None) -> str:
        """Run the agent to its end, which must be a good one, and return what it printed."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command, env = [program or self.program, *map(str, args)], self.env | {"PWD": str(self.project)}
        with subprocess.Popen(
            command, cwd=self.project, env=env, encoding="utf-8", start_new_session=True, **pipes
        ) as process:
            try:
                out, err = process.communicate(stdin, 200)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)  # a launcher's child would live on
                raise
        assert process.returncode == 0, out + err
        return out

    def cli(self, *args):
        """Run pi-memory with this agent's variables, and return its JSON."""
        return json.loads(self.run("-m", "pi_memory", *args, "--json", program=sys.executable))

    def install(self) -> None:
        self.box.json("install", self.name)

    def close(self) -> None:
        self._closed_port.close()
        self.llm.close()


class RealClaudeCode(Agent):
    name, model = "claude", "sonnet"

    def _prepare(self) -> None:
        self.settings = self.home / ".claude" / "settings.json"
        merge_json(
            self.settings, {"model": self.model, "permissions": {"defaultMode": "default", "allow": ["Bash"]}}
        )
        self.env |= {
            "ANTHROPIC_BASE_URL": self.llm.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def ask(self, prompt: str, *flags):
        return self.run("-p", *flags, stdin=prompt)

    def follow_up(self, prompt: str, *flags):
        return self.ask(prompt, "--continue", *flags)

    def shell(self, command: str) -> Reply:
        return tool("Bash", command=command)

    def read(self, path: Path) -> Reply:
        return tool("Read", file_path=str(path))

    def memory_tool(self, name: str, /, **arguments) -> Reply:
        return tool(f"mcp__pi-memory__{name}", **arguments)


class RealCodex(Agent):
    name, model = "codex", "mock-1"

    def _prepare(self) -> None:
        self.settings = self.home / ".codex" / "config.toml"
        self.settings.parent.mkdir()
        self.settings.write_text(
            f'model = "{self.model}"\nmodel_provider = "mock"\ncheck_for_update_on_startup = false\n'
            'sandbox_mode = "danger-full-access"\n'  # its own sandbox cannot start inside a container
            "[analytics]\nenabled = false\n[feedback]\nenabled = false\n"
            "[features]\ndaemon_auto_start = false\ndaemon_updates = false\n"
            "unbounded_connection_retries = false\n"
            f'[model_providers.mock]\nname = "mock"\nbase_url = "{self.llm.url}/v1"\n'
            'env_key = "MOCK_API_KEY"\nwire_api = "responses"\n'
            "request_max_retries = 0\nstream_max_retries = 0\n"
            '[mcp_servers."a.dotted-name"]\ncommand = "false"\nenabled = false\n'
        )
        self.env["MOCK_API_KEY"] = KEY

    def ask(self, prompt: str, *flags):
        return self.run("exec", *flags, "-", stdin=prompt)

    def follow_up(self, prompt: str, *flags):
        return self.run("exec", *flags, "resume", "--last", "-", stdin=prompt)

    def shell(self, command: str) -> Reply:
        return tool("exec_command", cmd=command, login=False)

    def hooks(self) -> list[dict]:
        """Codex's own list of the hooks that it sees, each with `key`, `currentHash` and `trustStatus`."""
        calls = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "harness", "version": "0"}}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.project)]}},
        ]
        with subprocess.Popen(
            [self.program, "app-server"],
            cwd=self.project,
            env=self.env,
            encoding="utf-8",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as server:
            deadline = threading.Timer(60, server.terminate)
            deadline.start()
            try:
                server.stdin.write("".join(json.dumps(call) + "\n" for call in calls))
                server.stdin.flush()
                reply = next(r for r in map(json.loads, server.stdout) if r.get("id") == 2)
            finally:
                deadline.cancel()
        return reply["result"]["data"][0]["hooks"]

    def read(self, path: Path) -> Reply:
        return self.shell(f"cat {path}")

    def memory_tool(self, name: str, /, **arguments) -> Reply:
        return tool(f"mcp__pi_memory.{name}", **arguments)

    def install(self) -> None:
        super().install()
        self.approve_hooks()

    def approve_hooks(self) -> None:
        """Stand in for the user, who approves each new hook in /hooks."""
        with self.settings.open("a") as file:
            for hook in self.hooks():
                file.write(
                    f'\n[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'
                )


class RealGemini(Agent):
    name, model = "gemini", "gemini-2.5-flash"

    def _prepare(self) -> None:
        self.settings = self.home / ".gemini" / "settings.json"
        merge_json(
            self.settings,
            {
                "model": {"name": self.model},  # "auto" would ask a router model first
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
                "privacy": {"usageStatisticsEnabled": False},
                "telemetry": {"enabled": False},
                "skills": {"enabled": False},  # its system prompt lists them in an order that varies by run
            },
        )
        policy = self.home / ".gemini" / "policies" / "shell.toml"
        policy.parent.mkdir()
        policy.write_text('[[rule]]\ntoolName = "run_shell_command"\ndecision = "allow"\npriority = 100\n')
        merge_json(self.home / ".gemini" / "trustedFolders.json", {str(self.project): "TRUST_FOLDER"})
        self.env |= {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": self.llm.url}

    def ask(self, prompt: str, *flags):
        return self.run(*flags, f"--prompt={prompt}")

    def follow_up(self, prompt: str, *flags):
        return self.ask(prompt, "--resume", "latest", *flags)

    def shell(self, command: str) -> Reply:
        return tool("run_shell_command", command=command)

    def read(self, path: Path) -> Reply:
        return tool("read_file", file_path=str(path))

    def memory_tool(self, name: str, /, **arguments) -> Reply:
        return tool(f"mcp_pi-memory_{name}", **arguments)


class RealOpenCode(Agent):
    name, model = "opencode", "mock-1"

    def _prepare(self) -> None:
        self.settings = self.home / ".config" / "opencode" / "opencode.json"
        provider = {
            "npm": "@ai-sdk/openai-compatible",  # built in: nothing is fetched
            "options": {"baseURL": f"{self.llm.url}/v1", "apiKey": KEY},
            "models": {self.model: {"limit": {"context": 128000, "output": 4096}}},
        }
        merge_json(
            self.settings,
            {
                "provider": {"mock": provider},
                "enabled_providers": ["mock"],
                "model": f"mock/{self.model}",
                "autoupdate": False,
                "share": "disabled",
            },
        )
        for switch in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
            self.env[f"OPENCODE_DISABLE_{switch}"] = "1"
        self.env["npm_config_offline"] = "true"  # it tries to install its plugin SDK at each start

    def ask(self, prompt: str, *flags):
        return self.run("run", *flags, stdin=prompt)

    def follow_up(self, prompt: str, *flags):
        return self.ask(prompt, "--continue", *flags)

    def shell(self, command: str) -> Reply:
        return tool("bash", command=command, description="Run a command")

    def read(self, path: Path) -> Reply:
        return tool("read", filePath=str(path))

    def memory_tool(self, name: str, /, **arguments) -> Reply:
        return tool(f"pi-memory_{name}", **arguments)


AGENTS = {agent.name: agent for agent in (RealClaudeCode, RealCodex, RealGemini, RealOpenCode)}
