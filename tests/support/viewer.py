"""Run `pi-memory ui` as a real process, and talk to it without a browser."""

import http.client
import os
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlencode, urlsplit

from pi_memory._cli import sample
from pi_memory._services import open_here

PAGES = ("entries", "inbox", "work", "topics", "try", "health")


class Viewers:
    """Starts viewers in a sandbox, and stops them all when it is closed."""

    def __init__(self, box, python=sys.executable):
        self.box, self.python, self.processes = box, python, []

    def start(self, *command, cwd=None, env=None):
        """Returns the address that it printed."""
        process = subprocess.Popen(
            [self.python, "-m", "pi_memory", *map(str, command or ["ui", "--no-open"])],
            cwd=cwd or self.box.project,
            env=self.box.env | (env or {}),
            stdout=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        address = process.stdout.readline().strip()
        assert address.startswith("http://127.0.0.1:")
        return address

    def start_on_sample(self):
        """Give the sandbox the demo's data, and make that data's main project the sandbox's own."""
        self.box.set(cap_chars=sample.CAP_CHARS)
        with mock.patch.dict(os.environ, self.box.env, clear=True):
            services, caller = open_here()
            with closing(services):
                self.box.project = sample.fill(services, caller, self.box.home).project.root
        return self.start()

    def close(self):
        for process in self.processes:
            process.terminate()
            process.communicate(timeout=30)


def ask(address, path="", form=None, **headers):
    """Get a page, or post a form as the viewer's own pages do. A header that is None is not sent."""
    url = urlsplit(address)
    headers = ({} if form is None else {"Origin": f"http://{url.netloc}"}) | headers
    with closing(http.client.HTTPConnection(url.hostname, url.port, timeout=60)) as line:
        line.request(
            "GET" if form is None else "POST",
            path if path.startswith("/") else url.path + path,
            None if form is None else urlencode(form, doseq=True),
            {name.replace("_", "-"): value for name, value in headers.items() if value is not None},
        )
        reply = line.getresponse()
        return SimpleNamespace(status=reply.status, headers=reply.headers, text=reply.read().decode())
