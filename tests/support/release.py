"""The first release, taken from git's history, to test that what it wrote still opens and syncs."""

import io
import subprocess
import tarfile

from support import ROOT

COMMIT = "8561eeb"


def unpack(folder):
    """Put that release's source in a folder, and return the variables that make Python import it."""
    done = subprocess.run(["git", "archive", COMMIT, "src"], cwd=ROOT, capture_output=True, check=False)
    assert done.returncode == 0, f"This test needs commit {COMMIT}. Run `git fetch --unshallow`."
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "src")}
