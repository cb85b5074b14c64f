"""The helper model, the optional LLM for background work: choose it, ask it, and count what it costs."""

from pi_memory._llm.text import estimate_tokens, without_thinking

__all__ = ["estimate_tokens", "without_thinking"]
