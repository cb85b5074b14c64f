"""The local model's files: where they are, and how they get there."""

import zlib
from pathlib import Path

from pi_memory._errors import PiMemoryError, describe
from pi_memory._workspace import files
from pi_memory._workspace.folder import cache_folder

MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"
REVISION = "d0638e6c9b1f30388df3fd3187951b547c422883"
DIM = 384
_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_GRAPH_VERSION = 2
_HUB_SECONDS = 10


def model_folder() -> Path:
    """Where Hugging Face's cache keeps the pinned revision of the model."""
    # The hub's own look-up imports an HTTP client, which takes longer than loading the model.
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, "models--" + MODEL.replace("/", "--"), "snapshots", REVISION)


def model_missing() -> bool:
    """Whether any of the model's files has yet to be downloaded."""
    return not all((model_folder() / name).is_file() for name in _FILES)


def graph_path() -> Path:
    """Where the ONNX graph that we build from the weights is cached."""
    return cache_folder() / f"graph-{REVISION[:12]}-{_GRAPH_VERSION}.onnx"


def is_prepared() -> bool:
    """Whether the model is here and its graph is built and undamaged."""
    path = graph_path()
    if model_missing() or not path.is_file():
        return False
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**18):
            checksum = zlib.crc32(block, checksum)
    return checksum == files.read_state(path.with_suffix(".crc"), int, -1)


def fetch_model(progress: bool) -> None:
    """Download the model and build its graph, skipping what is done. `progress` shows a bar.

    Raises PiMemoryError, with the cure, if either fails.
    """
    if model_missing():
        _download(progress)
    if is_prepared():
        return
    from pi_memory._embedding.graph import build_graph

    try:
        graph = build_graph(model_folder())
    except (ValueError, KeyError) as error:
        raise damaged_model_error(error) from None
    try:
        files.write(graph_path(), graph, durable=False)
        files.write_state(graph_path().with_suffix(".crc"), zlib.crc32(graph))
    except OSError as error:
        raise PiMemoryError(
            f"The embedding model cannot be prepared ({describe(error)}). "
            "Make room there, or set XDG_CACHE_HOME to a folder that can be written."
        ) from None


def damaged_model_error(error: Exception) -> PiMemoryError:
    """The error to show when the model's files cannot be loaded."""
    return PiMemoryError(
        f"The embedding model cannot be loaded ({describe(error)[:200]}). "
        f"Delete {model_folder().parent.parent}, then run `pi-memory install`."
    )


def _download(progress: bool) -> None:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not progress:
        disable_progress_bars()
    try:
        # A download retries for half a minute where there is no network; this asks once.
        hub.get_hf_file_metadata(hub.hf_hub_url(MODEL, _FILES[0], revision=REVISION), timeout=_HUB_SECONDS)
        for name in _FILES:
            hub.hf_hub_download(MODEL, name, revision=REVISION)
    except Exception as error:
        cause = "HF_HUB_OFFLINE is set" if hub.constants.HF_HUB_OFFLINE else describe(error)[:120]
        raise PiMemoryError(
            f"The embedding model could not be downloaded ({cause}), so recall goes by words alone. "
            "Run `pi-memory install` when you are online."
        ) from None
