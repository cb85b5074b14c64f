"""The soak, kept short."""

import json
import subprocess
import sys

from support import ROOT


def test_no_acknowledged_write_is_lost_and_no_turn_is_blocked():
    command = [sys.executable, ROOT / "tests" / "soak.py", "--kills", "25"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(done.stdout)
    assert figures["acknowledged"] and figures["turns"] and not figures["lost"]
    assert figures["hand edits"] and figures["syncs"]
