"""Past work in words."""

from itertools import groupby

from pi_memory._actions.log import PastWork, Work

_LISTED_CHARS = 100


def listing(found: PastWork, query: str) -> str:
    """The work by day and project, newest first, with the way to reopen each session below its lines."""
    if not found.work:
        return "No past work holds those words." if query else "No past work found."
    blocks = []
    for day, of_day in groupby(found.work, lambda work: work.at[:10]):
        by_project: dict[tuple[str, str], dict[str, list[Work]]] = {}
        for work in of_day:
            by_project.setdefault((work.project, work.project_id), {}).setdefault(work.session, []).append(
                work
            )
        for (project, _), sessions in by_project.items():
            lines = [f"{'Undated' if day < '1971' else day}  {project or '(no project)'}"]
            for session, of_session in sessions.items():
                lines += [_line(work, whole=bool(query)) for work in of_session]
                if reopen := of_session[0].reopen or (session and f"session {session}"):
                    lines.append(f"         {reopen}")
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _line(work: Work, *, whole: bool) -> str:
    who = f"topic {work.topic}" if work.kind == "topic" else "you" if work.role == "user" else work.role
    text = " ".join(work.text.split())
    if not whole and len(text) > _LISTED_CHARS:
        text = f"{text[: _LISTED_CHARS - 1]}…"
    return f"  {work.at[11:16]}  {who}: {text}"
