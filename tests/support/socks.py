"""A SOCKS5 proxy on loopback, which leads every connection to one loopback port."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Connection(socketserver.BaseRequestHandler):
    def read(self, size):
        return self.request.recv(size, socket.MSG_WAITALL)

    def handle(self):
        self.read(self.read(2)[1])  # the ways in which the client could log in
        self.request.sendall(b"\x05\x00")
        is_name = self.read(4)[3] == 3
        host = self.read(self.read(1)[0]).decode() if is_name else socket.inet_ntoa(self.read(4))
        self.read(2)
        self.server.hosts.append(host)
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target, suppress(OSError):
            self.request.sendall(b"\x05\x00\x00\x01" + bytes(6))
            other_end = {self.request: target, target: self.request}
            while True:
                source = select.select(list(other_end), [], [])[0][0]
                if not (data := source.recv(2**20)):
                    return
                other_end[source].sendall(data)


@contextmanager
def socks_proxy(target_port):
    """Yields the proxy, with its `address` and the `hosts` that its clients asked for."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Connection) as proxy:
        proxy.daemon_threads, proxy.target_port, proxy.hosts = True, target_port, []
        proxy.address = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def without_proxies(env):
    return {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
