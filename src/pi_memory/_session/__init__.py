"""One conversation with an agent: its events, what its model already has, and the tools that it can call."""
