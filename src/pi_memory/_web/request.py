"""What a page or a button is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from pi_memory._services import Caller, Services

Shown = dict[str, Any]
"""The variables of a page's template."""


@dataclass(frozen=True)
class PageRequest:
    """One request, from the user in the project that the page is on."""

    services: Services
    caller: Caller
    page: str
    fields: QueryParams
    """Those of the address, and of the form if one was sent."""

    def text(self, name: str) -> str:
        """A field; empty if it is missing."""
        return self.fields.get(name, "")

    def number(self, name: str, default: int, most: int) -> int:
        """A field that counts from 1 to `most`; `default` for anything else."""
        given = self.text(name)
        return int(given) if given.isdecimal() and len(given) < 10 and 1 <= int(given) <= most else default

    def link(self, page: str, /, **fields: object) -> str:
        """The address of a page in this project. It is relative, so that no page holds the token."""
        given = {name: value for name, value in fields.items() if value}
        return f"{page}?{urlencode({'project': self.caller.scope} | given, errors='replace')}"

    def same_page(self, **changes: object) -> str:
        """This page's address with some fields changed. An empty value takes one out."""
        return self.link(self.page, **{**self.fields, "page": ""} | changes)
