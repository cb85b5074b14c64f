"""The viewer: pages on loopback that show memory and call its verbs. Only `ui` and `demo --ui` load it."""
