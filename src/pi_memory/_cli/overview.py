"""The groups in which `pi-memory --help` and the manual list the commands, the daily ones first."""

GROUPS = {
    "Every day": "remember list search show edit forget undo log topics ui status",
    "Looking closer": "review why recall context cues history open",
    "With a team": "share unshare trust untrust check",
    "Setting up": "install uninstall demo off on sync import export adopt init help",
    "Upkeep, which also runs by itself": "learn consolidate maintenance scheduler reindex stop",
    "For other programs": "mcp hook serve drain-shutdown-queue",
}
