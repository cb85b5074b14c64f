"""ONNX Runtime, which runs the local model: whether it is installed, and how it is kept from phoning home.

It has no build for some Pythons and systems. pi-memory installs without it there, and recalls by words.
"""

import os
import sys
from importlib.util import find_spec
from typing import Any

from pi_memory._errors import PiMemoryError, describe

_PACKAGES = ("onnxruntime", "onnx")
_CURE = (
    "It needs Python 3.11 to 3.14 (3.13 at most on an Intel Mac or before macOS 14), and has no build for "
    "musl. Install such a Python and run `pi-memory install` (after pip: install pi-memory into that "
    "Python), or set PI_MEMORY_EMBEDDER to ollama, openai or hash."
)


def runtime_problem() -> str | None:
    """What to tell the user if the runtime is not installed; None if it is. Imports nothing."""
    if all(map(find_spec, _PACKAGES)):
        return None
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    return f"ONNX Runtime is not installed for this {python}, so recall goes by words alone. {_CURE}"


def import_runtime() -> Any:
    """The `onnxruntime` module, with its telemetry off. Raises PiMemoryError if it cannot be loaded.

    Import it in no other way: unless told otherwise before the import, it writes a device id into the
    user's cache folder and uploads events.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        broken = f"ONNX Runtime does not load ({describe(error)[:200]}), so recall goes by words alone."
        raise PiMemoryError(runtime_problem() or f"{broken} {_CURE}") from None
    onnxruntime.disable_telemetry_events()  # older builds for Windows do not read the variable
    return onnxruntime
