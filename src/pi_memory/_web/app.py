"""The viewer's routes. A page answers with HTML; a button posts to `do/NAME`, and is answered in JSON."""

import itertools
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pi_memory._actions import browse, receipts
from pi_memory._actions.entries import Outdated, version_of
from pi_memory._actions.receipts import Receipt
from pi_memory._errors import PiMemoryError, describe
from pi_memory._safety.terminal import printable
from pi_memory._services import Caller, Services
from pi_memory._web.pages import entries, health, inbox, trial, work
from pi_memory._web.rendering import render
from pi_memory._web.request import PageRequest, Shown
from pi_memory._wording.entries import count

_PAGES: dict[str, Callable[[PageRequest], Shown]] = {
    "entries": entries.show,
    "inbox": inbox.show,
    "work": work.show_timeline,
    "topics": work.show_topics,
    "topic": work.show_topic,
    "try": trial.show,
    "health": health.show,
}
_ACTS: dict[str, Callable[[PageRequest, Receipt], str]] = {
    "add": entries.add,
    "edit": entries.edit,
    "change": entries.change,
    "decide": inbox.decide,
    "settle": inbox.settle,
    "keep": inbox.keep,
    "drop": inbox.drop,
    "topic": work.edit_topic,
}
"""What can be undone. Each returns what to tell the user."""
_ACTS_KEPT = 20


class _DoneAct(NamedTuple):
    said: str
    caller: Caller
    receipt: Receipt


class Viewer:
    """The pages of one memory folder, and the latest acts that can be undone from them."""

    def __init__(self, services: Services, caller: Caller) -> None:
        self._services, self._caller = services, caller
        self._done: dict[str, _DoneAct] = {}
        self._numbers = itertools.count(1)

    def app(self, token: str) -> Starlette:
        """Every route, below the token."""
        buttons: dict[str, Callable[[PageRequest], Shown]] = {
            "undo": self._undo,
            "sync": lambda request: {"said": health.sync(request)},
            **{name: partial(self._act, act) for name, act in _ACTS.items()},
        }
        routes = [
            Route("/", _endpoint(partial(self._page, "entries"))),
            # A prompt is posted, to keep it out of the browser's history.
            *(Route(f"/{n}", _endpoint(partial(self._page, n)), methods=["GET", "POST"]) for n in _PAGES),
            *(
                Route(f"/do/{name}", _endpoint(partial(self._press, button)), methods=["POST"])
                for name, button in buttons.items()
            ),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]
        return Starlette(routes=[Mount(f"/{token}", routes=routes)])

    def _page(self, name: str, fields: QueryParams) -> Response:
        request, status = PageRequest(self._services, self._caller, name, fields), 200
        with self._services.store.cached_reads():
            try:
                request = self._request(name, fields)
                template, shown = name, _PAGES[name](request)
            except Exception as error:
                template, shown, status = "error", {"error": self._describe(error)}, 400
            around = {
                "request": request,
                "projects": browse.project_names(self._services, self._caller),
                "waiting": inbox.count_waiting(request),
                "done": dict(reversed(self._done.copy().items())),
            }
        return HTMLResponse(render(template, around | shown), status)

    def _press(self, button: Callable[[PageRequest], Shown], fields: QueryParams) -> Response:
        try:
            return JSONResponse(button(self._request("", fields)))
        except Outdated as error:
            said = f"{self._describe(error)} Save again to make your change anyway."
            return JSONResponse({"error": said, "version": version_of(error.current)}, 409)
        except Exception as error:
            return JSONResponse({"error": self._describe(error)}, 400)

    def _act(self, act: Callable[[PageRequest, Receipt], str], request: PageRequest) -> Shown:
        with receipts.one_act(self._services) as receipt:
            said = printable(act(request, receipt))
        if not receipt:
            return {"said": said}
        number = next(self._numbers)
        self._done[str(number)] = _DoneAct(said, request.caller, receipt)
        self._done.pop(str(number - _ACTS_KEPT), None)
        return {"said": said, "undo": str(number)}

    def _undo(self, request: PageRequest) -> Shown:
        if not (act := self._done.get(number := request.text("number"))):
            raise PiMemoryError("That is undone already, or too old. `pi-memory history` shows every change.")
        kept = receipts.take_back(self._services, act.caller, act.receipt)
        self._done.pop(number, None)
        left = f"Not undone for {count(len(kept), 'item')} that changed since. Anything else is undone."
        return {"said": left if kept else "Undone."}

    def _request(self, page: str, fields: QueryParams) -> PageRequest:
        caller = browse.in_project(self._services, self._caller, fields.get("project", self._caller.scope))
        return PageRequest(self._services, caller, page, fields)

    def _describe(self, error: Exception) -> str:
        if not isinstance(error, PiMemoryError):
            self._services.log.error("A request of the viewer failed", exc_info=error)
        return printable(describe(error))


def _endpoint(answer: Callable[[QueryParams], Response]) -> Callable[[Request], Awaitable[Response]]:
    """The verbs block, so each request gets a thread."""

    async def endpoint(request: Request) -> Response:
        form = QueryParams(await request.body()).multi_items()
        return await run_in_threadpool(answer, QueryParams([*request.query_params.multi_items(), *form]))

    return endpoint
