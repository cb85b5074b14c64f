"""Have Pi load pi-memory, take it out again however it was put in, and find the extensions it replaces."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Any

from pi_memory._errors import PiMemoryError
from pi_memory._hosts import one_shot
from pi_memory._workspace import files, installation
from pi_memory._workspace.settings import Settings

# An extension that throws while loading keeps Pi from starting, and this file may outlive the package.
_LOADER = Template(f"""// {installation.WRITTEN_BY_INSTALL}; `pi-memory uninstall` removes it.
export default async function (pi) {{
  const extension = await import($extension).catch(() => undefined);
  if (extension) return extension.default(pi, $python);
  pi.on("session_start", (_, ctx) => ctx.ui.notify($missing, "warning"));
}}
""")
_REPLACED_EXTENSIONS = re.compile(r"@?chendpoc/pi-memory|pi-topic-memory")
_REMOVE_SECONDS = 120


def install(settings: Settings, *, dry_run: bool) -> str:
    """Write a loader into Pi's extensions folder, and say so. Raises PiMemoryError if its name is taken."""
    loader = _loader_path(settings)
    if loader.exists() and not installation.is_ours(loader):
        raise PiMemoryError(f"{loader} is another extension's. Move it away, and install again.")
    missing = f"pi-memory has moved or gone. Run `pi-memory install` again, or delete {loader}."
    text = _LOADER.substitute(
        extension=json.dumps(str(installation.EXTENSION / "index.ts")),
        python="undefined" if installation.launcher() else json.dumps(sys.executable),
        missing=json.dumps(missing),
    )
    if dry_run:
        return f"Would write {loader}."
    files.write(loader, text)
    return f"Registered with Pi: {loader}. In a running Pi, /reload."


def uninstall(settings: Settings, cwd: Path, *, dry_run: bool) -> list[str]:
    """Remove our loader and what `pi install` added. Returns a line on each, and on any copy that is left.

    What the user listed by hand, or in the settings of the project at `cwd`, is named and not edited.
    """
    said, own, project = [], settings.pi_dir, cwd / ".pi"
    if installation.is_ours(loader := _loader_path(settings)):
        if not dry_run:
            loader.unlink()
        said.append(f"{'Would remove' if dry_run else 'Removed'} {loader}")
    for source in _our_sources(own, "packages"):
        said.append(
            f"Would remove {source} from Pi's packages" if dry_run else _remove_package(settings, source)
        )
    for source in _our_sources(project, "packages"):
        said.append(f"Pi still loads it in this project. Run `pi remove -l {shlex.quote(source)}`.")
    for folder in (own, project):
        for path in _our_sources(folder, "extensions"):
            said.append(f"Pi still loads it. Take {path} out of {folder / 'settings.json'}.")
    return said


def is_installed(settings: Settings) -> bool:
    """Whether Pi loads a copy of pi-memory in every project."""
    listed = (_our_sources(settings.pi_dir, key) for key in ("packages", "extensions"))
    return installation.is_ours(_loader_path(settings)) or any(listed)


def conflicts(settings: Settings) -> list[str]:
    """A notice, with its cure, for each of the two original extensions that Pi still loads."""
    folder, is_replaced = settings.pi_dir, _REPLACED_EXTENSIONS.search
    cures = [f"run `pi remove {source}`" for source in filter(is_replaced, _sources(folder, "packages"))]
    for path in filter(is_replaced, _sources(folder, "extensions")):
        cures.append(f"take {path} out of Pi's settings.json")
    cures += [f"delete {path}" for path in sorted(folder.glob("extensions/pi-topic-memory*"))]
    return [f"An extension that this one replaces is still installed: {cure}." for cure in cures]


def _loader_path(settings: Settings) -> Path:
    return settings.pi_dir / "extensions" / "pi-memory.ts"


def _sources(folder: Path, key: str) -> list[str]:
    """What the settings.json in `folder` has Pi load under `key`: "packages" or "extensions"."""
    listed = files.read_state(folder / "settings.json", dict[str, Any], {}).get(key)
    items = listed if isinstance(listed, list) else []
    sources = [item.get("source") if isinstance(item, dict) else item for item in items]
    return [source for source in sources if isinstance(source, str) and source[:1] not in "-!"]


def _our_sources(folder: Path, key: str) -> list[str]:
    """Those of `_sources` that are a copy of pi-memory: by a local path, or by a git URL that Pi cloned."""
    # Pi keeps a clone in git/HOST/PATH, where PATH is the repository's.
    clones = [found for depth in range(2, 6) for found in folder.glob(f"git/{'*/' * depth}src/pi_memory")]
    repositories = ["/".join(clone.relative_to(folder).parts[2:-2]) for clone in clones]
    ours = []
    for source in _sources(folder, key):
        local = Path(os.path.realpath(folder / os.path.expanduser(source.removeprefix("+"))))
        is_local = (local / "src" / "pi_memory").is_dir() or "/pi_memory/extension" in local.as_posix()
        is_cloned = not local.exists() and any(
            re.search(rf"[:/]{re.escape(path)}(\.git)?/?([@#]|$)", source) for path in repositories
        )
        if is_local or is_cloned:
            ours.append(source)
    return ours


def _remove_package(settings: Settings, source: str) -> str:
    """Run `pi remove`, which locks Pi's settings and deletes a clone of its own. Says how that went."""
    local = settings.pi_dir / os.path.expanduser(source)
    # Pi stores a path relative to its settings, and reads an argument relative to the working folder.
    argument = os.path.abspath(local) if local.exists() else source
    if program := one_shot.find_program("pi", os.environ):
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [program, "remove", argument],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_REMOVE_SECONDS,
            )
    if source in _sources(settings.pi_dir, "packages"):
        return f"Pi still loads it, since `pi remove {shlex.quote(argument)}` failed. Run that yourself."
    return f"Removed {argument} from Pi's packages"
