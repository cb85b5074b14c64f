"""A repository's remote, in the one spelling by which its project is known."""

import os
import re

from pi_memory._workspace.checkout import Checkout, read_if_possible

_REMOTE_SECTION = re.compile(r'^[ \t]*\[remote +"(.+?)"\]((?:\n?(?![ \t]*\[).*)*)', re.M | re.I)
_URL_SETTING = re.compile(r'^\s*url\s*=\s*"?([^"\r\n]+)', re.M | re.I)
_URL = re.compile(
    r"[a-z+]+://(?:.*@)?([^/:]+)(?::\d*)?/+([^?#]*).*|(?:[^/]*@)?([^/:\\]{2,}):(?!//)(.*)", re.I
)


def remote_of(checkout: Checkout) -> str:
    """The normalised URL of `origin`, else of the first remote by name. Empty if there is none."""
    config = read_if_possible(checkout.git / "config").decode(errors="replace") if checkout.git else ""
    urls = {
        name: url[1] for name, body in _REMOTE_SECTION.findall(config) if (url := _URL_SETTING.search(body))
    }
    if not urls:
        return ""
    chosen = urls.get("origin") or urls[min(urls)]
    return normalise_remote(os.path.normpath(checkout.main / chosen) if chosen.startswith(".") else chosen)


def normalise_remote(url: str) -> str:
    """`host/path`: one spelling for ssh, scp-style and https, without credentials or port."""
    url = url.strip()
    if not url.startswith("file://") and (match := _URL.fullmatch(url)):
        host, path = match[1] or match[3], match[2] or match[4] or ""
        url = f"{re.sub(r'^(ssh|altssh|www)[.]', '', host, flags=re.I)}/{path.lstrip('/')}".lower()
    return url.removeprefix("file://").rstrip("/").removesuffix(".git").rstrip("/")
