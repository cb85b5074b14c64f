"""The viewer: pages on loopback that show memory and call its verbs. Only `pi-memory ui` imports this."""
