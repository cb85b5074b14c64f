"""The local model's files: where they are, how they are fetched and checked, and the graph made of them."""

import hashlib
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from pi_memory._embedding.runtime import runtime_problem
from pi_memory._errors import PiMemoryError, describe
from pi_memory._safety.secrets import mask
from pi_memory._workspace import files, http
from pi_memory._workspace.folder import cache_folder

MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"
REVISION = "d0638e6c9b1f30388df3fd3187951b547c422883"
DIM = 384
_GRAPH_VERSION = 3
_HUB_SECONDS = 10
_LOCK_SECONDS = 3600.0
"""How long to wait for another process that is downloading."""


class _ModelFile(NamedTuple):
    """One file of the pinned revision, with the size and SHA-256 that it must have."""

    name: str
    size: int
    sha256: str


_FILES = (
    _ModelFile("config.json", 1216, "de948b0bdc6f356afad7a84b276d8dd7e7fe10fb9add1bb5e610621c28e41ebc"),
    _ModelFile(
        "tokenizer.json", 25301672, "4f2842d568e2724370aec203652a42ac783c7937f8347a1a2cc7506d71f1582f"
    ),
    _ModelFile(
        "model.safetensors", 194889568, "f3ea88b230492811046145513710e76b4cc8c2ad49e8708da0e7247e548903be"
    ),
)


class _GraphRecord(msgspec.Struct, frozen=True):
    """Written beside the graph, so that a start need not hash the model's 210 MB again."""

    graph_crc: int
    checked_files: list[tuple[int, int]]
    """The size and modification time that each of the model's files had when its SHA-256 was checked."""


def model_cache() -> Path:
    """The folder in Hugging Face's cache that holds all of this model, and nothing else."""
    # The hub's own look-up imports an HTTP client, which takes longer than loading the model.
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, "models--" + MODEL.replace("/", "--"))


def model_folder() -> Path:
    """Where the files of the pinned revision are."""
    return model_cache() / "snapshots" / REVISION


def model_missing() -> bool:
    """Whether any of the model's files has yet to be downloaded."""
    return not all((model_folder() / file.name).is_file() for file in _FILES)


def local_model_problem() -> str | None:
    """Why the local model cannot run, with the cure, as far as that shows without loading it."""
    if problem := runtime_problem():
        return problem
    if model_missing():
        return "The embedding model is missing, so recall goes by words. Run `pi-memory install`."
    return None


def graph_path() -> Path:
    """Where the ONNX graph that we build from the weights is cached."""
    return cache_folder() / f"graph-{REVISION[:12]}-{_GRAPH_VERSION}.onnx"


def is_prepared() -> bool:
    """Whether the model's files are unchanged since they were checked, and its graph is undamaged."""
    if model_missing() or not graph_path().is_file():
        return False
    checksum = 0
    with graph_path().open("rb") as file:
        while block := file.read(2**18):
            checksum = zlib.crc32(block, checksum)
    recorded = files.read_state(_record_path(), _GraphRecord, _GraphRecord(0, []))
    return recorded == _GraphRecord(checksum, _file_stamps())


def fetch_model(progress: bool) -> None:
    """Download the model, check it and build its graph, skipping what is done. `progress` shows a bar.

    A damaged file is downloaded again, and an interrupted download goes on where it stopped. Raises
    PiMemoryError, with the cure, if the model cannot be had or this system cannot run it.
    """
    if problem := runtime_problem():
        raise PiMemoryError(problem)
    if is_prepared():
        return
    try:
        with files.locked(cache_folder() / "model.lock", _LOCK_SECONDS):
            if is_prepared():
                return
            _remove_leftovers()
            for file in _FILES:
                if not _is_intact(model_folder() / file.name, file):
                    _download(file, progress)
            _build_graph()
    except OSError as error:
        raise PiMemoryError(
            f"The embedding model cannot be prepared ({describe(error)}). "
            "Make room there, or set XDG_CACHE_HOME to a folder that can be written."
        ) from None


def damaged_model_error(error: Exception) -> PiMemoryError:
    """The error to show when the model's files cannot be loaded."""
    return PiMemoryError(
        f"The embedding model cannot be loaded ({describe(error)[:200]}). "
        f"Delete {model_cache()}, then run `pi-memory install`."
    )


def _record_path() -> Path:
    return graph_path().with_suffix(".json")


def _file_stamps() -> list[tuple[int, int]]:
    stats = [(model_folder() / file.name).stat() for file in _FILES]
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _is_intact(path: Path, file: _ModelFile) -> bool:
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.sha256


def _remove_leftovers() -> None:
    """Delete what a killed process left and no later one can use: half a graph, or the hub's own parts."""
    for path in (*cache_folder().glob(".graph-*.tmp"), *model_cache().glob("blobs/*.incomplete")):
        path.unlink(missing_ok=True)


def _build_graph() -> None:
    from pi_memory._embedding.graph import build_graph

    graph = build_graph(model_folder())
    files.write(graph_path(), graph, durable=False)
    files.write_state(_record_path(), _GraphRecord(zlib.crc32(graph), _file_stamps()))
    for older in range(_GRAPH_VERSION):  # 113 MB each
        for path in cache_folder().glob(f"graph-*-{older}.*"):
            with suppress(OSError):
                path.unlink()


def _download(file: _ModelFile, progress: bool) -> None:
    """Put an intact copy of `file` in place of a missing or damaged one."""
    path = model_folder() / file.name
    part = path.with_name(f"{file.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.resolve().unlink(missing_ok=True)  # the hub's own downloads are links into its blobs/ folder
    path.unlink(missing_ok=True)
    # An earlier part may be what is damaged, so a resumed download gets a second try from the start.
    for _ in range(2 if part.exists() else 1):
        if not part.exists() or part.stat().st_size < file.size:
            _complete_part(part, file, progress)
        if _is_intact(part, file):
            part.replace(path)
            return
        part.unlink()
    raise PiMemoryError(
        f"The download of the embedding model's {file.name} was damaged (its SHA-256 is wrong) and was "
        "deleted, so recall goes by words alone. Set HF_ENDPOINT to another mirror, or unset it, and run "
        "`pi-memory install`."
    )


def _complete_part(part: Path, file: _ModelFile, progress: bool) -> None:
    """Append the rest of `file` to `part`. The hub's `hf_hub_download` would start over after a kill."""
    import huggingface_hub as hub
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
    from huggingface_hub.utils.tqdm import disable_progress_bars

    hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # it has read the variable of that name by now
    http.accept_plain_socks_scheme()
    if not progress:
        disable_progress_bars()
    url = hub.hf_hub_url(MODEL, file.name, revision=REVISION)
    try:
        # A download retries for some time where there is no network; this asks once.
        hub.get_session().head(url, timeout=_HUB_SECONDS)
        with part.open("ab") as target:
            http_get(
                url,
                target,
                resume_size=target.tell(),
                headers=build_hf_headers(),
                displayed_filename=file.name,
            )
    except Exception as error:
        cause = "HF_HUB_OFFLINE is set" if hub.constants.HF_HUB_OFFLINE else mask(describe(error))[:200]
        raise PiMemoryError(
            f"The embedding model could not be downloaded ({cause}), so recall goes by words alone. "
            "Check the network and your proxy, or set HF_ENDPOINT to a mirror of Hugging Face. "
            "Then run `pi-memory install`."
        ) from None
