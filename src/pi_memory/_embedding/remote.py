"""The `ollama` and `openai` embedders, which ask a server for vectors."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

import msgspec
import numpy as np

from pi_memory._embedding.base import Identity, Matrix, Vector
from pi_memory._embedding.server import EmbeddingServer, EmbeddingServerError
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._workspace.base_urls import ollama_urls, openai_urls
from pi_memory._workspace.settings import Settings

# A token is a byte at least, so these keep to OpenAI's 8,192 tokens a text and 300,000 a request.
_TEXT_BYTES, _BATCH = 8000, 32
_SHORT_CHARS = 100
"""No model finds a text of this size too long."""
_TOO_LARGE = (400, 413, 422)
_TEMPORARY = (429, 500, 502, 503, 504)
_PAUSES = (0.5, 2.0, 6.0)
_LONGEST_PAUSE = 30.0
_RETRY_SECONDS = 10.0
_PROMPTS_AT_ONCE = 16
_PROBE = "memory"


class _RemoteEmbedder(ABC):
    """What both remote embedders share: masking, batching, retries, and a pause after a failure."""

    def __init__(self, identity: Identity, server: EmbeddingServer) -> None:
        self.identity = identity
        self.problem: str | None = None
        self.ready = False
        self._server = server
        self._options: dict[str, object] = {}
        self._changed = threading.Condition()
        self._probing = self._closed = False
        self._retry_at = 0.0
        self._prompt_slots = threading.Semaphore(_PROMPTS_AT_ONCE)

    @abstractmethod
    def _ask(self, body: dict[str, object]) -> list[list[float]]:
        """One request in the provider's form, and its vectors in the order of its texts."""

    def start(self) -> None:
        with self._changed:
            if not (self.ready or self._probing or self._closed) and time.monotonic() >= self._retry_at:
                self._probing = True
                threading.Thread(target=self._probe, name="embedder", daemon=True).start()

    def wait(self) -> bool:
        with self._changed:
            self.start()
            self._changed.wait_for(lambda: self._closed or not self._probing)
            return self.ready

    def submit(self, text: str) -> Future[Vector]:
        future: Future[Vector] = Future()
        future.set_running_or_notify_cancel()
        if self.ready and self._prompt_slots.acquire(blocking=False):
            # Not a pool: Python waits for a pool's threads at exit, and a server may never answer.
            threading.Thread(target=self._answer, args=(text, future), name="embedder", daemon=True).start()
        else:
            future.set_exception(self._not_ready_error())
        return future

    def embed(self, texts: Sequence[str]) -> Matrix:
        if not self.wait():
            raise self._not_ready_error()
        return self._vectors(texts, _PAUSES)

    def close(self) -> None:
        with self._changed:
            self._closed, self.ready = True, False
            self._changed.notify_all()
        self._server.close()

    def _not_ready_error(self) -> PiMemoryError:
        return PiMemoryError(
            self.problem or f"The {self.identity.provider} embedder is not ready. Try again."
        )

    def _probe(self) -> None:
        """Learn whether the server works, and the size of its vectors."""
        try:
            with suppress(EmbeddingServerError):
                size = self._request([_PROBE], _PAUSES, 0).shape[1]
                self.identity = self.identity._replace(dim=self.identity.dim or size)
                # Models that cannot shorten their vectors refuse this field even for their own size.
                if size != self.identity.dim:
                    self._options = {"dimensions": self.identity.dim}
                    self._request([_PROBE], _PAUSES, self.identity.dim)
                self._recovered()
        finally:
            with self._changed:
                self._probing = False
                self._changed.notify_all()

    def _answer(self, text: str, future: Future[Vector]) -> None:
        try:
            future.set_result(self._vectors([text], ())[0])
        except Exception as error:
            future.set_exception(error)
        finally:
            self._prompt_slots.release()

    def _vectors(self, texts: Sequence[str], pauses: Sequence[float]) -> Matrix:
        sent = [mask(text).encode(errors="replace")[:_TEXT_BYTES].decode(errors="ignore") for text in texts]
        rows = [row for row, text in enumerate(sent) if text.strip()]  # OpenAI refuses an empty text
        matrix = np.zeros((len(texts), self.identity.dim), np.float32)
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            matrix[batch] = self._request([sent[row] for row in batch], pauses, self.identity.dim)
        return matrix

    def _request(self, texts: list[str], pauses: Sequence[float], dim: int) -> Matrix:
        """Embed one batch, checking that the vectors have size `dim` (0: any).

        A batch that is too large is split. A busy server is tried again after each of `pauses`, in seconds.
        """
        try:
            return self._checked(
                self._ask({"model": self.identity.model, "input": texts, **self._options}), len(texts), dim
            )
        except EmbeddingServerError as failure:
            # Compatible servers have limits of their own, and one long entry must not hold up all others.
            if failure.status in _TOO_LARGE and (half := len(texts) // 2):
                return np.vstack([self._request(part, pauses, dim) for part in (texts[:half], texts[half:])])
            if failure.status in _TOO_LARGE and len(texts[0]) > _SHORT_CHARS:
                return self._request([texts[0][: len(texts[0]) // 2]], pauses, dim)
            with self._changed:
                self.ready, self.problem = False, str(failure)
                self._retry_at = time.monotonic() + max(failure.retry_after, _RETRY_SECONDS)
                if not pauses or failure.status not in _TEMPORARY or failure.retry_after > _LONGEST_PAUSE:
                    raise
                if self._changed.wait_for(lambda: self._closed, failure.retry_after or pauses[0]):
                    raise
        matrix = self._request(texts, pauses[1:], dim)
        if dim:
            self._recovered()
        return matrix

    def _recovered(self) -> None:
        with self._changed:
            self.ready, self.problem = not self._closed, None

    def _checked(self, vectors: list[list[float]], count: int, dim: int) -> Matrix:
        """The vectors at unit length. Raises unless there are `count` of them, of size `dim` (0: any)."""
        sizes = {len(vector) for vector in vectors}
        if len(vectors) != count or len(sizes) != 1 or 0 in sizes:
            raise self._server.failure(
                "did not send one vector for each text", f"Check that {self.identity.model} can embed."
            )
        if dim and sizes != {dim}:
            raise self._server.failure(
                f"sent vectors of {sizes.pop()} dimensions, not {dim}",
                "Correct or unset PI_MEMORY_EMBED_DIM, and run `pi-memory stop`.",
            )
        matrix = np.array(vectors)
        # Dividing by the largest value first keeps the squares finite.
        matrix /= np.maximum(np.abs(matrix).max(axis=1, keepdims=True), 1e-30)
        matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)
        return matrix.astype(np.float32)


class _OllamaReply(msgspec.Struct):
    """The body of Ollama's answer."""

    embeddings: list[list[float]]


class OllamaEmbedder(_RemoteEmbedder):
    """An `Embedder` that uses Ollama's /api/embed."""

    def __init__(self, settings: Settings) -> None:
        model = settings.ollama_embed_model
        check = "Check that Ollama is running, and PI_MEMORY_OLLAMA_BASE_URL."
        cures = {404: f"Run `ollama pull {model}`, or check PI_MEMORY_OLLAMA_BASE_URL."}
        cures |= dict.fromkeys((400, 501), "Check PI_MEMORY_OLLAMA_EMBED_MODEL and PI_MEMORY_EMBED_DIM.")
        urls = ollama_urls(settings.ollama_base_url, "embed")
        server = EmbeddingServer("ollama", urls, "", settings.http_timeout_ms / 1000, check, cures)
        super().__init__(Identity("ollama", model, settings.embed_dim), server)

    def _ask(self, body: dict[str, object]) -> list[list[float]]:
        return self._server.post(body | {"truncate": True}, _OllamaReply).embeddings


class _OpenAIRow(msgspec.Struct):
    """One vector, with the position of its text in the request."""

    embedding: list[float]
    index: int = 0


class _OpenAIReply(msgspec.Struct):
    """The body of an OpenAI-compatible server's answer."""

    data: list[_OpenAIRow]


class OpenAIEmbedder(_RemoteEmbedder):
    """An `Embedder` that uses /embeddings on OpenAI or a compatible server."""

    def __init__(self, settings: Settings) -> None:
        check = "Check the network and PI_MEMORY_OPENAI_BASE_URL."
        cures = dict.fromkeys((401, 403), "Set PI_MEMORY_OPENAI_API_KEY to a valid key.")
        cures[400] = "Check PI_MEMORY_OPENAI_EMBED_MODEL and PI_MEMORY_EMBED_DIM."
        cures[404] = "Check PI_MEMORY_OPENAI_EMBED_MODEL and PI_MEMORY_OPENAI_BASE_URL."
        urls = openai_urls(settings.openai_base_url, "embeddings")
        server = EmbeddingServer(
            "openai", urls, settings.openai_api_key, settings.http_timeout_ms / 1000, check, cures
        )
        super().__init__(Identity("openai", settings.openai_embed_model, settings.embed_dim), server)

    def _ask(self, body: dict[str, object]) -> list[list[float]]:
        rows = self._server.post(body, _OpenAIReply).data
        return [row.embedding for row in sorted(rows, key=lambda row: row.index)]
