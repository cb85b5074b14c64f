"""The process that `auto_sync` starts. Its one argument is the memory folder."""

import os
import sys
from contextlib import closing
from functools import partial

from pi_memory import _sync
from pi_memory._actions import auto_sync, upkeep
from pi_memory._entries.model import Actor
from pi_memory._services import Caller, Services
from pi_memory._sync import background
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import load


def try_sync(folder: Folder) -> bool:
    """Sync once, and keep a failure for `status` and the next session. Being offline is not told."""
    settings = load(os.environ, None, folder.root)
    with closing(Services(settings)) as services:
        try:
            upkeep.sync(services, Caller(Actor("sync"), settings, None), unattended=True)
        except Exception as error:
            if (state := _sync.state(folder)) and not (
                state.offline and isinstance(error, _sync.Unreachable)
            ):
                services.jobs.record_failure(auto_sync.JOB, "", error)
            return False
    return True


if __name__ == "__main__":
    memory_folder = Folder(sys.argv[1])
    background.serve(memory_folder, partial(try_sync, memory_folder), auto_sync.AFTER_TURN_SECONDS)
