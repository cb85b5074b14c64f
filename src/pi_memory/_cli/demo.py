"""`pi-memory demo`: a few facts in a scratch folder, and what a real sidecar makes of some prompts."""

import dataclasses
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from pi_memory._cli import sample
from pi_memory._cli.base import Invocation
from pi_memory._cli.viewer import serve_viewer
from pi_memory._embedding import fetch_model
from pi_memory._entries.model import Actor
from pi_memory._errors import PiMemoryError
from pi_memory._memory import Memory
from pi_memory._services import open_here
from pi_memory._sidecar.client import SidecarClient

_FACTS = {
    "Preferences": ["Use pnpm to install packages, never npm or yarn", "提交信息一律用英文写，不超过一行"],
    "Conventions": ["Database migrations must be reversible: every up needs a down"],
    "Findings": [
        "Staging deploys fail unless the VPN is connected first",
        "测试环境的 Redis 每晚两点清空，不要往里面放长期数据",
    ],
}
_PROMPTS = [
    "I can't push a release to staging, the connection times out",
    "write a schema change that adds an email column to the database",
    "为什么测试环境的缓存第二天就没了？",
    "how long should sourdough rise before baking?",
]


def show_demo() -> None:
    """Save some facts in a scratch folder, and print what each of some prompts would be given."""
    with _scratch_folder() as scratch:
        click.echo("Saved in a scratch folder:")
        with Memory(cwd=scratch) as memory:
            for section, texts in _FACTS.items():
                for entry in memory.remember_many(texts, section=section):
                    click.echo(f"  [{section}] {entry.text}")
        _prompt(scratch)
    click.echo("\nTo use it in Pi: `pi install` this folder, or run `pi-memory install`.")


def show_viewer(run: Invocation, port: int, *, open_browser: bool) -> None:
    """Serve the viewer on sample data, which is deleted when it stops."""
    with _scratch_folder() as scratch:
        os.environ["PI_MEMORY_CAP_CHARS"] = str(sample.CAP_CHARS)
        services, caller = open_here(cwd=scratch)
        with closing(services):
            user = sample.fill(services, dataclasses.replace(caller, actor=Actor("user")), Path(scratch))
            run.progress("This is sample data, in a scratch folder. Your own memory is not touched.")
            serve_viewer(run, services, user, port, open_browser=open_browser)


@contextmanager
def _scratch_folder() -> Iterator[str]:
    """A temporary folder, at which this process's settings point from now on."""
    embedder = "local"
    try:
        fetch_model(progress=True)
    except PiMemoryError as error:
        embedder = "hash"
        click.echo(f"{error}\nThis demo runs lexically: it finds shared words, not paraphrases.\n")
    with tempfile.TemporaryDirectory(prefix="pi-memory-demo-") as scratch:
        for name in [name for name in os.environ if name.startswith("PI_")]:
            del os.environ[name]
        os.environ.update(
            PI_MEMORY_AGENT_DIR=str(Path(scratch, "memory")),
            PI_CODING_AGENT_DIR=scratch,
            PI_MEMORY_EMBEDDER=embedder,
            PI_MEMORY_HELPER_MODEL="off",
        )
        yield scratch


def _prompt(cwd: str) -> None:
    command = [sys.executable, "-P", "-m", "pi_memory", "serve", "--stdio"]
    with subprocess.Popen(command, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sidecar:
        assert sidecar.stdin and sidecar.stdout
        line = SidecarClient(sidecar.stdout, sidecar.stdin)
        line.ask("reindex")
        for number, prompt in enumerate(_PROMPTS):
            message = line.ask("preflight", session=f"demo-{number}", cwd=cwd, prompt=prompt)["message"]
            given = f":\n{textwrap.indent(message, '  ')}" if message else " nothing."
            click.echo(f"\nPrompt: {prompt}\nThe model is given{given}")
        sidecar.stdin.close()
