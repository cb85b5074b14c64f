"""The verbs: one function `(services, caller, …)` for each thing that a user or a model can do.

The CLI, the slash commands, the agent's tools and `Memory` all call these, and hold no rules themselves.
Every verb raises `PiMemoryError` for what it refuses, and `OSError` when a file cannot be written.
"""
