"""Turn text into vectors, with the embedder that the settings name."""

from pi_memory._embedding.base import Embedder, Identity, Matrix, Vector
from pi_memory._embedding.download import fetch_model, local_model_problem, model_cache
from pi_memory._workspace.settings import Settings

__all__ = [
    "Embedder",
    "Identity",
    "Matrix",
    "Vector",
    "fetch_model",
    "local_model_problem",
    "model_cache",
    "open_embedder",
]


def open_embedder(settings: Settings) -> Embedder:
    """The embedder that `settings` name. It loads nothing until `start` or `wait` is called."""
    if settings.embedder == "local":
        from pi_memory._embedding.local import LocalEmbedder

        return LocalEmbedder()
    if settings.embedder == "hash":
        from pi_memory._embedding.hashing import HashEmbedder

        return HashEmbedder(settings.embed_dim)
    from pi_memory._embedding.remote import OllamaEmbedder, OpenAIEmbedder

    return OllamaEmbedder(settings) if settings.embedder == "ollama" else OpenAIEmbedder(settings)
