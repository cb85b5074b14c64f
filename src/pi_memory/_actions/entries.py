"""The verbs that save, change, forget and look up entries, for the user or for a model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from pi_memory._actions import auto_sync
from pi_memory._actions.caps import try_save_caps
from pi_memory._actions.hand_edits import look_for_hand_edits
from pi_memory._entries import gate
from pi_memory._entries.history import Change
from pi_memory._entries.model import SECTIONS, Entry, Section, new_id, now, section_named
from pi_memory._entries.review import Outcome, scope_for
from pi_memory._entries.step import Step
from pi_memory._entries.team import ALLOW, HIDE, consent_id
from pi_memory._errors import PiMemoryError
from pi_memory._recall.render import brief
from pi_memory._safety.planted import suspicion
from pi_memory._safety.secrets import POLICY_VERSION, mask
from pi_memory._services import Caller, Services
from pi_memory._workspace.folder import GLOBAL
from pi_memory._workspace.state import digest

_CANDIDATES_SHOWN = 5


class Outdated(PiMemoryError):
    """An edit was refused, since the entry has changed since the user saw it."""

    def __init__(self, current: Entry) -> None:
        super().__init__(
            f"Not saved: this entry changed meanwhile. It is now in {current.section}"
            f"{', ticked off,' if current.done else ''} and reads: “{brief(current.full_text, 400)}”"
        )
        self.current = current


def remember(
    services: Services,
    caller: Caller,
    text: str,
    *,
    section: str | None = None,
    scope: str | None = None,
    replaces: str | None = None,
) -> Outcome:
    """Save one fact. With `replaces`, an entry's id, it becomes that entry's new text."""
    if replaces is not None:
        return edit(services, caller, replaces, text, section=section, scope=scope)
    return remember_many(services, caller, [text], section=section, scope=scope)[0]


def remember_many(
    services: Services, caller: Caller, texts: Iterable[str], *, section: str | None, scope: str | None
) -> list[Outcome]:
    """Save facts as one step: all of them, or none.

    If one of several must wait for review, it is queued and this raises. If one is refused, none is queued.
    """
    chosen = parse_section(section)
    target = parse_scope(caller, scope, chosen)
    with writing(services, caller, "remember") as step, services.review.all_or_nothing():
        outcomes = [_put(services, caller, step, text, chosen, target, None) for text in texts]
        if held := [outcome for outcome in outcomes if outcome.status == "review"]:
            step.discard()
    if held and len(held) < len(outcomes):
        raise PiMemoryError(
            f"{brief(held[0].entry.text, 40)!r} waits for the user's review, since {held[0].reason}. "
            "So none of the others was saved: save them without it."
        )
    return _as_stored(services, outcomes)


def edit(
    services: Services,
    caller: Caller,
    entry_id: str,
    text: str | None = None,
    *,
    section: str | None = None,
    scope: str | None = None,
    done: bool | None = None,
    version: str | None = None,
) -> Outcome:
    """Reword an entry, move it or tick it off; what is None stays. It keeps its id.

    `version` is the `version_of` the entry that the user saw. If it has another now, this raises `Outdated`.
    """
    with writing(services, caller, "edit") as step:
        old = find(services, caller, entry_id)
        if version not in (None, version_of(old)):
            raise Outdated(old)
        new = _placed(caller, old, section, scope, done)
        if text is None:
            outcome = _move_or_tick(caller, step, old, new)
        else:
            outcome = _put(services, caller, step, text, new.section, new.project_id, old, done=new.done)
            if outcome.status == "repeat" and outcome.entry == old != new:  # the words are as they were
                outcome = _move_or_tick(caller, step, old, new)
    return _as_stored(services, [outcome])[0]


def edit_many(
    services: Services,
    caller: Caller,
    ids: Iterable[str],
    *,
    section: str | None = None,
    scope: str | None = None,
    done: bool | None = None,
) -> list[Outcome]:
    """Move entries or tick them off as one step: all of them, or none."""
    with writing(services, caller, "edit") as step:
        return [
            _move_or_tick(caller, step, old, _placed(caller, old, section, scope, done))
            for old in _find_each(services, caller, ids)
        ]


def version_of(entry: Entry) -> str:
    """A digest that changes when an entry is reworded, moved or ticked off."""
    return digest(entry.full_text, entry.section, entry.project_id, entry.done)


def supersede(services: Services, caller: Caller, old: Entry, new: Entry) -> Entry:
    """Fold an entry that was just saved into the one that it corrects, whose id and place stay.

    If that one has a context, it is only removed, since the new text was written to stand alone.
    """
    with writing(services, caller, "replace") as step:
        old, new = find(services, caller, old.id), find(services, caller, new.id)
        if old.context:
            step.remove(old, replaced_by=new.id)
            return new
        step.remove(new)
        return step.replace(old, replace(new, section=old.section, project_id=old.project_id))


def forget(services: Services, caller: Caller, entry_id: str) -> Outcome:
    """Remove an entry, and keep it from being learned again. A model's request may wait for review.

    A team entry is only hidden from this user, and stays in its file.
    """
    return forget_many(services, caller, [entry_id])[0]


def forget_many(services: Services, caller: Caller, ids: Iterable[str]) -> list[Outcome]:
    """`forget` for several entries, as one step."""
    outcomes = []
    with writing(services, caller, "forget") as step:
        for entry in _find_each(services, caller, ids):
            reason = ""
            if entry.team:
                _refuse_model(caller, entry)
                step.note(Change(id=entry.id, op=HIDE))
            elif caller.is_user:
                step.remove(entry, op="forget")
            else:
                reason = services.review.retract(step, entry, caller.settings)
            outcomes.append(Outcome("review" if reason else "forgotten", entry, reason=reason))
    return outcomes


def list_entries(
    services: Services, caller: Caller, *, everywhere: bool = False, section: str | None = None
) -> list[Entry]:
    """The global entries and this project's, or every project's. Refuses if a file cannot be read."""
    scopes = visible_scopes(services, caller) if everywhere else caller.scopes
    look_for_hand_edits(services, scopes)
    if problems := services.store.problems(scopes):
        raise PiMemoryError(problems[0])
    sections = [parse_section(section)] if section else SECTIONS
    return services.store.stale.marked([e for e in services.store.entries(scopes) if e.section in sections])


def find(services: Services, caller: Caller, entry_id: str) -> Entry:
    """The live entry with this id, or with the only id that begins so. The error suggests near ones."""
    store, id_, scopes = services.store, entry_id.strip(), visible_scopes(services, caller)
    for scope in scopes:
        if exact := store.lookup([id_], [scope]):
            return exact[id_]
    entries = store.entries(scopes)
    found = [entry for entry in entries if id_ and entry.id.startswith(id_.lower())]
    if len(found) == 1:
        return found[0]
    if found:
        raise PiMemoryError(
            f"{id_[:40]!r} fits {len(found)} entries: {name_some(found)}. Give more of the id."
        )
    if problems := store.problems(caller.scopes):
        raise PiMemoryError(problems[0])
    near = [e for e in entries if id_ and (e.id[:4] == id_[:4] or id_.casefold() in e.text.casefold())]
    advice = f"Did you mean {name_some(near)}?" if near else "A search or a list shows the ids."
    raise PiMemoryError(f"No entry has the id {brief(id_, 40)!r}. {advice}")


@contextmanager
def writing(services: Services, caller: Caller, why: str, undoes: str = "") -> Iterator[Step]:
    """One step of history, after which the project is registered and the saved caps are current."""
    with services.store.step(caller.actor, why, undoes) as step:
        yield step
        if caller.project and step.edits:
            services.projects.register(caller.project)
    if step.edits:
        with services.jobs.attempt("Creating MEMORY.md"):
            services.store.create(GLOBAL)
        try_save_caps(services, caller, everywhere=any(old for old, _, _ in step.edits))
    auto_sync.after_changes(services, caller)


def visible_scopes(services: Services, caller: Caller) -> list[str]:
    """The scopes in which an id is looked for: this project's first, and no other's for a model."""
    others = services.store.scopes() if caller.is_user else []
    return list(dict.fromkeys([*caller.scopes, *others]))


def name_some(entries: list[Entry]) -> str:
    """The ids and first words of the first few entries, for an error message."""
    names = [f"{entry.id} ({brief(entry.full_text, 40)})" for entry in entries[:_CANDIDATES_SHOWN]]
    return ", ".join([*names, "…"] if len(entries) > _CANDIDATES_SHOWN else names)


def parse_section(name: str | None, default: Section = "Findings") -> Section:
    """The section that a user or a model named, in any letter case."""
    if not name:
        return default
    if section := section_named(name.strip()):
        return section
    raise PiMemoryError(f"{name[:40]!r} is not a section. Use one of {', '.join(SECTIONS)}.")


def parse_scope(caller: Caller, name: str | None, section: Section) -> str:
    """The id of the scope named "global" or "project"; without a name, where that section usually goes."""
    if not name:
        return scope_for(section, caller.project, caller.settings)
    if name not in ("global", "project"):
        raise PiMemoryError(f"{name[:40]!r} is neither global nor project. Use one of those.")
    if name == "global":
        return GLOBAL
    if not caller.project:
        raise PiMemoryError("The home folder is no project. Go to a project's folder, or save globally.")
    return caller.project.id


def _find_each(services: Services, caller: Caller, ids: Iterable[str]) -> list[Entry]:
    with services.store.cached_reads():
        return list(dict.fromkeys(find(services, caller, id_) for id_ in ids))


def _placed(caller: Caller, old: Entry, section: str | None, scope: str | None, done: bool | None) -> Entry:
    """An entry in the section and scope that were named, and ticked off or not; what is None stays."""
    chosen = parse_section(section, old.section)
    target = parse_scope(caller, scope, chosen) if scope else old.project_id
    if old.team:
        _refuse_model(caller, old)
        if target == GLOBAL:
            raise PiMemoryError(f"A team entry cannot be global. First run `pi-memory unshare {old.id}`.")
        target = old.project_id
    return replace(old, section=chosen, project_id=target, done=old.done if done is None else done)


def _refuse_model(caller: Caller, entry: Entry) -> None:
    if not caller.is_user:
        raise PiMemoryError(
            f"Entry {entry.id} is the team's: only the user can change or hide it. Tell them what is wrong."
        )


def _move_or_tick(caller: Caller, step: Step, old: Entry, new: Entry) -> Outcome:
    """Change anything of an entry but its text."""
    if caller.settings.review and not caller.is_user:
        raise PiMemoryError("PI_MEMORY_REVIEW is on, so only the user can move or tick off an entry.")
    if new == old:
        return Outcome("repeat", old)
    # A typed bullet's id comes of its scope and text, so it needs a comment if either is to change.
    if old.typed and (new.project_id != old.project_id or mask(old.text) != old.text):
        new = replace(new, typed=False, user=True)
    return Outcome("saved", step.replace(old, new))


def _put(
    services: Services,
    caller: Caller,
    step: Step,
    text: str,
    section: Section,
    scope: str,
    old: Entry | None,
    done: bool = False,
) -> Outcome:
    """Add a text, or put it in place of `old`. A model's text goes through review's rules."""
    if not caller.is_user:
        gate.refuse_tool_call_tags(text)
        context = old.context if old else ""
        offered = services.review.offer(
            step,
            text,
            section,
            scope,
            caller.project,
            caller.settings,
            replaces=old,
            context=context,
            done=done,
        )
        if offered.status == "forgotten":
            raise PiMemoryError("Not saved: the user had this forgotten. Only they can save it again.")
        return offered
    masked = gate.clean(text)
    entry = Entry(
        id=new_id(),
        section=section,
        text=masked.text,
        user=True,
        timestamp=now(),
        project_id=scope,
        done=done,
    )
    # Said again in other letter case, or said by the user where a model had it, the entry is taken over.
    if not old and (old := step.repeat_of(entry.text, (GLOBAL, *caller.own_scopes))):
        made_global = old.project_id and not scope
        if not old.file or (old.protected and old.text == entry.text and not made_global):
            return Outcome("repeat", old, masked.kinds)
        if not made_global:
            entry = replace(entry, section=old.section, project_id=old.project_id)
    saved = step.replace(old, entry) if old else step.add(entry)
    if saved.team and suspicion(saved.full_text):
        step.note(Change(id=consent_id(saved), op=ALLOW))  # they are the user's own words
    return Outcome("saved", saved, masked.kinds)


def _as_stored(services: Services, outcomes: list[Outcome]) -> list[Outcome]:
    """The outcomes with each entry as its file now has it. Logs how many secrets were masked."""
    if count := sum(len(outcome.masked) for outcome in outcomes):
        services.log.info("masked %d under policy %s", count, POLICY_VERSION)
    stored = [outcome.entry for outcome in outcomes if outcome.status != "review"]
    live = services.store.lookup((entry.id for entry in stored), {entry.project_id for entry in stored})
    return [replace(outcome, entry=live.get(outcome.entry.id, outcome.entry)) for outcome in outcomes]
