"""Fill a scratch memory folder from sample.toml, so that every page of the viewer has something to show."""

import dataclasses
import json
import random
import tomllib
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pi_memory._actions import entries, team
from pi_memory._entries.cues import Cues
from pi_memory._entries.history import Change, snapshot
from pi_memory._entries.model import Entry, new_id
from pi_memory._learning import news
from pi_memory._learning.queue import Queue, Queued, QueuedProject
from pi_memory._llm import spend
from pi_memory._services import Caller, Services
from pi_memory._topics.model import topic_from

CAP_CHARS = 1500
"""So small that some of the sample does not fit."""
_MAIN_PROJECT = "billing"
_Row = dict[str, Any]


def fill(services: Services, user: Caller, scratch: Path) -> Caller:
    """Write the sample, with its projects' folders in `scratch`. Returns the user in the main project."""
    sample = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

    def user_in(name: str) -> Caller:
        (scratch / name).mkdir(exist_ok=True)
        return dataclasses.replace(user, project=services.projects.find(scratch / name) if name else None)

    stale = {}
    for row in sample["entries"]:
        entry = _add_entry(services, user_in(row.get("project", _MAIN_PROJECT)), row)
        if "stale" in row:
            stale[entry] = row["stale"]
    for row in sample["topics"]:
        name = row.get("project", _MAIN_PROJECT)
        _add_topic(services, user_in(name), scratch / name, row)
    services.store.stale.record(user_in(_MAIN_PROJECT).own_scopes, stale)
    _add_spend(services)
    return user_in(_MAIN_PROJECT)


def _add_entry(services: Services, user: Caller, row: _Row) -> Entry:
    author = user.acting_as(row.get("by", "user"))
    entry = Entry(
        id=new_id(),
        section=row["section"],
        text=row.get("was") or row["text"],
        user=author.is_user,
        timestamp=_ago(row["days"]).isoformat(timespec="milliseconds"),
        project_id=user.scope,
        done=row.get("done", False),
    )
    with entries.writing(services, author, "sample") as step:
        entry = step.add(entry)
        if "rival" in row:
            rival = step.add(replace(entry, id=new_id(), text=row["rival"]))
            step.note(Change(id=rival.id, op="conflict", before=snapshot(entry), after=snapshot(rival)))
    if "was" in row:
        with entries.writing(services, author, "sample") as step:
            entry = entries.find(services, user, entry.id)
            entry = step.replace(entry, replace(entry, text=row["text"]))
    if "cues" in row or "triggers" in row:
        services.store.add_cues({entry: Cues(tuple(row.get("cues", ())), tuple(row.get("triggers", ())))})
    if "proposed" in row:
        entries.edit(services, user.acting_as("agent"), entry.id, row["proposed"])
    if row.get("new"):
        news.record_learned(services, [entry])
    if row.get("team"):
        team.share(services, user, [entry.id])
    return entry


def _add_topic(services: Services, user: Caller, cwd: Path, row: _Row) -> None:
    stints = []
    for session in row["sessions"]:
        at = _ago(session["days"]) - timedelta(minutes=3 * len(session["prompt"]))
        path = _write_session(cwd, session, at.astimezone().isoformat())
        Queue(services.folder).add([Queued(str(path), project=QueuedProject.of(user.project))])
        milliseconds = int(at.timestamp() * 1000)
        stints.append({"session": path.stem, "turns": "1", "since": milliseconds, "until": milliseconds})
    fields = {name: value for name, value in row.items() if name != "sessions"} | {
        "project": str(cwd),
        "project_id": user.scope,
        "source": row["sessions"][0]["prompt"],
        "stints": stints,
        "created": stints[0]["since"],
        "lastUpdated": stints[-1]["until"],
    }
    with services.ledger.editing(user.actor, "sample") as draft:
        draft.topics[row["id"]] = topic_from(fields)


def _write_session(cwd: Path, session: _Row, at: str) -> Path:
    """A session file of one turn, as Pi or Claude Code writes it."""
    id_, is_pi = new_id(), session["agent"] == "pi"
    records: list[_Row] = [{"type": "session", "version": 3, "id": id_, "cwd": str(cwd)}] if is_pi else []
    for role, text, parent in (("user", session["prompt"], None), ("assistant", session["reply"], "user")):
        message = {"role": role, "content": [{"type": "text", "text": text}]}
        if is_pi:
            records.append({"type": "message", "id": role, "parentId": parent, "message": message})
        else:
            records.append(
                {"type": role, "uuid": role, "sessionId": id_, "cwd": str(cwd), "message": message}
            )
    path = cwd / f"{id_}.jsonl"
    path.write_text("".join(json.dumps(record | {"timestamp": at}) + "\n" for record in records))
    return path


def _add_spend(services: Services) -> None:
    chance = random.Random(0)
    for days in reversed(range(30)):
        if days % 7 not in (3, 4):
            calls = chance.randint(3, 16)
            spend.add(
                services.state, calls, calls * chance.randint(1500, 2500), date.today() - timedelta(days)
            )


def _ago(days: int) -> datetime:
    return datetime.now() - timedelta(days)
