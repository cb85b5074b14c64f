"""Topics: the ledger of work, the plain rules that follow a session through it, and a model's corrections."""
