"""What a new session's model would be given, found by playing that session without recording it."""

import dataclasses
import time

import msgspec

from pi_memory._actions.recall import prepare_index
from pi_memory._actions.switch import why_off
from pi_memory._entries.model import Actor, new_id
from pi_memory._services import Caller, Services
from pi_memory._session.context import ModelContext
from pi_memory._session.session import Session

_WAIT_SECONDS = 60.0


class Preview(msgspec.Struct, frozen=True):
    """The two texts, exactly as the model gets them. Either may be empty."""

    cap: str
    """What the system prompt gains."""
    message: str
    """What goes before the prompt."""
    notices: list[str]


def preview(services: Services, caller: Caller, prompt: str | None, *, wait: bool = True) -> Preview:
    """The cap and, given a prompt, what that would add. Unlike a real turn, it can `wait` for the index."""
    newcomer = dataclasses.replace(caller, actor=Actor(caller.actor.who, new_id()), ephemeral=True)
    session, message = Session(services, newcomer), ""
    cap = session.cap()
    if prompt is not None and not session.is_off:
        prepare_index(services, caller, wait=wait)
        message = session.prompt(prompt, ModelContext(cap, []), time.monotonic() + _WAIT_SECONDS).message
    off = why_off(services, caller)
    notices = [off] if off else session.notices or services.store.problems(caller.scopes)
    return Preview(cap.fenced, message, notices)
