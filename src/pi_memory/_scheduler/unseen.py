"""Warn of the shell's variables that the daily job will not see, since a scheduler starts it with none.

They are not copied into the job: its files are no place for a key, or for a proxy's password.
"""

import os
import re

from pi_memory._scheduler.job import DailyJob
from pi_memory._workspace.env_file import PREFIX
from pi_memory._workspace.settings import Settings

_CURES = {
    rf"{PREFIX}(?!AGENT_DIR$).*": "Put what it needs in {pi_dir}pi-memory.env.",
    r".*_API_KEY|.*_O?AUTH_TOKEN|AWS_(PROFILE|ACCESS_KEY_ID|BEARER_TOKEN_BEDROCK)|COPILOT_GITHUB_TOKEN|HF_TOKEN"
    r"|GOOGLE_APPLICATION_CREDENTIALS": (
        "If your provider needs that, store the key with /login in Pi, or as "
        f"{PREFIX}HELPER_API_KEY in {{pi_dir}}pi-memory.env."
    ),
    r"(?i:(https?|all)_proxy)": (
        "It connects without a proxy, unless you set `httpProxy` in {pi_dir}settings.json for Pi's "
        "providers, and git's `http.proxy` for sync."
    ),
}
"""For each kind of variable, a pattern for its names and what to do instead. The first that fits counts."""


def unseen_variable_warnings(job: DailyJob, settings: Settings) -> list[str]:
    """One line for each kind of variable that is set here and that `job` may need. Values are never shown."""
    unseen = sorted(name for name, value in os.environ.items() if value and name not in job.environment)
    warnings = []
    for pattern, cure in _CURES.items():
        if names := [name for name in unseen if re.fullmatch(pattern, name)]:
            unseen = [name for name in unseen if name not in names]
            cure = cure.format(pi_dir=os.path.join(settings.pi_dir, ""))
            warnings.append(f"The job does not see this shell's {', '.join(names)}. {cure}")
    return warnings
