"""The page "Try a prompt": what a new session's model would be given, and why. It records nothing."""

from pi_memory._actions import why
from pi_memory._session.preview import preview
from pi_memory._web.request import PageRequest, Shown

_WAITED_FOR_ENTRIES = 2000
"""A trial waits until so many are indexed. With more entries it uses the index as it is, as a turn does."""


def show(request: PageRequest) -> Shown:
    """The trial of a prompt or, without one, the project's last real turn."""
    services, caller, prompt = request.services, request.caller, request.text("prompt").strip()
    wait = services.store.count(caller.scopes) <= _WAITED_FOR_ENTRIES
    return {
        "prompt": prompt,
        "given": preview(services, caller, prompt or None, wait=wait),
        "trace": why.why(services, caller, prompt, wait=wait) if prompt else why.last_trace(services, caller),
    }
