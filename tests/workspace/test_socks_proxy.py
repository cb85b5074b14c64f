"""Calls to an embedder and to a helper model go through a SOCKS proxy that the shell names."""

import socket
from urllib.parse import urlsplit

import pytest

from support import DATA
from support.harness import Reply
from support.socks import socks_proxy, without_proxies

# Only the test's proxy knows this name. A loopback address would be reached without a proxy.
SERVER = "http://models.localhost/v1"
SESSION = DATA / "pi-sessions" / "plain.jsonl"
schemes = pytest.mark.parametrize(
    ("variable", "scheme"), [("all_proxy", "socks5"), ("ALL_PROXY", "socks"), ("http_proxy", "socks5h")]
)


@pytest.fixture
def proxy(terminal):
    terminal.env = without_proxies(terminal.env)
    with socks_proxy(urlsplit(terminal.llm.url).port) as proxy:
        yield proxy


@schemes
def test_the_helper_model_is_reached(terminal, proxy, variable, scheme):
    terminal.set(helper_model="", openai_compat_model="small", openai_compat_base_url=SERVER)
    terminal.env[variable] = f"{scheme}://{proxy.address}"
    terminal.llm.default = '{"operations": []}'
    assert terminal.cli("import", SESSION).returncode == 0
    terminal.cli("drain-shutdown-queue")
    assert terminal.llm.requests and set(proxy.hosts) == {"models.localhost"}


@schemes
def test_an_embedder_is_reached(terminal, proxy, variable, scheme):
    terminal.set(embedder="openai", openai_base_url=SERVER)
    terminal.env[variable] = f"{scheme}://{proxy.address}"
    terminal.llm.default = Reply("the server's own words", status=401)
    assert "the server's own words" in terminal.cli("status").stdout and proxy.hosts == ["models.localhost"]


def test_a_proxy_that_is_not_running_is_a_named_problem(terminal):
    terminal.set(embedder="openai", openai_base_url=SERVER)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        terminal.env = without_proxies(terminal.env) | {
            "all_proxy": f"socks5://127.0.0.1:{closed.getsockname()[1]}"
        }
        assert "cannot be reached" in terminal.cli("status").stdout
